"""The two losses, the corollaries' bounds on λ⁺, and the (gain, cost) pairs that tighten them.

Training differentiates the same functions.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor


def hinge(margin: Tensor) -> Tensor:
    """H(m) = max(0, 1 − m). H(m/γ) is the ramp loss's convex majorant."""
    return (1 - margin).clamp(min=0)


def linear_lambda(margin: Tensor, weight_norm: Tensor) -> Tensor:
    """Corollary 1's bound on λ⁺: max_i {2 m_i, ‖w‖₂}."""
    return torch.maximum(2 * margin.max(), weight_norm)


def network_lambda(margin: Tensor, spread: Tensor, product: Tensor, gamma: float) -> Tensor:
    """Corollary 2's: max_j {(2/γ) Π ρ_i ‖A_i‖_σ, (m_j + max v(x_j) − min v(x_j)) / γ}."""
    return torch.maximum(2 * product, (margin + spread).max()) / gamma


@dataclass(frozen=True)
class Ramp:
    """f = min(1, max(0, 1 − m/γ))."""

    gamma: float
    lipschitz: float  # L_m

    name: ClassVar[str] = "ramp"
    maximum: ClassVar[float] = 1.0  # M
    worst_margin: ClassVar[float] = 0.0  # where the loss reaches M

    def __call__(self, margin: Tensor) -> Tensor:
        return hinge(margin / self.gamma).clamp(max=1)

    def relabelling(self, margin: Tensor) -> Tensor:
        """1 − f, the most that any move gains. Where it is positive, every other label has the loss 1."""
        return (margin / self.gamma).clamp(0, 1)

    def pieces(self, margin: Tensor) -> tuple[Tensor, Tensor]:
        """Of the pairs (1 − f, m / L_m) and (1 − f, 1), the cheaper."""
        margin = margin[margin > 0]
        return self.relabelling(margin), (margin / self.lipschitz).clamp(max=1)


@dataclass(frozen=True)
class Hinge:
    """f = max(0, 1 − m), for a linear two-class model."""

    reach: float  # Λ r̃ = M − 1, the largest |m| on the domain
    lipschitz: float  # ‖w‖

    name: ClassVar[str] = "hinge"

    @property
    def maximum(self) -> float:
        return 1 + self.reach

    @property
    def worst_margin(self) -> float:
        return -self.reach

    def __call__(self, margin: Tensor) -> Tensor:
        return hinge(margin)

    def relabelling(self, margin: Tensor) -> Tensor:
        """H(−m) − f where that is positive, which is m + min(m, 1)."""
        return (margin + margin.clamp(max=1)).clamp(min=0)

    def pieces(self, margin: Tensor) -> tuple[Tensor, Tensor]:
        """The pairs (M − f, (M − 1 + m)/‖w‖), (H(−m) − f, 1) and (M − f, 1 + (M − 1 − m)/‖w‖).

        Each sample's pairs come as the sides of their concave hull, so that ψ̄ is a plain sum: relabelling
        if it gains more for its cost, and then what is left of the cheaper way to the loss M.
        """
        near = self.relabelling(margin)
        if self.lipschitz == 0:
            return near, torch.ones_like(near)
        gain = self.reach + margin.clamp(max=1)
        cost = torch.minimum(
            (self.reach + margin) / self.lipschitz, 1 + (self.reach - margin) / self.lipschitz
        )
        first = (near * cost > gain) & (cost > 1) & (gain > 0)
        relabelled = near[first]
        return (
            torch.cat([relabelled, gain - near * first]),
            torch.cat([torch.ones_like(relabelled), cost - first.double()]),
        )


Loss = Ramp | Hinge
