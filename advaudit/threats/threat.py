"""What the adversary may do."""

from __future__ import annotations

import math
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Threat:
    """x may move by u·scale with ‖u‖ ≤ eps, and stays inside `clip`."""

    norm: str  # "2", "inf" or "1"
    eps: float
    dim: int
    clip: tuple[float, float] | None = None
    scale: Tensor | None = None  # (dim,) float64, in the model's feature order; 0 freezes a feature

    @property
    def stretch(self) -> float:
        """The longest ℓ2 step for each unit of ε."""
        if self.norm == "inf":
            return math.sqrt(self.dim) if self.scale is None else float(self.scale.norm())
        return 1.0 if self.scale is None else float(self.scale.max())

    @property
    def eps_b(self) -> float:
        """The adversary's radius in the paper's metric."""
        return self.eps * self.stretch
