"""Parquet files. A column of lists, such as an embedding, counts as one column for each entry."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from advaudit.errors import InputError
from advaudit.readers.data.arrow import to_column
from advaudit.readers.data.samples import CHUNK_NUMBERS, MAX_DATA_BYTES, listing
from advaudit.readers.data.table import Column, Table
from advaudit.readers.files import inflates, unpacked_limit

COLUMNS_A_PASS = 16  # each column being read holds a few MB of pages
BATCH_ROWS = 2**14


def read_parquet(path: Path) -> Table:
    file = parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False)
    schema, rows = file.schema_arrow, file.metadata.num_rows
    groups = [file.metadata.row_group(at) for at in range(file.metadata.num_row_groups)]
    allowed = unpacked_limit(path, MAX_DATA_BYTES)
    if max(rows * len(schema), sum(group.total_byte_size for group in groups)) > allowed:
        raise inflates(path, allowed)
    if len(set(schema.names)) < len(schema):
        raise InputError(f"{path}: some of the columns {listing(schema.names)} share a name. Rename them.")
    lengths = {field.name: _length(file, field.name) for field in schema if _is_list(field.type)}
    entries = [(name, at) for name in schema.names for at in range(lengths.get(name, 1))]
    if rows * len(entries) > allowed:
        raise inflates(path, allowed)

    def blocks(columns: Sequence[int]) -> Iterator[list[Column]]:
        wanted = [entries[column] for column in columns]
        names = list(dict.fromkeys(name for name, _ in wanted))
        size = min(BATCH_ROWS, CHUNK_NUMBERS // sum(lengths.get(name, 1) for name in names) + 1)
        for batch in file.iter_batches(size, columns=names, use_threads=False):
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


def _length(file: Any, name: str) -> int:
    """Return the length of the first row's list."""
    first = next(file.iter_batches(1, columns=[name], use_threads=False), None)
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
