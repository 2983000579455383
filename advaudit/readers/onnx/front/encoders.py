"""The operators that turn a category into numbers, or into another text."""

from collections.abc import Callable
from typing import Any

import numpy as np

from advaudit.core.aliases import Array
from advaudit.readers.onnx.front.call import Call, each, is_equal, require
from advaudit.readers.onnx.front.cells import (
    DOUBLE,
    FLOAT,
    INTEGER,
    NotPerColumn,
    NumberCell,
    TextCell,
    TracedCell,
    Truncate,
)
from advaudit.readers.onnx.graph import Node


def _label_encoder(call: Call) -> Array:
    table, default, dtype = encoder_table(call.node, isinstance(call.cells().flat[0], TextCell))

    def apply(cell: TracedCell) -> TracedCell:
        if dtype.kind == "O":
            if not isinstance(cell, TextCell):
                raise NotPerColumn
            texts = {text: table.get(cell.of(text), default) for text in (*table, *cell.replaced)}
            return TextCell(
                cell.column, texts, default if cell.default is None else table.get(cell.default, default)
            )
        call.uses.encodes(cell)
        if list(table.values()) == [1] and default == 0:
            return is_equal(call.uses, cell, next(iter(table)), dtype)
        return call.uses.look_up(cell, table, default, dtype)

    require(dtype.kind == "O" or dtype in (FLOAT, DOUBLE, INTEGER))
    return each(apply, call.cells())


def encoder_table(node: Node, from_text: bool) -> tuple[dict[Any, Any], Any, np.dtype[Any]]:
    """The table of a LabelEncoder or a CategoryMapper, its default, and the type of its values."""
    given = node.attributes
    texts = given.get("cats_strings", given.get("classes_strings"))
    if texts is not None:
        pair = [np.array(texts, object), np.array(given.get("cats_int64s", range(len(texts))), np.int64)]
        keys, values = pair if from_text else pair[::-1]
    else:
        keys, values = (_listed(node, prefix) for prefix in ("keys", "values"))
    fallbacks = {"O": ("default_string", "_Unused"), "i": ("default_int64", -1), "f": ("default_float", -0.0)}
    default = given.get(*fallbacks[values.dtype.kind])
    default = given["default_tensor"].item() if "default_tensor" in given else default
    table = dict(zip(keys.tolist(), values.tolist(), strict=True))
    require(len(table) == len(keys))
    return table, default, values.dtype


def _listed(node: Node, prefix: str) -> Array:
    types = {"strings": object, "int64s": np.int64, "floats": np.float32, "tensor": None}
    kind = next((kind for kind in types if f"{prefix}_{kind}" in node.attributes), "tensor")
    return np.asarray(node.attributes[f"{prefix}_{kind}"], types[kind]).ravel()


def _one_hot(call: Call) -> Array:
    categories, cells = call.get("cats_strings") or call.get("cats_int64s"), call.cells()
    require(len(set(categories)) == len(categories))

    def prepare(cell: TracedCell) -> TracedCell:
        if isinstance(cell, NumberCell) and cell.dtype.kind == "f":
            call.uses.needs_value(cell)
            cell = cell.then(Truncate())
        call.uses.encodes(cell, None if call.get("zeros", 1) else categories)
        return cell

    def indicator(cell: TracedCell, category: Any) -> NumberCell:
        return call.uses.look_up(cell, {category: 1}, 0, FLOAT)

    return each(indicator, each(prepare, cells)[..., None], np.array(categories, object))


OPERATORS: dict[str, Callable[[Call], Array]] = {
    "CategoryMapper": _label_encoder,
    "LabelEncoder": _label_encoder,
    "OneHotEncoder": _one_hot,
}
