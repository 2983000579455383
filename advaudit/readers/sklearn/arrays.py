"""Arrays from their pickled form, without numpy's own reconstructors.

Those trust the file's dtype flags and sizes, which lets a file pass off bytes as object pointers. Here a
dtype is rebuilt from its type code and byte order alone, and an array is a view of bytes that are present.
"""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.readers.sklearn.inert import Name, Record

FROM_BUFFER = "numpy.core.numeric._frombuffer"
RECONSTRUCT = "numpy.core.multiarray._reconstruct"
SCALAR = "numpy.core.multiarray.scalar"
STRING_DTYPE = "numpy.core._internal._convert_to_stringdtype_kwargs"
_HAS_OBJECTS = 1  # among a dtype's flags


def as_dtype(node: object) -> np.dtype[Any]:
    """Structured types come out as opaque bytes of the right size, or as objects if they hold any."""
    match node:
        case Record(name=name) if name == STRING_DTYPE:
            return np.dtype(object)
        case Record(
            "numpy.dtype", (str(code), *_), (_, "<" | ">" | "|" | "=" as order, _, _, _, _, _, int(flags), *_)
        ) if re.fullmatch(r"[biufcmMSUVO][0-9]{1,8}", code):
            has_objects = code[0] == "O" or (code[0] == "V" and flags & _HAS_OBJECTS)
            return np.dtype(object if has_objects else order + code)
    raise ValueError("an array has no valid type")


def as_shape(node: object) -> tuple[int, ...]:
    if isinstance(node, tuple) and len(node) <= 32 and all(type(n) is int and 0 <= n < 2**63 for n in node):
        return node
    raise ValueError("an array has no valid shape")


def as_array(node: object) -> NDArray[Any] | None:
    """The dense array or numpy scalar that the node stands for, if it is one."""
    match node:
        case np.ndarray() | np.generic():
            return np.asarray(node)
        case Record(name, (data, dtype, shape, "C" | "F" as order)) if name == FROM_BUFFER:
            return _assemble(data, dtype, shape, order == "F")
        case Record(name, (data, dtype, shape, "K", axes)) if name == FROM_BUFFER:
            return _assemble(data, dtype, shape, False).transpose(as_shape(axes))
        case Record(
            name,
            (Name("numpy.ndarray" | "numpy.matrix" | "numpy.memmap"), *_),
            (1, shape, dtype, int(fortran), data),
        ) if name == RECONSTRUCT:
            return _assemble(data, dtype, shape, bool(fortran))
        case Record(name, (dtype, data)) if name == SCALAR:
            return _assemble(data, dtype, (), False)
    return None


def _assemble(data: object, dtype_node: object, shape_node: object, fortran: bool) -> NDArray[Any]:
    dtype, shape = as_dtype(dtype_node), as_shape(shape_node)
    if dtype.hasobject and isinstance(data, list):
        flat, fortran = np.fromiter(data, object, len(data)), False  # objects are listed in C order
    else:
        flat = np.frombuffer(_bytes(data), dtype)
    if len(flat) != math.prod(shape):
        raise ValueError(f"an array declares the shape {shape} and holds {len(flat)} values")
    return flat.reshape(shape, order="F" if fortran else "C")


def _bytes(node: object) -> bytes | bytearray:
    match node:
        case bytes() | bytearray():
            return node
        case Record("_codecs.encode", (str(text), "latin1")):  # protocols 0 to 2 have no bytes
            return text.encode("latin1")
        case Record("builtins.bytes", ()):
            return b""
    raise ValueError("an array has no contents")


def densify(
    shape: tuple[int, ...], data: NDArray[Any], columns: NDArray[Any], starts: NDArray[Any]
) -> NDArray[Any]:
    """A matrix from compressed sparse rows. As in scipy, entries at the same place add up."""
    height, width = shape
    counts: NDArray[Any] = np.diff(starts.astype(np.int64))
    if len(counts) != height or starts[0] != 0 or (counts < 0).any() or not 0 <= starts[-1] <= len(data):
        raise ValueError("a sparse matrix has no valid rows")
    data, columns = data[: starts[-1]], columns[: starts[-1]]
    if ((columns < 0) | (columns >= width)).any():
        raise ValueError("a sparse matrix has entries outside its shape")
    dense = np.zeros(shape)
    np.add.at(dense, (np.repeat(np.arange(height), counts), columns), data)
    return dense
