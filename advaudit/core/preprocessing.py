"""Per-column preprocessing, whatever library it comes from: each feature is a chain of steps on one column.

Inputs are rows as `Dataset.take` gives them: float64, with NaN for a missing cell and a category's position.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from advaudit.core.columns import InputColumn
from advaudit.core.curves import Power
from advaudit.core.steps import Arithmetic, Bins, Cast, Impute, Lookup, Range, Step, Vector
from advaudit.results.counts import Label

T = TypeVar("T")


@dataclass(frozen=True)
class Feature:
    """One output. Features that are equal up to some step share the work of computing that far."""

    column: int
    steps: tuple[Step, ...] = ()
    # Which of `Preprocessing.arrays` it has been in: pairs of its steps so far and the array's number.
    arrays: tuple[tuple[int, int], ...] = field(default=(), compare=False)

    def then(self, *steps: Step) -> Feature:
        return Feature(self.column, self.steps + steps, self.arrays)

    def put_into(self, array: int) -> Feature:
        return replace(self, arrays=(*self.arrays, (len(self.steps), array)))

    def forward(self, cells: Vector) -> Vector:
        """The library's values for a float64 vector of this column's cells, as float64."""
        with np.errstate(all="ignore"):
            for step in self.steps:
                cells = step(cells)
        return cells.astype(np.float64, copy=False)

    @property
    def direction(self) -> int:
        """1 if it never falls as the cell rises, −1 if it never rises, else 0. A constant may give either."""
        return math.prod(step.direction for step in self.steps)

    @property
    def is_reproducible(self) -> bool:
        """Whether every machine computes the same bits."""
        return all(step.reproducible for step in self.steps)

    @property
    def slope(self) -> float | None:
        """Its slope if it is affine in a cell that is not missing, and otherwise None."""
        slope = 1.0
        for step in self.steps:
            if isinstance(step, Arithmetic):
                slope *= step.slope
            elif isinstance(step, Lookup) and not len(step.keys):
                return 0.0
            elif not (isinstance(step, Cast | Impute) and step.direction):
                return None
        return slope

    def at_bins(self) -> tuple[Feature, Vector] | None:
        """If it passes through bins: the feature that numbers them, and this one's value in each bin."""
        for at, step in enumerate(self.steps, 1):
            if isinstance(step, Bins):
                numbering = Feature(self.column, self.steps[:at])
                numbers = np.arange(len(step.edges) + 1, dtype=numbering.dtype)
                return numbering, Feature(self.column, self.steps[at:]).forward(numbers)
        return None

    @property
    def dtype(self) -> type[np.floating[Any]]:
        """The type in which the library holds it."""
        return next((step.dtype for step in reversed(self.steps) if isinstance(step, Cast)), np.float64)


def step_range(step: Step, low: Vector, high: Vector) -> Range:
    """Bounds on the library's results for inputs between the ends, in the type in which it holds them."""
    least, most = step.span(low, high)
    if step.reproducible:
        return least, most
    size, eps = np.maximum(np.abs(low), np.abs(high)).astype(float), float(np.finfo(low.dtype).eps)
    below, above = (2 * step.error(size, np.abs(end).astype(float), eps) for end in (least, most))
    return (least - below).astype(least.dtype), (most + above).astype(most.dtype)


class SharedArray(NamedTuple):
    """Partial results that a transformer puts into one array, and so into one type."""

    features: tuple[Feature, ...]
    floating: bool  # it turns integers into float64, even if no step computes with them


