"""The operators that turn a category into numbers, or into another text."""

from collections.abc import Callable
from typing import Any

import numpy as np

from advaudit.core.aliases import Array
from advaudit.core.preprocessing import Feature
from advaudit.core.steps import Cast, Lookup
from advaudit.readers.onnx.front.call import Call, each, is_equal, number, require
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


def _any_of(indicators: Array) -> NumberCell:
    """The sum of one column's one-hot entries, as the indicator of all their categories."""
    cells = [number(cell) for cell in indicators]
    feature = cells[0].feature
    at = max((at for at, step in enumerate(feature.steps) if isinstance(step, Lookup)), default=None)
    if at is None:
        raise NotPerColumn
    before, after = feature.steps[:at], feature.steps[at + 1 :]
    require(all(isinstance(step, Cast) for step in after))
    tables = []
    for cell in cells:
        if not isinstance(table := cell.feature.steps[at], Lookup):
            raise NotPerColumn
        require(cell.feature == Feature(feature.column, (*before, table, *after)))
        require({*table.values.tolist(), table.default, table.missing} <= {0, 1})  # so the sum is exact
        tables.append(table)
    keys = np.unique(np.concatenate([table.keys for table in tables]))
    values = np.sum([table(keys) for table in tables], 0)
    total = Lookup(keys, values, sum(one.default for one in tables), sum(one.missing for one in tables))
    return NumberCell(Feature(feature.column, (*before, total, *after)), cells[0].dtype)


def _sum_of_indicators(call: Call) -> Array:
    """skl2onnx adds up the infrequent categories in this way."""
    cells, (axis,) = call.cells(), call.setting(1, "axes", ())
    rows = np.moveaxis(cells, axis := call.axis(axis), -1)
    sums = np.array(list(map(_any_of, rows.reshape(-1, rows.shape[-1])))).reshape(rows.shape[:-1])
    return np.expand_dims(sums, axis) if call.get("keepdims", 1) else sums


OPERATORS: dict[str, Callable[[Call], Array]] = {
    "CategoryMapper": _label_encoder,
    "LabelEncoder": _label_encoder,
    "OneHotEncoder": _one_hot,
    "ReduceSum": _sum_of_indicators,
}
