"""Arrays, tensors, DataFrames, sparse matrices and lists. Only their own methods are used to convert them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.errors import InputError
from advaudit.readers.data.samples import check_size
from advaudit.readers.data.table import Table, from_columns


def from_memory(value: Any, name: str) -> NDArray[Any] | Table:
    """Return a table if the columns have names, or else an array, in the caller's memory if possible."""
    if hasattr(value, "column_names"):  # Arrow
        return from_columns(name, value.column_names, [as_array(column, name) for column in value.columns])
    if hasattr(value, "columns"):  # pandas, Polars
        columns = (
            [value.iloc[:, at] for at in range(value.shape[1])] if hasattr(value, "iloc") else list(value)
        )
        return from_columns(
            name, list(map(str, value.columns)), [as_array(column, name) for column in columns]
        )
    array = as_array(value, name)
    if array.dtype.names and array.ndim == 1 and all(array[key].ndim == 1 for key in array.dtype.names):
        return from_columns(name, array.dtype.names, [array[key] for key in array.dtype.names])
    return array


def as_array(value: Any, name: str) -> NDArray[Any]:
    if hasattr(value, "toarray"):  # SciPy
        check_size(name, math.prod(value.shape) * value.dtype.itemsize)
        return np.asarray(value.toarray())
    if hasattr(value, "detach"):  # torch
        tensor = value.detach().cpu().to_dense()
        return np.asarray((tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy())
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        value = [as_array(item, name) for item in value]
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        return np.where(value.mask, math.nan if value.dtype.kind in "biuf" else np.array(None), value.data)
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: is not an array ({error}). Give every sample the same shape.") from error
    if array.dtype.kind == "O" and hasattr(value, "isna"):
        return np.where(value.isna(), np.array(None), array)
    return array
