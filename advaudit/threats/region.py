"""The convex set of perturbations that provers bound over and attacks search in: a box cut by a ball."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from advaudit.core.floats import clamp, length, max_normalised, sum_error
from advaudit.core.linear_maps import Linear


@dataclass(frozen=True, eq=False)
class Region(ABC):
    """The perturbations u with low ≤ u ≤ high and ‖u‖ ≤ eps, in units of each feature's budget.

    `low` and `high` are (samples, 1, features) and `eps` is (samples, 1, 1). Methods take
    (samples, rows, features), so that one sample can carry several directions or points.
    """

    low: Tensor
    high: Tensor
    eps: Tensor
    # (features,) float64: where above 0, only its multiples are allowed. Bounds ignore it, and splits use it.
    steps: Tensor | None = None

    is_separable: ClassVar[bool] = False  # each feature has a budget of its own
    is_sparse: ClassVar[bool] = False  # the best perturbation usually moves only a few features

    def __len__(self) -> int:
        return len(self.eps)

    def __getitem__(self, index: Tensor | slice) -> Self:
        return replace(self, low=self.low[index], high=self.high[index], eps=self.eps[index])

    def cropped(self, crop: Callable[[Tensor], Tensor], samples: Tensor) -> Self:
        """Restrict the region to a window of the features of each of `samples`."""
        return replace(self, low=crop(self.low), high=crop(self.high), eps=self.eps[samples], steps=None)

    @property
    def _nearest(self) -> Tensor:
        """The box's point nearest to the sample."""
        return self.low.clamp(min=0) + self.high.clamp(max=0)

    @property
    def radius(self) -> Tensor:
        """An upper bound on the ℓ2 length of a perturbation."""
        return torch.minimum(self._farthest_corner, self.eps)

    @property
    def _farthest_corner(self) -> Tensor:
        return length(torch.maximum(self.high, -self.low)) * (1 + self._rounding)

    @property
    def is_empty(self) -> Tensor:
        """Whether the box certainly misses the ball."""
        nearest, size = max_normalised(self._nearest)
        return (self.norm(nearest) * (1 - self._rounding) > self.eps / size).flatten()

    @property
    def _rounding(self) -> float:
        return sum_error(self.low.shape[-1], self.low.dtype)

    def _movable(self, rows: Tensor) -> Tensor:
        """Zero the entries whose feature cannot move in the direction that lowers row·u."""
        largest = torch.finfo(rows.dtype).max
        can_rise, can_fall = self.high.sign().clamp_(min=0), self.low.sign().clamp_(max=0).neg_()
        return clamp(rows, can_rise * -largest, can_fall * largest)

    def reach(self, op: Linear) -> tuple[Tensor, Tensor] | None:
        """Return lower and upper bounds on op(u) from the dual norm, or None if the box gives as much."""
        return None

    @staticmethod
    @abstractmethod
    def norm(u: Tensor) -> Tensor:
        """Return the norm of each perturbation, keeping the last axis."""

    @abstractmethod
    def minimise(self, rows: Tensor, exact: bool = False) -> tuple[Tensor, Tensor]:
        """Return a proven lower bound on each row·u, rounding included, and a u that comes close to it.

        With `exact`, the bound is the true minimum up to rounding, and takes longer.
        """

    @abstractmethod
    def lowest(self, rows: Tensor) -> Tensor:
        """Return a proven lower bound on each row·u that is cheaper than `minimise`, and may be looser."""

    @abstractmethod
    def project(self, u: Tensor) -> Tensor:
        """Return a point of the region near u. The region must hold the origin."""

    @abstractmethod
    def steepest_descent(self, gradient: Tensor, u: Tensor) -> Tensor:
        """Return the direction of steepest descent from u in this norm, about eps long."""
