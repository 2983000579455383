"""The set of points that the adversary may reach, and the test that every witness must pass."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advaudit.core.floats import sum_error
from advaudit.threats import exact
from advaudit.threats.input_map import InputMap
from advaudit.threats.l1 import L1Region
from advaudit.threats.l2 import L2Region
from advaudit.threats.limits import FeatureLimits
from advaudit.threats.linf import LinfRegion
from advaudit.threats.region import Region
from advaudit.threats.rounding import rounded_towards, whole_steps

REGIONS: dict[str, type[Region]] = {"inf": LinfRegion, "2": L2Region, "1": L1Region}
READING = 1 + 2.0**-50  # a product of ε and budgets as people wrote them is below so many times the floats'


@dataclass(frozen=True, eq=False)
class AllowedSet:
    """x may move by u·scale with ‖u‖ ≤ eps, within each feature's limits. A missing cell (NaN) never moves.

    Methods take float64 samples x of shape (samples, dim), and one ε for each, since a curve varies it.
    """

    _norm: str  # "2", "inf" or "1"
    eps: float
    dim: int
    _clip: tuple[float, float] | None = None  # the valid range of every feature
    _scale: Tensor | None = None  # (dim,) float64, in the model's feature order; 0 freezes a feature
    _limits: FeatureLimits | None = None  # if given, its ranges already include `_clip`

    @property
    def input_map(self) -> InputMap:
        """The linear map from a perturbation to a change of the input, in float64 on the CPU."""
        return InputMap(self._scale)

    @property
    def reach(self) -> Tensor:
        """The most that each feature can move for each unit of ε, in float64."""
        return torch.ones(self.dim, dtype=torch.float64) if self._scale is None else self._scale

    def _ends(self, x: Tensor, eps: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the ends that ranges and directions set. Given ε, those of whole numbers are in reach."""
        if self._limits is None:
            return self._range[0].to(x.device), self._range[1].to(x.device)
        return self._limits.ends(x, None if eps is None else eps * self.reach.to(x.device) * READING)

    def _frozen(self, x: Tensor) -> Tensor | None:
        """Return which cells never move, in a shape that broadcasts to x, or None if all may."""
        frozen = None if self._scale is None else self._scale.to(x.device) == 0
        if x.sum().isnan():
            return x.isnan() if frozen is None else frozen | x.isnan()
        return frozen

    @cached_property
    def whole(self) -> Tensor:
        """Which features move, and only by whole numbers."""
        return torch.zeros(self.dim, dtype=torch.bool) if self._limits is None else self._limits.whole

    @cached_property
    def has_whole_numbers(self) -> bool:
        return bool(self.whole.any())

    @cached_property
    def step_costs(self) -> Tensor:
        """The ε that one step of each whole-number feature takes. It is 0 for the other features."""
        per_unit = self._limits.steps_per_unit if self._limits else 1.0
        return (1 / (self.reach * per_unit)).where(self.whole, 0)

    @property
    def is_uniform(self) -> bool:
        """Whether all samples have the same symmetric set of perturbations, so that `dual_norm` is exact."""
        return self._clip is None and self._limits is None

    # The valid inputs

    @cached_property
    def _range(self) -> tuple[Tensor, Tensor]:
        if self._limits is not None:
            return self._limits.lower, self._limits.upper
        lower, upper = torch.tensor(self._clip or (-math.inf, math.inf), dtype=torch.float64)
        return lower, upper

    def clamp(self, points: Tensor) -> Tensor:
        """Return the nearest points inside the valid range."""
        return points if self.is_uniform else points.clamp(*(end.to(points) for end in self._range))

    def has_room(self, points: Tensor, direction: Tensor) -> Tensor:
        """Return which features can move in `direction` without leaving the valid range."""
        low, high = (end.to(points) for end in self._range)
        return torch.where(direction < 0, points > low, points < high)

    @property
    def longest_input(self) -> float:
        """The ℓ2 length of the valid range's farthest corner, which is infinite without a range."""
        if self._limits is not None:
            return math.hypot(*torch.maximum(-self._limits.lower, self._limits.upper).tolist())
        return math.inf if self._clip is None else math.sqrt(self.dim) * max(map(abs, self._clip))

    # The allowed set itself, for witnesses. These work on the CPU.

    def distance(self, x: Tensor, points: Tensor) -> Tensor:
        """Return the ε that each point needs, up to rounding. It is infinite if a frozen feature moved."""
        return REGIONS[self._norm].norm(self.input_map.inverse(self._moves(x, points)) / self._divisors)[
            ..., 0
        ]

    def _moves(self, x: Tensor, points: Tensor) -> Tensor:
        """Return each feature's change, in steps where it holds whole numbers."""
        moves = points - x
        if self._limits is not None and self._limits.steps_per_unit != 1:
            moves = (self._limits.count(points) - self._limits.count(x)).where(self.whole, moves)
        if moves.sum().isnan():
            moves = moves.nan_to_num_(math.inf, math.inf, -math.inf).masked_fill_(
                x.isnan() & points.isnan(), 0
            )
        return moves

    @cached_property
    def _divisors(self) -> Tensor:
        """What turns `_moves` into the units of ε."""
        ones = torch.ones(self.dim, dtype=torch.float64)
        return ones.masked_fill_(self.whole, self._limits.steps_per_unit) if self._limits else ones

    def allows(self, x: Tensor, points: Tensor, eps: Tensor) -> Tensor:
        """Return which points are certainly allowed. A point at a distance of exactly ε is."""
        distance, slack = self.distance(x, points), 1 + sum_error(self.dim, torch.float64)
        allowed = (distance * slack <= eps) & distance.isfinite()
        close = (~allowed & (distance <= eps * slack) & distance.isfinite()).nonzero()[:, 0]
        if len(close):
            allowed[close] = self._exactly_within(x.expand_as(points)[close], points[close], eps[close])
        if not self.is_uniform:
            lower, upper = self._ends(x)
            allowed &= ~((points < lower) | (points > upper)).any(-1)
        if self._limits is not None and self.has_whole_numbers:
            numbers = points[..., self.whole]
            allowed &= ((self._limits.value(self._limits.count(numbers)) == numbers) | numbers.isnan()).all(
                -1
            )
        return allowed

    def _exactly_within(self, x: Tensor, points: Tensor, eps: Tensor) -> Tensor:
        moves = self._moves(x, points)
        is_exact = (moves == 0) | self.whole | exact.subtracts_exactly(points, x)
        moves = moves.abs_().where(is_exact, moves.nextafter(moves.new_tensor(math.inf)))
        within = torch.zeros(len(x), dtype=torch.bool)
        rows = ((moves != 0).sum(1) <= exact.MOST_MOVED) | (self._norm == "inf") | self.has_whole_numbers
        within[rows] = exact.within(moves[rows], self.reach, self._divisors, eps[rows], float(self._norm))
        return within

    def nearest_allowed(
        self,
        x: Tensor,
        perturbations: Tensor,
        eps: Tensor,
        dtype: np.dtype[Any],
        share: float = 1.0,
        round_up_from: float = 0.5,
    ) -> Tensor:
        """Shorten each perturbation to ε, apply this share of it, and make the point `representable`.

        Whole numbers take no share. They move one step further from this fraction of a step on, if ε allows.
        The result still has to pass `allows`, since the allowed set may hold no point of the dtype.
        """
        perturbations, start = self._shortened(perturbations, eps[:, None]), x
        if (limits := self._limits) is not None and self.has_whole_numbers:
            order, costs, (lower, upper) = float(self._norm), self.step_costs, self._ends(x, eps[:, None])
            here = limits.count(x)
            wanted = (perturbations / costs).clamp_(limits.count(lower) - here, limits.count(upper) - here)
            steps = whole_steps(wanted.where(self.whole, 0).nan_to_num_(0), costs, eps, order, round_up_from)
            start, left = limits.value(here + steps).where(self.whole, x), eps[:, None]
            if self._norm != "inf":  # the other features share what the steps leave of ε
                left = (left**order - REGIONS[self._norm].norm(steps * costs) ** order).clamp_(min=0)
                left = left ** (1 / order)
            perturbations = self._shortened(perturbations.where(~self.whole, 0), left)
        return self.representable(x, start + share * self.input_map.forward(perturbations), dtype)

    def on_grid(self, x: Tensor, perturbations: Tensor, eps: Tensor) -> Tensor:
        """Return nearby perturbations (samples, features) that move whole numbers by whole steps."""
        points = self.nearest_allowed(x, perturbations.double(), eps, np.dtype(np.float64))
        return self.input_map.inverse((points - x).nan_to_num_(0)).to(perturbations.dtype)

    def _shortened(self, perturbations: Tensor, eps: Tensor) -> Tensor:
        return perturbations * (eps / REGIONS[self._norm].norm(perturbations)).nan_to_num_(1).clamp_(max=1)

    def representable(self, x: Tensor, points: Tensor, dtype: np.dtype[Any]) -> Tensor:
        """Round points towards x to numbers of `dtype` within the limits, or to the nearest whole numbers.

        Frozen features and missing cells keep x's value.
        """
        rounded = rounded_towards(points, x, dtype)
        if not self.is_uniform:
            lower, upper = (end.reshape(-1) for end in self._range)
            rounded = rounded.clamp(
                rounded_towards(lower, upper, dtype), rounded_towards(upper, lower, dtype)
            )
        if (limits := self._limits) is not None:
            if self.has_whole_numbers:
                rounded = limits.value(limits.count(points)).where(self.whole, rounded)
            rounded = rounded.clamp(*self._ends(x)).where(points != x, x)
        frozen = self._frozen(x)
        return rounded if frozen is None else rounded.where(~frozen, x)

    def example_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """Return the narrowest type that holds every `representable` point of `dtype` exactly."""
        return dtype if self.reach.all() and self._limits is None else np.dtype(np.float64)
