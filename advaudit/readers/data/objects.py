"""Object arrays, which NumPy stores as pickles: string labels from pandas, above all.

No name in the pickle is imported or called. Each stands for an inert record of its arguments.
"""

from __future__ import annotations

import pickle
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from advaudit.errors import InputError

_REMEDY = "Save it with a plain dtype, such as y.astype(str) or x.astype(float)."
_NAMES = {("numpy", "ndarray"), ("numpy", "dtype")} | {
    (f"numpy.{core}.multiarray", name) for core in ("core", "_core") for name in ("_reconstruct", "scalar")
}


class _Record:
    """An array, a dtype or a scalar: the arguments that would have built it, and its state."""

    __slots__ = ("arguments", "state")

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle._Unpickler):  # the C one sizes its memo by whatever index the file names
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _NAMES:
            raise TypeError(f"holds objects of type {module}.{name}")
        return lambda *arguments: _Record(*arguments)


def read_objects(stream: IO[bytes], name: str) -> NDArray[Any]:
    """An object array whose items are all numbers, strings or None."""
    try:
        _, shape, _, _, items = _Unpickler(stream).load().state
        array = np.empty(len(items), object)
        array[:] = [_item(item) for item in items]
    except TypeError as error:
        raise InputError(f"{name}: this object array {error}, which are not loaded. {_REMEDY}") from error
    return array.reshape(shape)  # pickled in C order, whatever the order in memory was


def _item(item: Any) -> Any:
    if item is None or isinstance(item, str | bytes | int | float):
        return item
    if isinstance(item, _Record) and item.state is None:
        kind, raw = item.arguments
        dtype = np.dtype(str(kind.arguments[0])).newbyteorder(kind.state[1])
        if dtype.kind in "biufSU":
            return np.frombuffer(raw, dtype).item()
    raise TypeError("holds nested objects")
