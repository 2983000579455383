"""The allowed steps from a batch of samples. Nothing outside this file branches on the norm."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from advaudit.core.linear_maps import Conv, Dense, Linear
from advaudit.threats.threat import Threat


def rounding(terms: int, dtype: torch.dtype) -> float:
    """A sum of so many products is off by at most this share of the sum of their sizes."""
    unit = (terms + 8) * torch.finfo(dtype).eps / 2
    return unit / (1 - unit) if unit < 1 else torch.inf


def dot(rows: Tensor, vector: Tensor) -> Tensor:
    """(samples, rows): each row times its sample's vector, or its own."""
    if vector.shape[1] == 1 < rows.shape[1]:
        return (vector @ rows.mT)[:, 0]
    return (rows * vector).sum(-1)


def lowest_in_box(rows: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """A lower bound on each row·u for low ≤ u ≤ high, rounding included."""
    middle, radius = (high + low) / 2, (high - low) / 2
    error = rounding(rows.shape[-1], rows.dtype)
    return dot(rows, middle) - dot(rows.abs(), radius + error * (radius + middle.abs()))


def length(rows: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=-1, keepdim=True)
    return lengths


def levelled(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Rows whose largest entry is 1, so that squares neither overflow nor vanish, and the factors."""
    size = rows.abs().amax(-1, keepdim=True).clamp_(min=torch.finfo(rows.dtype).tiny)
    return rows / size, size


@dataclass(frozen=True, eq=False)
class Region(ABC):
    """Steps u with low ≤ u ≤ high and ‖u‖ ≤ eps, in units of each feature's budget.

    `low` and `high` are (samples, 1, features) and `eps` is (samples, 1, 1). Methods take
    (samples, rows, features), so that one sample can carry several directions or points.
    """

    low: Tensor
    high: Tensor
    eps: Tensor

    @staticmethod
    def around(x: Tensor, eps: Tensor, threat: Threat, dtype: torch.dtype) -> Region:
        """The region of float64 samples x with one ε each, rounded outwards."""
        outwards = 1 + 2 * torch.finfo(dtype).eps
        x, eps = x[:, None], eps.view(-1, 1, 1)
        down = up = eps
        if threat.clip is not None:
            down, up = (x - threat.clip[0]).clamp_(min=0), (threat.clip[1] - x).clamp_(min=0)
        if threat.scale is not None:
            scale = threat.scale.to(x.device)
            if threat.clip is not None:
                down, up = down / scale, up / scale
            down, up = down.where(scale > 0, 0), up.where(scale > 0, 0)
        low, high = (
            (torch.minimum(room, eps) * sign).to(dtype).expand_as(x)
            for room, sign in ((down, -outwards), (up, outwards))
        )
        return Region.shape(threat)(low, high, (eps * outwards).to(dtype))

    @staticmethod
    def shape(threat: Threat) -> type[Region]:
        return _SHAPES[threat.norm]

    def __len__(self) -> int:
        return len(self.eps)

    def __getitem__(self, index: Tensor | slice) -> Self:
        return replace(self, low=self.low[index], high=self.high[index], eps=self.eps[index])

    def cropped(self, crop: Callable[[Tensor], Tensor], samples: Tensor) -> Self:
        """The region on a window of the features of each of `samples`."""
        return replace(self, low=crop(self.low), high=crop(self.high), eps=self.eps[samples])

    @property
    def nearest(self) -> Tensor:
        """The box's point nearest to the sample."""
        return self.low.clamp(min=0) + self.high.clamp(max=0)

    @property
    def radius(self) -> Tensor:
        """A bound on the ℓ2 length of a step."""
        return torch.minimum(self._far, self.eps)

    @property
    def _far(self) -> Tensor:
        return length(torch.maximum(self.high, -self.low)) * (1 + self._rounding)

    @property
    def is_empty(self) -> Tensor:
        """Whether the box certainly misses the ball."""
        nearest, size = levelled(self.nearest)
        return (self.norm(nearest) * (1 - self._rounding) > self.eps / size).flatten()

    @property
    def _rounding(self) -> float:
        return rounding(self.low.shape[-1], self.low.dtype)

    def _movable(self, rows: Tensor) -> Tensor:
        """The entries whose feature has room on the downhill side."""
        most = torch.finfo(rows.dtype).max
        return _clamp(rows, self.high.sign().clamp_(min=0) * -most, self.low.sign().clamp_(max=0) * -most)

    def reach(self, op: Linear) -> tuple[Tensor, Tensor] | None:
        """Bounds on op(u) beyond those of the box, where they come cheaply."""
        return None

    @staticmethod
    @abstractmethod
    def norm(u: Tensor) -> Tensor: ...

    @abstractmethod
    def minimise(self, rows: Tensor, exact: bool = False) -> tuple[Tensor, Tensor]:
        """A proven lower bound on each row·u, rounding included, and a step that comes close to it."""

    @abstractmethod
    def lowest(self, rows: Tensor) -> Tensor:
        """The same bound, or a cheaper one."""

    @abstractmethod
    def project(self, u: Tensor) -> Tensor:
        """A point of the region near u. The region holds the origin."""

    @abstractmethod
    def downhill(self, gradient: Tensor, u: Tensor) -> Tensor:
        """The steepest way down from u, about eps long."""


class LinfRegion(Region):
    """ℓ∞."""

    @property
    def radius(self) -> Tensor:
        return self._far

    @staticmethod
    def norm(u: Tensor) -> Tensor:
        return u.abs().amax(-1, keepdim=True)

    def minimise(self, rows: Tensor, exact: bool = False) -> tuple[Tensor, Tensor]:
        corner = torch.addcmul((self.high + self.low) / 2, rows.sign(), (self.low - self.high) / 2)
        return lowest_in_box(rows, self.low, self.high), corner

    def lowest(self, rows: Tensor) -> Tensor:
        return lowest_in_box(rows, self.low, self.high)

    def project(self, u: Tensor) -> Tensor:
        return _clamp(u, self.low, self.high)

    def downhill(self, gradient: Tensor, u: Tensor) -> Tensor:
        return gradient.sign().mul_(-self.eps)


class L2Region(Region):
    """ℓ2."""

    @staticmethod
    def norm(u: Tensor) -> Tensor:
        return length(u)

    def minimise(self, rows: Tensor, exact: bool = False) -> tuple[Tensor, Tensor]:
        # For any t > 0, u = clamp(−t·row) minimises the Lagrangian row·u + (‖u‖² − ε²) / 2t.
        way, size = levelled(rows)
        u, t = self._stretch(way.neg_(), torch.inf, exact)
        used, eps = length(u), self.eps
        value = (used - eps) * (used + eps) / (2 * t) - (way * u).sum(-1, keepdim=True)
        value -= self._rounding * (length(way) * used + (used.square() + eps.square()) / t)
        return torch.fmax((value * size)[..., 0], lowest_in_box(rows, self.low, self.high)), u

    def lowest(self, rows: Tensor) -> Tensor:
        size = length(self._movable(rows)) + _UNDERFLOW[rows.dtype]
        return torch.fmax(
            (size * self.eps)[..., 0] * (-1 - self._rounding), lowest_in_box(rows, self.low, self.high)
        )

    def reach(self, op: Linear) -> tuple[Tensor, Tensor] | None:
        if not isinstance(op, Dense | Conv):
            return None
        free = torch.stack([(self.high > 0), (self.low < 0)]).to(self.low.dtype)
        squares = op.map(lambda w: w.clamp(min=0).square()).forward(free)
        squares += op.map(lambda w: w.clamp(max=0).square()).forward(free).flip(0)
        up, down = (squares.sqrt_() + _UNDERFLOW[free.dtype]) * self.eps * (1 + self._rounding)
        return -down, up

    def project(self, u: Tensor) -> Tensor:
        return self._stretch(u, 1.0, exact=False)[0]

    def downhill(self, gradient: Tensor, u: Tensor) -> Tensor:
        way = levelled(gradient)[0].neg_()
        way = _clamp(way, (self.low - u).sign_(), (self.high - u).sign_())
        return way.mul_(self.eps / length(way).clamp_(min=1e-12))

    def _stretch(self, way: Tensor, most: float, exact: bool) -> tuple[Tensor, Tensor]:
        """clamp(t·way) and t, for the t ≤ `most` that brings it nearest to the sphere from inside."""
        t = (self.eps / length(way).clamp_(min=1e-30)).clamp_(1e-30, min(most, 1e30))
        if exact:
            for bits in (2.0 ** (5 - step) for step in range(56)):
                longer = t * 2.0**bits
                t = longer.where(length(_clamp(way * longer, self.low, self.high)) <= self.eps, t)
        else:
            for _ in range(2):
                used = length(_clamp(way * t, self.low, self.high)).clamp_(min=1e-30)
                t = (t * self.eps / used).clamp_(1e-30, min(most, 1e30))
        return _clamp(way * t, self.low, self.high), t


class L1Region(Region):
    """ℓ1."""

    @staticmethod
    def norm(u: Tensor) -> Tensor:
        return u.abs().sum(-1, keepdim=True)

    def minimise(self, rows: Tensor, exact: bool = False) -> tuple[Tensor, Tensor]:
        # A knapsack: the steepest features move first. The slope of the last one prices the budget.
        start, down = self.nearest, rows.sign().clamp_(min=0)
        way = torch.lerp(self.high, self.low, down) - start
        slope, room = rows.abs(), way.abs()
        count = rows.shape[-1] if exact else min(rows.shape[-1], _STEEPEST)
        top, order = (slope * room.sign()).topk(count)
        offered = room.gather(-1, order)
        left = self.eps - self.norm(start) - offered.cumsum(-1)
        price = (top * (left <= 0)).amax(-1, keepdim=True)
        if count < rows.shape[-1]:
            price = torch.maximum(price, top[..., -1:])
        moved = torch.zeros_like(rows).scatter_(-1, order, _clamp(left + offered, 0 * offered, offered))
        saving = ((slope - price).clamp_(min=0) * room).sum(-1)
        value = dot(rows, start) - saving - (price * (self.eps - self.norm(start)))[..., 0]
        size = dot(slope, start.abs()) + saving + (price * (self.eps + self.norm(start)))[..., 0]
        return value - 2 * self._rounding * size, torch.addcmul(start, moved, way.sign())

    def lowest(self, rows: Tensor) -> Tensor:
        moving = self._movable(rows).abs_().amax(-1)
        return torch.fmax(
            moving * self.eps[..., 0] * (-1 - self._rounding), lowest_in_box(rows, self.low, self.high)
        )

    def reach(self, op: Linear) -> tuple[Tensor, Tensor] | None:
        if not isinstance(op, Dense | Conv):
            return None
        largest = op.weight.flatten(1).abs().amax(1)
        up = largest.repeat_interleave(op.out_size // len(largest)) * self.eps * (1 + self._rounding)
        return -up, up

    def project(self, u: Tensor) -> Tensor:
        room, size = _clamp(u, self.low, self.high).abs_(), u.abs()
        cut = size.amax(-1, keepdim=True)  # bisect for the least shrinkage that fits the budget
        step = cut.clone()
        for _ in range(14):
            fits = self.norm(torch.minimum((size - (cut - step)).clamp_(min=0), room)) <= self.eps
            cut = (cut - step * fits).clamp_(min=0)
            step /= 2
        return torch.minimum((size - cut).clamp_(min=0), room).mul_(u.sign())

    def downhill(self, gradient: Tensor, u: Tensor) -> Tensor:
        share = self.eps / 2  # spread over a few features, since the gradient changes on the way
        ahead = L1Region((self.low - u).clamp_(min=-share), (self.high - u).clamp_(max=share), self.eps)
        return 3 * ahead.minimise(gradient)[1]


def _clamp(value: Tensor, low: Tensor, high: Tensor) -> Tensor:
    bounded = torch.maximum(value, low)
    return torch.minimum(bounded, high, out=bounded)


_SHAPES: dict[str, type[Region]] = {"inf": LinfRegion, "2": L2Region, "1": L1Region}
_STEEPEST = 128  # features that an inexact ℓ1 step may move
_UNDERFLOW = {torch.float32: 1e-15, torch.float64: 1e-150}  # a length that lost squares can hide
