"""The changes of the features that the allowed changes of the raw columns can cause."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from advaudit.core.floats import length, lowest_in_box, sum_error
from advaudit.core.linear_maps import Dense, Linear
from advaudit.threats.linf import LinfRegion
from advaudit.threats.region import Region


class BinGroup(NamedTuple):
    """Features that depend on one bin's number alone, such as its one-hot code."""

    features: Tensor  # their places among the moving ones
    values: Tensor  # (bins, features)
    centre: Tensor  # (samples, 1, features): their values at the samples
    reachable: Tensor  # (samples, 1, bins)

    def lowest(self, rows: Tensor) -> Tensor:
        rows = rows[..., self.features]
        least = (rows @ self.values.T).masked_fill_(~self.reachable, torch.inf).amin(-1)
        size = (rows.abs() * (self.values.abs().amax(0) + self.centre.abs())).sum(-1)
        return least - (rows * self.centre).sum(-1) - 2 * sum_error(rows.shape[-1], rows.dtype) * size


@dataclass(frozen=True, eq=False)
class Ties:
    """How the moving features follow the raw perturbation u: within `error` of shift + slope·u. Float64.

    The tensors of the samples are (samples, 1, moving features).
    """

    raw: Region
    moving: Tensor  # the places of those features among all
    sources: Tensor  # the column that each of them reads
    shift: Tensor
    slope: Tensor
    error: Tensor
    trend: Tensor  # the slope between the two ends of the column's range. It only steers attacks.
    groups: tuple[BinGroup, ...]

    def __getitem__(self, index: Tensor | slice) -> Ties:
        groups = (
            one._replace(centre=one.centre[index], reachable=one.reachable[index]) for one in self.groups
        )
        shift, slope, error, trend = (
            part[index] for part in (self.shift, self.slope, self.error, self.trend)
        )
        return Ties(self.raw[index], self.moving, self.sources, shift, slope, error, trend, tuple(groups))

    def by_column(self, terms: Tensor) -> Tensor:
        """Add up the terms of the features that read each column."""
        return terms.new_zeros(*terms.shape[:-1], self.raw.low.shape[-1]).index_add(-1, self.sources, terms)

    def gradient(self, rows: Tensor) -> Tensor:
        """About how fast rows·change grows with each column's perturbation."""
        return self.by_column(rows[..., self.moving].double() * self.trend)

    def to_features(self, u: Tensor, like: Tensor) -> Tensor:
        """About the change that a raw perturbation causes, with the size and the type of `like`."""
        change = like.new_zeros(*u.shape[:-1], like.shape[-1])
        return change.index_copy_(-1, self.moving, (self.trend * u[..., self.sources]).to(like.dtype))

    def to_raw(self, change: Tensor) -> Tensor:
        """The inverse of `to_features`, by least squares."""
        return (self.gradient(change) / self.by_column(self.trend.square())).nan_to_num(0, 0, 0)

    def minimise(self, rows: Tensor, low: Tensor, high: Tensor, exact: bool) -> Tensor:
        """A lower bound on rows·change, for changes that are also in the box."""
        rows, low, high = (part[..., self.moving].double() for part in (rows, low, high))
        binned = sum((group.lowest(rows) for group in self.groups), rows.new_zeros(()))
        for group in self.groups:
            rows = rows.index_fill(-1, group.features, 0)
        along = self.raw.minimise(self.by_column(rows * self.slope), exact)[0]
        extent = torch.maximum(self.raw.high, -self.raw.low)[..., self.sources]
        sizes = self.shift.abs() + self.error + self.slope.abs() * extent
        slack = self.error + 2 * sum_error(rows.shape[-1], rows.dtype) * sizes
        along = along + (rows * self.shift - rows.abs() * slack).sum(-1)
        rest = torch.fmax(along, lowest_in_box(rows, low, high))
        return rest + binned - sum_error(len(self.groups), rows.dtype) * (rest.abs() + binned.abs())

    @property
    def radius(self) -> Tensor:
        """An upper bound on the ℓ2 length of a change."""
        steepest = self.by_column(self.slope.square()).amax(-1, keepdim=True).sqrt()
        return (steepest * self.raw.radius + length(self.shift.abs() + self.error)) * (1 + 2.0**-30)


@dataclass(frozen=True, eq=False)
class FeatureRegion(LinfRegion):
    """A box of changes of the features, narrowed by their ties to the raw columns.

    The points that it returns follow `Ties.trend`, so that each stands for one raw perturbation.
    """

    ties: Ties | None = None
    tied_eps: Tensor | None = None  # `eps` itself, unless a copy was given other samples than those of `ties`
    fills_box: bool = False  # the ties exclude no corner of the box

    def __getitem__(self, index: Tensor | slice) -> Self:
        eps, ties = self.eps[index], self._ties and self._ties[index]
        return replace(self, low=self.low[index], high=self.high[index], eps=eps, ties=ties, tied_eps=eps)

    @property
    def _ties(self) -> Ties | None:
        return self.ties if self.tied_eps is self.eps else None

    @property
    def _narrowing(self) -> Ties | None:
        return None if self.fills_box else self._ties

    @property
    def radius(self) -> Tensor:
        corner, ties = super().radius, self._narrowing
        return corner if ties is None else torch.fmin(corner, -_rounded_down(-ties.radius, corner.dtype))

    def minimise(self, rows: Tensor, exact: bool = False) -> tuple[Tensor, Tensor]:
        if (ties := self._ties) is None:
            return super().minimise(rows, exact)
        worst = ties.raw.minimise(ties.gradient(rows.detach()), exact)[1]
        return self._bound(rows, exact), ties.to_features(worst, rows.detach())

    def lowest(self, rows: Tensor) -> Tensor:
        return self._bound(rows, exact=False)

    def _bound(self, rows: Tensor, exact: bool) -> Tensor:
        if (ties := self._narrowing) is None:
            return super().lowest(rows)
        return _rounded_down(ties.minimise(rows, self.low, self.high, exact), rows.dtype)

    def reach(self, op: Linear) -> tuple[Tensor, Tensor] | None:
        if self._narrowing is None or not isinstance(op, Dense):
            return None
        down, up = (self.lowest(rows.expand(len(self), -1, -1))[:, None] for rows in (op.weight, -op.weight))
        return down, -up

    def project(self, u: Tensor) -> Tensor:
        if (ties := self._ties) is None:
            return super().project(u)
        return ties.to_features(ties.raw.project(ties.to_raw(u)), u)

    def steepest_descent(self, gradient: Tensor, u: Tensor) -> Tensor:
        if (ties := self._ties) is None:
            return super().steepest_descent(gradient, u)
        return ties.to_features(ties.raw.steepest_descent(ties.gradient(gradient), ties.to_raw(u)), u)


def _rounded_down(values: Tensor, dtype: torch.dtype) -> Tensor:
    floats = torch.finfo(dtype)
    return (values - 2 * floats.eps * values.abs() - floats.tiny).to(dtype)
