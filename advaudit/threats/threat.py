"""The threat model: what the adversary may do to an input, and what counts as its success.

Nothing outside this package reads the norm, the valid range or the features' budgets. It asks a `Threat`.
A *perturbation* is measured in units of each feature's budget, and `input_map` turns it into a change of x.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from advaudit.results.counts import Label
from advaudit.results.formatting import number
from advaudit.results.threat import ThreatInfo
from advaudit.threats.allowed import READING, REGIONS, AllowedSet
from advaudit.threats.goal import Goal
from advaudit.threats.limits import FeatureLimits
from advaudit.threats.region import Region


class FeatureBox(NamedTuple):
    """The allowed set in the input's own units, for solvers that work on thresholds.

    Every allowed point lies between the ends, and its distance is ‖costs·(point − x)‖ in the norm `order`.
    Both ends of a missing cell are NaN.
    """

    lower: Tensor  # (samples, features), rounded outwards
    upper: Tensor
    costs: Tensor  # (features,); infinite for a frozen feature, whose two ends are equal
    order: float  # 1, 2 or ∞
    whole: Tensor  # (features,) bool: it takes only the values k / steps_per_unit, as both its ends do
    steps_per_unit: float  # 1 unless the data was divided by --scale


@dataclass(frozen=True, eq=False)
class Threat(AllowedSet, Goal):
    """The allowed set and the goal, with the outer approximations that proofs work on."""

    _stated: dict[str, Any] = field(default_factory=dict)  # fields of ThreatInfo that say where it came from

    def targeting(self, targets: tuple[int, ...], classes: Sequence[Label]) -> Threat:
        """Return the threat in which only a prediction of these class numbers is an error."""
        named = tuple(classes[number] for number in targets)
        return replace(self, targets=targets, _stated=self._stated | {"target": named})

    # Outer approximations of the allowed set, for proofs

    def region(self, x: Tensor, eps: Tensor, dtype: torch.dtype) -> Region:
        """Return a convex set that holds every allowed perturbation of each sample, rounded outwards."""
        outwards = 1 + 2 * torch.finfo(dtype).eps
        x, eps = x[:, None], eps.view(-1, 1, 1)
        down = up = eps
        steps = None
        if self._clip is not None or self._limits is not None:
            lower, upper = self._ends(x, eps)
            if self._limits is not None and self.has_whole_numbers:
                steps, eps = self._steps(self._limits, x, eps)
            to_perturbation = self.input_map.to(x.dtype, x.device).inverse
            down = torch.minimum(to_perturbation((x - lower).clamp_(min=0)), eps)
            up = torch.minimum(to_perturbation((upper - x).clamp_(min=0)), eps)
        if (frozen := self._frozen(x)) is not None:
            down, up = down.where(~frozen, 0), up.where(~frozen, 0)
        low, high = (down * -outwards).to(dtype), (up * outwards).to(dtype)
        return REGIONS[self._norm](low.expand_as(x), high.expand_as(x), (eps * outwards).to(dtype), steps)

    def _steps(self, limits: FeatureLimits, x: Tensor, eps: Tensor) -> tuple[Tensor | None, Tensor]:
        """Return `Region.steps`, and an ε that also covers the rounding of whole numbers over --scale."""
        steps = self.step_costs.to(x.device)
        if limits.steps_per_unit == 1:
            return steps, eps
        counts = limits.count(x).nan_to_num_(0).abs_().where(steps > 0, 0)
        error = REGIONS[self._norm].norm(counts * steps).add_(eps) * 2.0**-50
        return steps if bool((counts < 2**20).all()) else None, eps + error

    def feature_box(self, x: Tensor, eps: Tensor) -> FeatureBox:
        """Return the range that each feature of each sample can reach, and what moving it costs."""
        reach, eps = self.reach.to(x.device), eps[:, None]
        moves = eps * reach * READING
        lowest, highest = self._ends(x, eps)
        lower = (x - moves).nextafter(x.new_tensor(-math.inf)).clamp_(min=lowest)
        upper = (x + moves).nextafter(x.new_tensor(math.inf)).clamp_(max=highest)
        whole = self.whole.to(x.device)
        if self.has_whole_numbers:
            lower, upper = lowest.where(whole, lower), highest.where(whole, upper)
        movable, per_unit = (reach > 0) & (eps > 0), self._limits.steps_per_unit if self._limits else 1.0
        return FeatureBox(
            lower.where(movable, x), upper.where(movable, x), 1 / reach, float(self._norm), whole, per_unit
        )

    def dual_norm(self, rows: Tensor) -> Tensor:
        """Bound |row·change| from above for each unit of ε, for float64 rows (rows, dim) and any sample."""
        origin = rows.new_zeros(1, self.dim)
        ball = Threat(self._norm, 1.0, self.dim, None, self._scale).region(
            origin, rows.new_ones(1), rows.dtype
        )
        return ball.lowest(self.input_map.backward(rows)[None])[0].abs()

    @property
    def stretch(self) -> float:
        """The ℓ2 length of the longest change of an input, for each unit of ε."""
        if self._norm == "inf":
            return math.sqrt(self.dim) if self._scale is None else float(self._scale.norm())
        return float(self.reach.max())

    @property
    def eps_b(self) -> float:
        """ε_B of Theorem 1: the adversary's radius in the paper's metric, which is ℓ2."""
        return self.eps * self.stretch

    # For reports

    def describe(self) -> ThreatInfo:
        """Return the threat as reports state it, with the fingerprints by which `compare` tells it apart."""
        return ThreatInfo(self._norm, self.eps, self.eps_b, self._clip, **self._stated)

    def covered_range(self) -> tuple[float, float] | None:
        """Return the valid range if the budget reaches from one of its corners to the opposite one."""
        if self._clip is None or not (movable := self.reach > 0).any():
            return None
        low = torch.full((1, self.dim), self._clip[0], dtype=torch.float64)
        diagonal = float(self.distance(low, low.masked_fill(movable, self._clip[1])))
        return None if diagonal > self.eps else self._clip

    def in_words(self, eps: str) -> tuple[str, str]:
        """Return phrases for a feature's budget and for how far it may go. `eps` is such as "ε = 0.1"."""
        stated = self.describe()
        budget = eps if stated.feature_scale is None else f"{eps} times each one's --feature-scale"
        if stated.file is not None:
            limits = "the limits in that file" + " and --clip" * (self._clip is not None)
            return f"{budget} times each one's budget in {stated.file}", f"within {limits}"
        if self._clip is None:
            return budget, "beyond that range (no --clip)"
        return budget, f"within {number(self._clip[0])} to {number(self._clip[1])}"
