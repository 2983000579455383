"""Parquet files."""

from __future__ import annotations

from pathlib import Path

from pyarrow import parquet

from advaudit.readers.data.arrow import arrow_table
from advaudit.readers.data.samples import MAX_DATA_BYTES
from advaudit.readers.data.table import Table
from advaudit.readers.files import inflates, unpacked_limit


def read_parquet(path: Path) -> Table:
    file = parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False)
    schema, rows = file.schema_arrow, file.metadata.num_rows
    groups = [file.metadata.row_group(at) for at in range(file.metadata.num_row_groups)]
    allowed = unpacked_limit(path, MAX_DATA_BYTES)
    if max(rows * len(schema), sum(group.total_byte_size for group in groups)) > allowed:
        raise inflates(path, allowed)
    return arrow_table(
        path, schema, rows, lambda names, size: file.iter_batches(size, columns=names, use_threads=False)
    )
