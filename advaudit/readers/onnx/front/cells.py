"""What one entry of a tensor is, when it depends on a single column of the table."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from advaudit.core.preprocessing import Feature
from advaudit.core.steps import Bins, Cast, Impute, Lookup, Step, Vector

BOOL, FLOAT, DOUBLE, INTEGER = map(np.dtype, (np.bool_, np.float32, np.float64, np.int64))


class NotPerColumn(Exception):
    """The node is not a step on single columns, so it belongs to the model behind them."""


@dataclass(frozen=True)
class Truncate(Step):
    """A cast to an integer type."""

    def __call__(self, x: Vector) -> Vector:
        result: Vector = np.trunc(x)
        return result


@dataclass(frozen=True)
class NumberCell:
    """Integers and truth values are held in a floating type that keeps them exact."""

    feature: Feature
    dtype: np.dtype[Any]  # in the graph
    # If it tells whether another entry is missing or equals a constant: that entry, and NaN or the constant.
    tests: tuple[NumberCell | TextCell, float | str] | None = None
    negates: NumberCell | None = None

    def then(self, *steps: Step, dtype: np.dtype[Any] | None = None) -> NumberCell:
        return NumberCell(self.feature.then(*steps), self.dtype if dtype is None else dtype)

    def held_as(self, dtype: np.dtype[Any]) -> NumberCell:
        """In this floating type."""
        steps = () if self.feature.dtype == dtype else (Cast(dtype.type),)
        return self.then(*steps, dtype=dtype)

    @property
    def may_be_nan(self) -> bool:
        """Whether a missing cell gets this far."""
        return bool(np.isnan(self.feature.forward(np.array([np.nan]))[0]))

    @property
    def is_binned(self) -> bool:
        return any(isinstance(step, Bins) for step in self.feature.steps)

    @property
    def is_raw(self) -> bool:
        """Whether a whole number in the column gets here unchanged."""
        return all(
            isinstance(step, Cast | Impute | Truncate) and step.direction for step in self.feature.steps
        )


@dataclass(frozen=True, eq=False)
class TextCell:
    """The column's text, with some texts replaced by others, and all the rest by `default` if that is set."""

    column: int
    replaced: Mapping[str, str] = field(default_factory=dict)
    default: str | None = None

    def of(self, text: str) -> str:
        return self.replaced.get(text, text if self.default is None else self.default)


TracedCell = NumberCell | TextCell


@dataclass
class ColumnUses:
    """What the nodes so far tell about the raw columns."""

    missing_text: str  # what the runtime is given for a missing cell of text
    texts: dict[int, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))  # and their positions
    codes: set[int] = field(default_factory=set)  # columns of numbers that are looked up in a table
    only: dict[int, set[Any]] = field(default_factory=dict)  # the cells that the runtime does not reject
    complete: set[int] = field(default_factory=set)  # columns of numbers that may not be missing

    def look_up(
        self, cell: TracedCell, table: Mapping[Any, float], default: float, dtype: np.dtype[Any]
    ) -> NumberCell:
        """The entry's value in the table. Other entries give `default`."""
        if isinstance(cell, TextCell):
            return self._look_up_text(cell, table, default, dtype)
        missing = next((value for key, value in table.items() if math.isnan(key)), default)
        step = _lookup({key: value for key, value in table.items() if not math.isnan(key)}, default, missing)
        return _typed((cell if dtype in (BOOL, FLOAT) else cell.held_as(DOUBLE)).then(step), dtype)

    def _look_up_text(
        self, cell: TextCell, table: Mapping[Any, float], default: float, dtype: np.dtype[Any]
    ) -> NumberCell:
        positions = self.texts[cell.column]
        known = [text for text in (*table, *cell.replaced) if text != self.missing_text]
        values = {
            positions.setdefault(text, len(positions)): table.get(cell.of(text), default) for text in known
        }
        others = default if cell.default is None else table.get(cell.default, default)
        step = _lookup(values, others, table.get(cell.of(self.missing_text), default))
        return _typed(NumberCell(Feature(cell.column, (step,)), DOUBLE), dtype)

    def encodes(self, cell: TracedCell, only: list[Any] | None = None) -> None:
        """Record that the entry names a category. The runtime fails on any but `only`, if that is given."""
        if isinstance(cell, TextCell):
            column = cell.column
            if only is not None and cell.default not in only:
                only = [text for text in (*only, *cell.replaced) if cell.of(text) in only]
            else:
                only = None
        elif cell.is_binned:
            return
        else:
            self.codes.add(column := cell.feature.column)
            only = only if cell.is_raw else None
        if only is not None:
            self.only[column] = self.only.get(column, set(only)).intersection(only)

    def needs_value(self, cell: NumberCell) -> None:
        """Record that the runtime fails on NaN here, or gives what its processor happens to."""
        if cell.may_be_nan:
            self.complete.add(cell.feature.column)


def _lookup(table: Mapping[Any, float], default: float, missing: float) -> Lookup:
    keys = sorted(key for key, value in table.items() if value != default)
    return Lookup(np.array(keys, float), np.array([table[key] for key in keys], float), default, missing)


def _typed(number: NumberCell, dtype: np.dtype[Any]) -> NumberCell:
    return number.held_as(dtype) if dtype.kind == "f" else number.then(dtype=dtype)
