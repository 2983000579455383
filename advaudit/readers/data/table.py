"""Columns from any source, streamed into one matrix of the narrowest type that holds them exactly."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.errors import InputError
from advaudit.readers.data.notation import Notation, is_number
from advaudit.readers.data.samples import CHUNK_NUMBERS, check_size

Column = NDArray[Any]  # numbers, or objects such as text
CellReader = Callable[[Column, int], NDArray[Any]]  # numbers for a block of cells that starts at this row


@dataclass(frozen=True, eq=False)
class Table:
    """A table whose columns are read on demand. Columns are known by their positions."""

    name: str
    header: tuple[str, ...] | None
    width: int
    capacity: int  # an upper limit on the number of rows
    blocks: Callable[[Sequence[int]], Iterator[list[Column]]]  # yields these columns, some rows at a time
    columns_a_pass: int | None = None  # for formats that store one column after another
    index: frozenset[int] = frozenset()  # the columns that the file declares to be its index
    has_numbers: bool = True
    notation: Notation = field(default_factory=Notation)
    notes: tuple[str, ...] = ()
    is_written: bool = False  # the cells were written as text, so 1, "1" and a gap have no types of their own
    text_blocks: Callable[[Collection[int], Sequence[int]], Iterator[list[Column]]] | None = None

    def keeping_text(self, columns: Collection[int]) -> Table:
        """The same table, with the cells of these columns left as they were written: '007' is not 7."""
        return self if self.text_blocks is None else replace(self, blocks=partial(self.text_blocks, columns))

    def title(self, column: int) -> str:
        """Return what messages call a column."""
        return repr(self.header[column][:60]) if self.header and self.header[column] else str(column)

    def head(self, columns: Sequence[int]) -> list[Column]:
        """Read the first rows of these columns."""
        return [
            column for group in self._column_groups(columns) for column in next(self._nonempty_blocks(group))
        ]

    def whole(self, columns: Sequence[int]) -> list[Column]:
        """Read a few columns in full, as they are stored."""
        blocks = [[_compact_copy(column) for column in block] for block in self._nonempty_blocks(columns)]
        return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]

    def read(
        self,
        features: Sequence[int],
        label: int | None = None,
        readers: Mapping[int, CellReader] | None = None,
        remedy: str = "Correct it.",
    ) -> tuple[NDArray[Any], Column | None]:
        """Read the features as a matrix, and the label column.

        A column without one of the `readers` holds numbers, and `remedy` is the advice if it does not.
        """
        read = {column: partial(self._numbers, column, remedy) for column in features} | dict(readers or {})
        check_size(self.name, self.capacity * len(features) * 4)
        matrix: NDArray[Any] = np.empty((self.capacity, len(features)), np.uint8)  # untouched rows are free
        labels: list[Column] = []
        rows = left = 0
        for group in self._column_groups(features):
            extra = [label] if label is not None and left == 0 else []
            top, right = 0, left + len(group)
            for block in self._nonempty_blocks([*group, *extra]):
                if extra:
                    labels.append(_compact_copy(block.pop()))
                values = np.stack([read[at](cells, top) for cells, at in zip(block, group, strict=True)])
                if (dtype := narrowest(values, matrix.dtype)) != matrix.dtype:
                    narrow, matrix = matrix, np.empty(matrix.shape, dtype)
                    matrix[:rows, :right] = narrow[:rows, :right]
                    del narrow
                matrix[top : top + values.shape[1], left:right] = values.T
                top += values.shape[1]
                rows = max(rows, top)
            left = right
        return matrix[:rows], np.concatenate(labels) if labels else None

    def number(self, cell: object) -> float | None:
        """Return a cell's value: NaN if it is missing, and None for anything else that is not a number."""
        if isinstance(cell, str):
            return self.notation.number(cell)
        if isinstance(cell, int | float | Decimal | np.number | np.bool_):
            with suppress(OverflowError):
                return float(cell)
        return math.nan if cell is None else None

    def _column_groups(self, columns: Sequence[int]) -> list[Sequence[int]]:
        step = self.columns_a_pass or max(len(columns), 1)
        return [columns[at : at + step] for at in range(0, len(columns), step)]

    def _nonempty_blocks(self, columns: Sequence[int]) -> Iterator[list[Column]]:
        empty = True
        for block in self.blocks(columns):
            if len(block[0]):
                empty = False
                yield block
        if empty:
            raise InputError(f"{self.name}: the table has no rows of data. Save one sample a row.")

    def _numbers(self, column: int, remedy: str, cells: Column, top: int) -> NDArray[Any]:
        if cells.dtype.kind in "biuf":
            return cells

        def value(cell: object) -> float:
            if (number := self.number(cell)) is not None:
                return number
            notation = f"Write every number with the decimal mark {self.notation.mark!r} and no digit groups."
            raise InputError(
                f"{self.name}: row {top + _items(cells).index(cell)}, column {self.title(column)}, holds "
                f"{str(cell)[:40]!r}, which cannot be read as a number (rows count from 0). "
                f"{notation if is_number(str(cell)) else remedy}"
            )

        return map_cells(cells, value)


def map_cells(cells: Column, value: Callable[[object], float]) -> NDArray[np.float64]:
    """Return a number for each cell. `value` is called once for each distinct one."""
    if cells.dtype.kind in "biuf":
        distinct, codes = np.unique(cells, return_inverse=True)
        return np.array([value(cell) for cell in distinct.tolist()], np.float64)[codes]
    items = _items(cells)
    known = {
        cell: value(cell.item() if isinstance(cell, np.generic) else cell) for cell in dict.fromkeys(items)
    }
    return np.fromiter(map(known.__getitem__, items), np.float64, len(items))


def _items(cells: Column) -> list[object]:
    items: list[object] = (cells if cells.dtype.kind in "OU" else cells.astype(str)).tolist()
    return items


def from_columns(name: str, header: Sequence[str], columns: Sequence[Column]) -> Table:
    """Make a table over arrays that are in memory already."""
    rows = len(columns[0]) if columns else 0

    def blocks(wanted: Sequence[int]) -> Iterator[list[Column]]:
        step = max(1, CHUNK_NUMBERS // len(wanted))
        return ([columns[at][top : top + step] for at in wanted] for top in range(0, rows, step))

    return Table(name, tuple(header), len(header), rows, blocks)


def _compact_copy(column: Column) -> Column:
    """Copy a column out of the reader's buffer, with one object for all equal strings."""
    if column.dtype.kind != "O":
        return column.copy()
    seen: dict[object, object] = {}
    return np.fromiter((seen.setdefault(cell, cell) for cell in column), object, len(column))


def narrowest(values: NDArray[Any], least: np.dtype[Any]) -> np.dtype[Any]:
    """Return the narrowest exact type. uint8 marks pixels, so it is kept only for uint8 values."""
    if values.dtype == least:
        return least
    with np.errstate(invalid="ignore", over="ignore"):
        for dtype in (np.dtype(np.int16), np.dtype(np.float32)):
            if dtype.itemsize >= least.itemsize and np.array_equal(values.astype(dtype), values, True):
                return dtype
    return np.dtype(np.float64)
