"""The threat model: what the adversary may do to an input, and what counts as its success.

Nothing outside this package reads the norm, the valid range or the features' budgets. It asks a `Threat`.
A *perturbation* is measured in units of each feature's budget, and `input_map` turns it into a change of x.
"""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from advaudit.core.dataset import Dataset
from advaudit.core.floats import sum_error
from advaudit.core.rules import Rule
from advaudit.results.formatting import number
from advaudit.results.threat import ThreatInfo
from advaudit.threats.input_map import InputMap
from advaudit.threats.l1 import L1Region
from advaudit.threats.l2 import L2Region
from advaudit.threats.linf import LinfRegion
from advaudit.threats.region import Region

_REGIONS: dict[str, type[Region]] = {"inf": LinfRegion, "2": L2Region, "1": L1Region}


class FeatureBox(NamedTuple):
    """The allowed set in the input's own units, for solvers that work on thresholds.

    Every allowed point lies between the ends, and its distance is ‖costs·(point − x)‖ in the norm `order`.
    """

    lower: Tensor  # (samples, features), rounded outwards
    upper: Tensor
    costs: Tensor  # (features,); infinite for a frozen feature, whose two ends are equal
    order: float  # 1, 2 or ∞


@dataclass(frozen=True, eq=False)
class Threat:
    """x may move by u·scale with ‖u‖ ≤ eps, and stays inside the valid range. Any wrong class is an error.

    Methods take float64 samples x of shape (samples, dim), and one ε for each, since a curve varies it.
    """

    _norm: str  # "2", "inf" or "1"
    eps: float
    dim: int
    _clip: tuple[float, float] | None = None  # the valid range of every feature
    _scale: Tensor | None = None  # (dim,) float64, in the model's feature order; 0 freezes a feature

    # The adversary's goal

    def is_error(self, prediction: Tensor, y: Tensor) -> Tensor:
        """Return where predicting these classes for the labels y is a success for the adversary."""
        return prediction != y

    def is_certain_error(self, rule: Rule, lower: Tensor, upper: Tensor, y: Tensor) -> Tensor:
        """Return where the prediction is an error for all scores between the bounds."""
        return rule.loses(lower, upper, y)

    def rivals(self, rule: Rule, y: Tensor) -> Tensor:
        """Return which of the rule's margin rows, (samples, rivals), are against a class that is an error."""
        rows = torch.arange(len(rule.classes) - 1, device=y.device)
        return self.is_error(rule.rival(y[:, None], rows), y[:, None])

    # Outer approximations of the allowed set, for proofs

    @property
    def input_map(self) -> InputMap:
        """The linear map from a perturbation to a change of the input, in float64 on the CPU."""
        return InputMap(self._scale)

    def region(self, x: Tensor, eps: Tensor, dtype: torch.dtype) -> Region:
        """Return a convex set that holds every allowed perturbation of each sample, rounded outwards."""
        outwards = 1 + 2 * torch.finfo(dtype).eps
        x, eps = x[:, None], eps.view(-1, 1, 1)
        down = up = eps
        if self._clip is not None:
            to_perturbation = self.input_map.to(x.dtype, x.device).inverse
            down = torch.minimum(to_perturbation((x - self._clip[0]).clamp_(min=0)), eps)
            up = torch.minimum(to_perturbation((self._clip[1] - x).clamp_(min=0)), eps)
        if self._scale is not None:
            movable = self._scale.to(x.device) > 0
            down, up = down.where(movable, 0), up.where(movable, 0)
        low, high = (down * -outwards).to(dtype), (up * outwards).to(dtype)
        return _REGIONS[self._norm](low.expand_as(x), high.expand_as(x), (eps * outwards).to(dtype))

    def feature_box(self, x: Tensor, eps: Tensor) -> FeatureBox:
        """Return the range that each feature of each sample can reach, and what moving it costs."""
        reach = self.reach.to(x.device)
        moves = (eps[:, None] * reach).nextafter(x.new_tensor(math.inf))
        lower = self.clamp((x - moves).nextafter(x.new_tensor(-math.inf)))
        upper = self.clamp((x + moves).nextafter(x.new_tensor(math.inf)))
        movable = (reach > 0) & (eps[:, None] > 0)
        return FeatureBox(lower.where(movable, x), upper.where(movable, x), 1 / reach, float(self._norm))

    @property
    def is_uniform(self) -> bool:
        """Whether all samples have the same symmetric set of perturbations, so that `dual_norm` is exact."""
        return self._clip is None

    def dual_norm(self, rows: Tensor) -> Tensor:
        """Bound |row·change| from above for each unit of ε, for float64 rows (rows, dim) and any sample."""
        origin = rows.new_zeros(1, self.dim)
        ball = Threat(self._norm, 1.0, self.dim, None, self._scale).region(
            origin, rows.new_ones(1), rows.dtype
        )
        return ball.lowest(self.input_map.backward(rows)[None])[0].abs()

    @property
    def reach(self) -> Tensor:
        """The most that each feature can move for each unit of ε, in float64."""
        return torch.ones(self.dim, dtype=torch.float64) if self._scale is None else self._scale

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

    # The valid inputs

    def clamp(self, points: Tensor) -> Tensor:
        """Return the nearest points inside the valid range."""
        return points if self._clip is None else points.clamp(*self._clip)

    def has_room(self, points: Tensor, direction: Tensor) -> Tensor:
        """Return which features can move in `direction` without leaving the valid range."""
        low, high = self._clip or (-math.inf, math.inf)
        return torch.where(direction < 0, points > low, points < high)

    @property
    def longest_input(self) -> float:
        """The ℓ2 length of the valid range's farthest corner, which is infinite without a range."""
        return math.inf if self._clip is None else math.sqrt(self.dim) * max(map(abs, self._clip))

    # The allowed set itself, for witnesses. These work on the CPU.

    def distance(self, x: Tensor, points: Tensor) -> Tensor:
        """Return the ε that each point needs, up to rounding. It is infinite if a frozen feature moved."""
        return _REGIONS[self._norm].norm(self.input_map.inverse(points - x))[..., 0]

    def allows(self, x: Tensor, points: Tensor, eps: Tensor) -> Tensor:
        """Return which points are certainly allowed, whatever the rounding of their distance."""
        close = self.distance(x, points) * (1 + sum_error(self.dim, torch.float64)) <= eps
        return close if self._clip is None else close & (points == self.clamp(points)).all(-1)

    def nearest_allowed(
        self, x: Tensor, perturbations: Tensor, eps: Tensor, dtype: np.dtype[Any], share: float = 1.0
    ) -> Tensor:
        """Shorten each perturbation to ε, apply this share of it, and make the point `representable`.

        The result still has to pass `allows`, since the allowed set may hold no point of the dtype.
        """
        shortening = (eps[:, None] / _REGIONS[self._norm].norm(perturbations)).nan_to_num_(1).clamp_(max=1)
        return self.representable(x, x + share * self.input_map.forward(perturbations * shortening), dtype)

    def representable(self, x: Tensor, points: Tensor, dtype: np.dtype[Any]) -> Tensor:
        """Round points towards x to numbers of `dtype` in the valid range. Frozen features keep x's value."""
        if dtype != np.float64:
            points = torch.from_numpy(_rounded_towards(points.numpy(), x.numpy(), dtype))
        if self._clip is not None:
            ends = np.array(self._clip, np.float64)
            points = points.clamp(*_rounded_towards(ends, ends[::-1], dtype).tolist())
        return points if self._scale is None else points.where(self._scale > 0, x)

    def example_dtype(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """Return the narrowest type that holds every `representable` point of `dtype` exactly."""
        return dtype if self.reach.all() else np.dtype(np.float64)

    # For reports

    def describe(self, data: Dataset, scale_source: str | None) -> ThreatInfo:
        """Return the threat as reports state it, with the fingerprint by which `compare` tells threats apart.

        `scale_source` says where the features' budgets came from, if there are any.
        """
        if self._scale is None:
            return ThreatInfo(self._norm, self.eps, self.eps_b, self._clip, None, None, None)
        factors = data.restore(self._scale.numpy()[None]).astype("<f8").ravel()
        digest = hashlib.sha256(factors.tobytes()).hexdigest()
        return ThreatInfo(
            self._norm, self.eps, self.eps_b, self._clip, scale_source, digest, tuple(factors.tolist())
        )

    def in_words(self, eps: str) -> tuple[str, str]:
        """Return phrases for a feature's budget and for how far it may go. `eps` is such as "ε = 0.1"."""
        budget = eps if self._scale is None else f"{eps} times each one's --feature-scale"
        if self._clip is None:
            return budget, "beyond that range (no --clip)"
        return budget, f"within {number(self._clip[0])} to {number(self._clip[1])}"


def _rounded_towards(values: NDArray[Any], goal: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[np.float64]:
    """Round each value to its neighbour in `dtype` on the side of `goal`."""
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = values.astype(dtype)
        wanted = goal - values
        away = (nearest - values) * wanted < 0
        nearest[away] = np.nextafter(nearest[away], np.copysign(np.inf, wanted[away]).astype(dtype))
    return nearest.astype(np.float64)
