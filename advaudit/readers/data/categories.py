"""The cells of a column that is not a plain number, as the codes that core/columns.py describes."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.core.columns import InputColumn
from advaudit.errors import InputError
from advaudit.readers.data.labels import canonical_label
from advaudit.readers.data.samples import listing
from advaudit.readers.data.table import Column, Table, map_cells
from advaudit.results.counts import Label

# What pandas.read_csv takes for a missing cell, and the question mark of the UCI and ARFF tables.
_GAPS = frozenset(
    ["", "?", "NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "null", "None"]
    + [sign + word for sign in ("", "-") for word in ("NaN", "nan", "1.#IND", "1.#QNAN")]
)


class CategoryCoder:
    """Turns the cells of one column into positions among its categories, and collects the new ones."""

    def __init__(self, table: Table, column: int, spec: InputColumn) -> None:
        self._table, self._column, self._spec = table, column, spec
        self._categories = list(spec.categories)
        self._exact: dict[object, int] = {category: at for at, category in enumerate(spec.categories)}
        known = [(at, category) for at, category in enumerate(spec.categories) if not _is_gap(category)]
        self._spelled = _unique((self._spelling(category), at) for at, category in known)

    @property
    def spec(self) -> InputColumn:
        """The model's column, with the categories that only the data has after the model's own."""
        return replace(self._spec, categories=tuple(self._categories))

    @property
    def notes(self) -> list[str]:
        """A sentence on the categories that the model never saw, which may be misspelled ones."""
        known = self._spec.categories
        if not known or not (new := self._categories[len(known) :]):
            return []
        title = self._table.title(self._column)
        return [f"Column {title} holds categories that the model does not know: {listing(new, 5)}."]

    def __call__(self, cells: Column, top: int) -> NDArray[np.float64]:
        codes = map_cells(cells, self._code)
        if (rejected := codes < 0).any():
            row = int(rejected.argmax())
            raise InputError(
                f"{self._table.name}: row {top + row}, column {self._table.title(self._column)}, holds "
                f"{listing(cells[row : row + 1].tolist())}, a category that the model rejects (rows count "
                f"from 0). It knows {listing(self._spec.categories)}. Correct the cell or remove the row."
            )
        return codes

    def _code(self, cell: object) -> float:
        """Return the cell's position, NaN for a gap, or −1 for a category that the model rejects."""
        written, unused = self._table.is_written, self._spec.role == "unused"
        if _is_gap(cell):
            if not (written or unused):
                return math.nan
            cell = ""
        value: Label = cell if isinstance(cell, str | int | float) else str(cell)
        if (at := self._exact.get(value)) is not None:
            return at
        if not unused:
            if (at := self._spelled.get(self._spelling(value))) is not None:
                return at
            if written and isinstance(value, str) and (value := value.strip()) in _GAPS:
                return math.nan
            if not self._spec.accepts_unknown:
                return -1
        if value not in self._exact:
            self._exact[value] = len(self._categories)
            self._categories.append(value)
        return self._exact[value]

    def _spelling(self, value: Label) -> Label:
        """What 1, 1.0, '1' and 'True' have in common. A text file may vary spaces and Unicode forms too."""
        if not isinstance(value, str):
            return value
        if self._table.is_written and (number := self._table.number(value)) is not None:
            return number if math.isfinite(number) else value.strip()
        if not isinstance(label := canonical_label(value), str):
            return label
        return unicodedata.normalize("NFC", label) if self._table.is_written else value


def unread_numbers(table: Table) -> Callable[[Column, int], NDArray[Any]]:
    """The reader of a column of numbers that the model does not use. A cell without a number gives 0."""

    def read(cells: Column, _top: int) -> NDArray[Any]:
        values = cells if cells.dtype.kind in "biuf" else map_cells(cells, lambda c: table.number(c) or 0)
        return np.nan_to_num(values, posinf=0, neginf=0)

    return read


def _is_gap(cell: object) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _unique(pairs: Iterable[tuple[Label, int]]) -> dict[Label, int | None]:
    """A dictionary in which a key that comes twice has no value."""
    found: dict[Label, int | None] = {}
    for key, value in pairs:
        found[key] = None if key in found else value
    return found
