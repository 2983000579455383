"""Convert Arrow columns to NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from advaudit.readers.data.table import Column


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
