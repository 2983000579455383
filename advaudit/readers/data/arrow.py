"""Convert Arrow columns to NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from advaudit.readers.data.table import Column


def to_column(array: Any) -> Column:
    """Return numbers without a copy, and anything else as objects. `to_numpy` would import pandas."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if pa.types.is_boolean(array.type):
        array = array.cast(pa.int8())
    if (pa.types.is_floating(array.type) or pa.types.is_integer(array.type)) and not array.null_count:
        return np.from_dlpack(array)
    return np.fromiter(array.to_pylist(), object, len(array))
