"""The structured arrays in which scikit-learn keeps the nodes of a tree."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.readers.sklearn import arrays
from advaudit.readers.sklearn.inert import Record
from advaudit.readers.sklearn.view import EstimatorView


def node_fields(view: EstimatorView, key: str) -> dict[str, NDArray[Any]]:
    """The array's columns by name. From a pickle it comes as plain bytes, with its fields described apart."""
    table = view.array(key)
    if table.ndim != 1 or table.dtype.kind != "V" or table.dtype.hasobject:
        raise view.damaged(key)
    if table.dtype.names is None:
        match view.node(key):
            case Record(arrays.FROM_BUFFER, (_, dtype, *_)) | Record(
                arrays.RECONSTRUCT, _, (_, _, dtype, *_)
            ):
                table = table.view(_structured(view, key, dtype, table.itemsize))
    return {name: table[name] for name in table.dtype.names or ()}


def _structured(view: EstimatorView, key: str, pickled: object, size: int) -> np.dtype[Any]:
    """numpy checks that every field lies inside the record."""
    match pickled:
        case Record(state=(_, _, _, _, dict(fields), *_)) if len(fields) < 100:
            # From 1.10 on, one field is itself an array: a set of categories, which is not read.
            fields = {name: field for name, field in fields.items() if name != "left_cat_bitset"}
            formats = [arrays.as_dtype(field[0]) for field in fields.values()]
            if all(one.kind in "biuf" for one in formats):
                offsets = [field[1] for field in fields.values()]
                return np.dtype(
                    {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size}
                )
    raise view.damaged(key)