@dataclass(frozen=True, eq=False)
class Preprocessing:
    columns: tuple[InputColumn, ...]
    features: tuple[Feature, ...]
    sparse: bool = False  # the library hands them on as a sparse matrix
    arrays: tuple[SharedArray, ...] = ()  # in the order in which they are made
    checked: tuple[Feature, ...] = ()  # partial results of curves, on which a later step raises for NaN

    @staticmethod
    def identity(size: int) -> Preprocessing:
        return Preprocessing((InputColumn(),) * size, tuple(map(Feature, range(size))))

    @cached_property
    def sources(self) -> Tensor:
        """The column that each feature reads."""
        return torch.tensor([feature.column for feature in self.features], dtype=torch.long)

    def then(self, later: Preprocessing) -> Preprocessing:
        """This, and then preprocessing that takes its features as numbers."""
        features = tuple(self.features[one.column].then(*one.steps) for one in later.features)
        checked = tuple(self.features[one.column].then(*one.steps) for one in later.checked)
        return replace(self, features=features, sparse=later.sparse, checked=self.checked + checked)

    def for_input(self, dtype: np.dtype[Any]) -> Preprocessing:
        """As it runs in a library that keeps float32 or float16 input in its type."""
        if dtype not in (np.float32, np.float16):
            return self
        narrow = Cast(dtype.type)
        features = [
            Feature(one.column, (narrow, *one.steps)) if self.columns[one.column].movable else one
            for one in self.features
        ]
        return replace(self, features=tuple(features))

    def propagate(self, start: Callable[[int], T], apply: Callable[[Step, T], T]) -> list[T]:
        """Pass a value from `start(column)` through the steps of each feature, each shared step once."""
        known: dict[tuple[int, tuple[Step, ...]], T] = {}

        def value(column: int, steps: tuple[Step, ...]) -> T:
            if (column, steps) not in known:
                known[column, steps] = apply(steps[-1], value(column, steps[:-1])) if steps else start(column)
            return known[column, steps]

        with np.errstate(all="ignore"):
            return [value(feature.column, feature.steps) for feature in self.features]

    def forward(self, x: Tensor) -> Tensor:
        """(samples, features) in float64 on the CPU. It is not finite where a step has no result."""

        def apply(step: Step, values: Vector) -> Vector:
            results = step(values)
            if isinstance(step, Arithmetic | Cast | Lookup):
                return results
            if isinstance(step, Power) and step.box_cox:  # it raises an error, which no imputer mends
                results = np.where(values <= 0, -np.inf, results)
            return np.where(np.isinf(values), values, results)  # libraries reject an infinite input

        return by_row(self.propagate(by_column(x).__getitem__, apply))

    def enclose(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """Bounds on the library's features, rounding included, for all rows between the ends.

        They are NaN where a step may have no result, as the logarithm has none below zero.
        """
        lows, highs = by_column(low), by_column(high)

        def apply(step: Step, given: tuple[Vector, Vector, Vector]) -> tuple[Vector, Vector, Vector]:
            least, most = step_range(step, *given[:2])
            return least, most, given[2] | (~np.isnan(given[0]) & ~(np.isfinite(least) & np.isfinite(most)))

        ranges = self.propagate(lambda at: (lows[at], highs[at], np.zeros(len(low), bool)), apply)
        least, most, failed = (by_row(list(part)) for part in zip(*ranges, strict=True))
        return least.masked_fill_(failed > 0, math.nan), most.masked_fill_(failed > 0, math.nan)


def side_by_side(parts: Sequence[Preprocessing]) -> Preprocessing:
    """The features of several readers of the same columns. A cell must be one that all of them accept."""
    columns = tuple(map(_common_column, zip(*(part.columns for part in parts), strict=True)))
    features = []
    for part in parts:
        renumbering = {
            at: (_renumbering(common.categories, own.categories),)
            for at, (common, own) in enumerate(zip(columns, part.columns, strict=True))
            if own.role == "category"
        }
        features += [
            Feature(one.column, renumbering.get(one.column, ()) + one.steps) for one in part.features
        ]
    return Preprocessing(columns, tuple(features))


def _common_column(uses: tuple[InputColumn, ...]) -> InputColumn:
    read = [one for one in uses if one.role != "unused"] or list(uses)
    strict = [set(one.categories) for one in read if one.role != "number" and not one.accepts_unknown]
    known = dict.fromkeys(category for one in read for category in one.categories)
    categories = tuple(category for category in known if all(category in taken for taken in strict))
    role = next((one for one in read if not one.movable), read[0]).role
    missing, as_none = all(one.accepts_missing for one in uses), any(one.missing_is_none for one in uses)
    return InputColumn(role, categories, not strict, missing, as_none)


def _renumbering(common: Sequence[Label], own: Sequence[Label]) -> Lookup:
    position = {category: at for at, category in enumerate(own)}
    values = np.array([position.get(category, len(own)) for category in common], float)
    return Lookup(np.arange(len(common), dtype=float), values, len(own))


def first_true(holds: Callable[[Vector], Vector], count: int) -> Vector:
    """For each of `count` conditions that stay true as a number rises, the least float64 that meets it.

    The result is ∞ if no finite number does. This bisects on the bits of the floats.
    """

    def number(rank: Vector) -> Vector:
        return np.copysign(np.abs(rank).view(np.float64), rank)

    high = np.full(count, np.inf).view(np.int64)
    low = -high
    for _ in range(65):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        true = holds(number(middle)) & (middle > low)
        low, high = np.where(true, low, middle), np.where(true, middle, high)
    return number(high)


def by_column(x: Tensor) -> Vector:
    """(columns, samples) in float64, so that each column is contiguous."""
    return np.ascontiguousarray(x.detach().cpu().numpy().T, np.float64)


def by_row(vectors: list[Vector]) -> Tensor:
    """(samples, vectors) in float64."""
    return torch.from_numpy(np.array(vectors, np.float64).T)
