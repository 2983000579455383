"""Preprocessing steps that turn one number into another.

A step is called on a float32 or float64 vector, computes as the source library does, and keeps the type
unless it is a `Cast`. NaN is a missing cell. The bounds take and give float64 vectors, one range an entry.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[Any]
Range = tuple[Vector, Vector]

_OPERATIONS = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "divide": np.divide}


class Step(ABC):
    reproducible: ClassVar[bool] = True  # every machine gives the bits that calling it here gives

    @abstractmethod
    def __call__(self, x: Vector) -> Vector:
        """The library's results."""

    @property
    def direction(self) -> int:
        """1 if the result never falls as the input rises, −1 if it never rises, and otherwise 0."""
        return 1

    def real(self, x: Vector) -> Vector:
        """The real-valued function that the step stands for, in float64."""
        return self(x)

    def span(self, low: Vector, high: Vector) -> Range:
        """The least and the greatest result between the ends, which are given in the type that it runs in."""
        first, second = self(low), self(high)
        return np.minimum(first, second), np.maximum(first, second)

    def slopes(self, low: Vector, high: Vector) -> Range:
        """Bounds on the difference quotients of `real` between the ends. They are infinite across a jump."""
        least, most = self.span(low, high)
        steepest = np.where(least == most, 0.0, np.inf)
        return -steepest, steepest

    def error(self, size: Vector, result: Vector, eps: float) -> Vector:
        """How far a result can be from `real`, given the sizes of both and the precision of the input."""
        return np.zeros(len(size))


def underflow(eps: float) -> float:
    """The absolute error of a tiny result, in float16 if `eps` is as coarse as that, and else in float32."""
    return float(np.finfo(np.float16 if eps > 2.0**-20 else np.float32).tiny)


def _constant(low: Vector, slope: float) -> Range:
    return np.full(len(low), slope), np.full(len(low), slope)


@dataclass(frozen=True)
class Cast(Step):
    dtype: type[np.floating[Any]]

    def __call__(self, x: Vector) -> Vector:
        return x.astype(self.dtype)

    def real(self, x: Vector) -> Vector:
        return x

    def slopes(self, low: Vector, high: Vector) -> Range:
        return _constant(low, 1.0)

    def error(self, size: Vector, result: Vector, eps: float) -> Vector:
        floats = np.finfo(self.dtype)
        return result * float(floats.eps) + float(floats.tiny)


@dataclass(frozen=True)
class Arithmetic(Step):
    """One operation with a constant, as numpy's `x -= value` does it."""

    operation: Literal["add", "subtract", "multiply", "divide"]
    value: float
    narrows: bool = False  # the constant is first rounded to the type of the input

    def __call__(self, x: Vector) -> Vector:
        value = x.dtype.type(self.value) if self.narrows else np.float64(self.value)
        result: Vector = _OPERATIONS[self.operation](x.astype(value.dtype, copy=False), value)
        return result.astype(x.dtype, copy=False)

    @property
    def slope(self) -> float:
        if self.operation in ("add", "subtract"):
            return 1.0
        return self.value if self.operation == "multiply" else 1 / self.value

    @property
    def direction(self) -> int:
        return -1 if self.slope < 0 else 1

    def slopes(self, low: Vector, high: Vector) -> Range:
        return _constant(low, self.slope)

    def error(self, size: Vector, result: Vector, eps: float) -> Vector:
        shift = abs(self.value) if self.operation in ("add", "subtract") and self.narrows else 0.0
        return 2 * eps * (result + shift) + underflow(eps)


@dataclass(frozen=True)
class Clip(Step):
    low: float
    high: float

    def __call__(self, x: Vector) -> Vector:
        return np.clip(x, x.dtype.type(self.low), x.dtype.type(self.high))

    def slopes(self, low: Vector, high: Vector) -> Range:
        inside, outside = (low >= self.low) & (high <= self.high), (high <= self.low) | (low >= self.high)
        return inside.astype(float), (inside | ~outside).astype(float)

    def error(self, size: Vector, result: Vector, eps: float) -> Vector:
        return eps * result


@dataclass(frozen=True)
class Impute(Step):
    """Replace the cells that equal `missing` by `value`."""

    value: float
    missing: float = math.nan

    def __call__(self, x: Vector) -> Vector:
        is_missing = np.isnan(x) if math.isnan(self.missing) else x == x.dtype.type(self.missing)
        return np.where(is_missing, x.dtype.type(self.value), x)

    @property
    def direction(self) -> int:
        return int(math.isnan(self.missing))

    def _meets_marker(self, low: Vector, high: Vector) -> Vector:
        markers = self.missing, *(float(narrow(self.missing)) for narrow in (np.float32, low.dtype.type))
        return (low <= max(markers)) & (min(markers) <= high) & (low < high)

    def span(self, low: Vector, high: Vector) -> Range:
        least, most = super().span(low, high)
        meets, value = self._meets_marker(low, high), low.dtype.type(self.value)
        return np.where(meets, np.minimum(low, value), least), np.where(meets, np.maximum(high, value), most)

    def slopes(self, low: Vector, high: Vector) -> Range:
        meets = self._meets_marker(low, high)
        return np.where(meets, -np.inf, 1.0), np.where(meets, np.inf, 1.0)


@dataclass(frozen=True, eq=False)
class Lookup(Step):
    """A table. It encodes a category's position, a code or a bin's number, or marks the missing cells."""

    keys: Vector  # float64, ascending
    values: Vector
    default: float = 0.0  # for a number that is no key; NaN where the library raises an error
    missing: float = math.nan  # for NaN

    @property
    def direction(self) -> int:
        return int(not len(self.keys))

    def __call__(self, x: Vector) -> Vector:
        found = np.full(len(x), self.default, x.dtype)
        if len(self.keys):  # a one-hot column has a single key, and needs no search
            at = 0 if len(self.keys) == 1 else np.searchsorted(self.keys[:-1], x)
            np.copyto(found, self.values[at], where=self.keys[at] == x)
        found[np.isnan(x)] = self.missing
        return found

    def span(self, low: Vector, high: Vector) -> Range:
        least, most = super().span(low, high)
        wide = np.flatnonzero(low < high)
        if len(wide) and len(self.keys):
            met = (low[wide, None] <= self.keys) & (self.keys <= high[wide, None])
            results = np.where(met, self.values, self.default).astype(low.dtype)
            default = low.dtype.type(self.default)
            least[wide] = np.fmin(np.fmin.reduce(results, 1), default)
            most[wide] = np.fmax(np.fmax.reduce(results, 1), default)
        return least, most


@dataclass(frozen=True, eq=False)
class Bins(Step):
    """The number of the bin that holds the input, from 0."""

    edges: Vector  # the inner ones, ascending
    side: Literal["left", "right"] = "right"  # of the bin to which a number on an edge belongs
    narrows: bool = False  # the edges are first rounded to the type of the input

    def __call__(self, x: Vector) -> Vector:
        edges = self.edges.astype(x.dtype) if self.narrows else self.edges
        return np.where(np.isnan(x), x, np.searchsorted(edges, x, side=self.side).astype(x.dtype))


@dataclass(frozen=True, eq=False)
class Interpolate(Step):
    """Straight lines between points that never fall, and constant beyond them: an isotonic regression."""

    knots: Vector  # ascending
    values: Vector

    def __call__(self, x: Vector) -> Vector:
        return np.interp(x, self.knots, self.values).astype(x.dtype)
