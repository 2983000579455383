"""Feather files, which are Arrow's own format, and Arrow streams."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import feather

from advaudit.readers.data.arrow import arrow_table
from advaudit.readers.data.samples import MAX_DATA_BYTES
from advaudit.readers.data.table import Table
from advaudit.readers.files import inflates, unpacked_limit


def read_feather(path: Path) -> Table:
    schema, stored = _open(path)
    allowed, size, unpacked = unpacked_limit(path, MAX_DATA_BYTES), 0, []
    for batch in stored:
        batch.validate(full=True)  # Arrow trusts the file's offsets, and would read outside its buffers
        if (size := size + batch.nbytes) > allowed:
            raise inflates(path, allowed)
        unpacked.append(batch)
    table = pa.Table.from_batches(unpacked, schema)
    return arrow_table(
        path, schema, len(table), lambda names, rows: iter(table.select(names).to_batches(rows))
    )


def _open(path: Path) -> tuple[Any, Iterator[Any]]:
    """Return the schema, and the record batches one at a time."""
    source = pa.memory_map(str(path))
    start = source.read_at(4, 0)
    if start == b"FEA1":  # the first version, which has no compression
        table = feather.read_table(source)
        table.validate()
        return table.schema, iter(table.to_batches())
    if start == b"ARRO":
        file = pa.ipc.open_file(source)
        return file.schema, map(file.get_batch, range(file.num_record_batches))
    stream = pa.ipc.open_stream(source)
    return stream.schema, iter(stream)
