"""Arrow's columns as NumPy arrays, and its tables. A column of lists counts as one column for each entry."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from advaudit.errors import InputError
from advaudit.readers.data.samples import CHUNK_NUMBERS, MAX_DATA_BYTES, listing
from advaudit.readers.data.table import Column, Table
from advaudit.readers.files import inflates, unpacked_limit

COLUMNS_A_PASS = 16  # each column being read holds a few MB of pages
BATCH_ROWS = 2**14
Batches = Callable[
    [list[str], int], Iterator[Any]
]  # record batches of these columns, of at most so many rows


def to_column(array: Any) -> Column:
    """Return numbers with NaN for a gap, and anything else as objects. `to_numpy` would import pandas."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if pa.types.is_boolean(array.type):
        array = array.cast(pa.int8())
    if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
        return _filled(array, np.nan)
    if pa.types.is_string(array.type) or pa.types.is_large_string(array.type):
        array = array.dictionary_encode()
    if pa.types.is_dictionary(array.type):
        values = np.fromiter([*array.dictionary.to_pylist(), None], object)
        return values[_filled(array.indices.cast(pa.int64()), -1)]
    return np.fromiter(array.to_pylist(), object, len(array))


def _filled(numbers: Any, gap: float) -> Column:
    """Return the numbers with `gap` for each null. Without nulls, nothing is copied."""
    if not numbers.null_count:
        return np.from_dlpack(numbers)
    values = pa.Array.from_buffers(
        numbers.type, len(numbers), [None, numbers.buffers()[1]], 0, numbers.offset
    )
    return np.where(to_column(numbers.is_null()), gap, np.from_dlpack(values))


def arrow_table(path: Path, schema: Any, rows: int, batches: Batches) -> Table:
    if len(set(schema.names)) < len(schema):
        raise InputError(f"{path}: some of the columns {listing(schema.names)} share a name. Rename them.")
    lengths = {field.name: _length(batches, field.name) for field in schema if _is_list(field.type)}
    entries = [(name, at) for name in schema.names for at in range(lengths.get(name, 1))]
    if rows * len(entries) > (allowed := unpacked_limit(path, MAX_DATA_BYTES)):
        raise inflates(path, allowed)

    def blocks(columns: Sequence[int]) -> Iterator[list[Column]]:
        wanted = [entries[column] for column in columns]
        names = list(dict.fromkeys(name for name, _ in wanted))
        size = min(BATCH_ROWS, CHUNK_NUMBERS // sum(lengths.get(name, 1) for name in names) + 1)
        for batch in batches(names, size):
            parts = {
                name: _entries(batch[name], lengths.get(name), f"{path}: column {name!r}") for name in names
            }
            yield [parts[name][:, at] for name, at in wanted]

    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return Table(
        str(path),
        tuple(f"{name}[{at}]" if name in lengths else name for name, at in entries),
        len(entries),
        rows,
        blocks,
        None if lengths else COLUMNS_A_PASS,
        frozenset(column for column, (name, _) in enumerate(entries) if name in index),
    )


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _length(batches: Batches, name: str) -> int:
    """Return the length of the first row's list."""
    first = next(batches([name], 1), None)
    return max(1, len(first[name].flatten()) if first else 0)


def _entries(array: Any, length: int | None, name: str) -> Column:
    """Convert a column of values, or of lists of this `length`, to a matrix with a row for each."""
    if length is not None:
        if np.any(to_column(array.value_lengths()) != length):
            raise InputError(f"{name} holds lists of different lengths. Give every row {length} values.")
        array = array.flatten()
    if pa.types.is_nested(array.type):
        raise InputError(f"{name} holds nested values. Flatten them, or leave the column out with --drop.")
    return to_column(array).reshape(-1, length or 1)
