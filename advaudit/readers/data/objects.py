"""Object arrays, which NumPy stores as pickles: string labels from pandas, above all. No code is run."""

from __future__ import annotations

from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from advaudit.errors import InputError
from advaudit.readers.sklearn.arrays import as_array
from advaudit.readers.sklearn.inert import EstimatorError
from advaudit.readers.sklearn.unpickle import read_tree

_REMEDY = "Save it with a plain dtype, such as y.astype(str) or x.astype(float)."


def read_objects(stream: IO[bytes], name: str) -> NDArray[Any]:
    """Read an object array whose items are all numbers, strings or None."""
    try:
        tree, code = read_tree(stream.read())
    except EstimatorError as error:
        raise InputError(f"{name}: this object array is too large. {_REMEDY}") from error
    if code or (array := as_array(tree)) is None:
        raise _not_plain(name)
    return np.fromiter((_item(item, name) for item in array.flat), object, array.size).reshape(array.shape)


def _item(item: object, name: str) -> object:
    if item is None or isinstance(item, str | bytes | int | float):
        return item
    scalar = as_array(item)
    if scalar is None or scalar.ndim or scalar.dtype.kind not in "biufSU":
        raise _not_plain(name)
    return scalar.item()


def _not_plain(name: str) -> InputError:
    return InputError(f"{name}: holds Python objects other than numbers and strings. {_REMEDY}")
