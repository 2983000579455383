"""The operators that compute with single columns, in onnxruntime's arithmetic."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from onnx import helper

from advaudit.core.aliases import Array
from advaudit.core.curves import CurvedStep
from advaudit.core.steps import Arithmetic, Bins, Clip, Impute, Step
from advaudit.readers.onnx.front.call import Call, constant, each, has_cells, is_equal, number, require
from advaudit.readers.onnx.front.cells import (
    BOOL,
    DOUBLE,
    FLOAT,
    INTEGER,
    NumberCell,
    TextCell,
    TracedCell,
    Truncate,
)

_ARITHMETIC: dict[str, Literal["add", "subtract", "multiply", "divide"]] = {
    "Add": "add",
    "Div": "divide",
    "Mul": "multiply",
    "Sub": "subtract",
}
_CURVES = {"Abs": "absolute", "Exp": "exp", "Log": "log", "Sqrt": "sqrt"}
_MIRRORED = {"Greater": "Less", "GreaterOrEqual": "LessOrEqual"}
_MIRRORED |= {second: first for first, second in _MIRRORED.items()}
_NEGATE = Arithmetic("multiply", -1.0, narrows=True)
_NOT = (_NEGATE, Arithmetic("add", 1.0, narrows=True))


def _map(call: Call, *steps: Step) -> Array:
    return each(lambda cell: number(cell).then(*steps), call.cells())


def _arithmetic(call: Call) -> Array:
    operation = _ARITHMETIC[call.node.op]

    def apply(left: Any, right: Any) -> NumberCell:
        if isinstance(left, TracedCell):
            require(operation != "divide" or right != 0)
            return number(left).then(Arithmetic(operation, constant(right), narrows=True))
        require(operation != "divide")
        if operation == "subtract":
            return number(right).then(_NEGATE, Arithmetic("add", constant(left), narrows=True))
        return apply(right, left)

    return each(apply, *call.operands)


def _scaler(call: Call) -> Array:
    def apply(cell: TracedCell, offset: float, scale: float) -> NumberCell:
        given = number(cell, "fi")
        steps = (
            Arithmetic("subtract", constant(offset), True),
            Arithmetic("multiply", constant(scale), True),
        )
        return given.held_as(DOUBLE if given.dtype == DOUBLE else FLOAT).then(*steps).held_as(FLOAT)

    require(call.cells().ndim == 2)
    return each(apply, call.cells(), call.get("offset"), call.get("scale"))


def _imputer(call: Call) -> Array:
    values = call.get("imputed_value_floats") or call.get("imputed_value_int64s")
    kind = "float" if call.get("imputed_value_floats") else "int64"
    missing, cells = float(call.get(f"replaced_value_{kind}", 0)), call.cells()
    require(cells.ndim == 2 and len(values) in (1, cells.shape[1]))
    return each(lambda cell, value: number(cell, "fi").then(Impute(constant(value), missing)), cells, values)


def _clip(call: Call) -> Array:
    low, high = (np.asarray(call.setting(at, name, end)).item() for at, name, end in _CLIP_ENDS)
    require(low <= high)
    return _map(call, Clip(low, high))


_CLIP_ENDS = ((1, "min", -math.inf), (2, "max", math.inf))


def _cast(call: Call) -> Array:
    dtype = helper.tensor_dtype_to_np_dtype(call.get("to"))

    def apply(cell: TracedCell) -> TracedCell:
        if isinstance(cell, TextCell):
            require(dtype.kind == "O")
            return cell
        if dtype in (FLOAT, DOUBLE):
            return cell.held_as(dtype)
        if cell.dtype == BOOL and dtype.kind in "biu":
            return replace(cell, dtype=dtype)
        if dtype == BOOL:
            return replace(cell, dtype=BOOL) if cell.tests else call.uses.look_up(cell, {0.0: 0}, 1, BOOL)
        require(dtype == INTEGER)
        if cell.dtype.kind != "f":
            return replace(cell, dtype=dtype)
        call.uses.needs_value(cell)
        return cell.then(Truncate(), dtype=dtype)

    return each(apply, call.cells())


def _compared(cell: TracedCell, op: str, value: Any) -> NumberCell:
    """A comparison with NaN is false."""
    bins = Bins(np.array([constant(value)]), "left" if op in ("Greater", "LessOrEqual") else "right")
    return number(cell, "fi").then(bins, *(_NOT if op.startswith("Less") else ()), Impute(0.0), dtype=BOOL)


def _comparison(call: Call) -> Array:
    op, (left, right) = call.node.op, call.operands
    if not has_cells(left):
        op, left, right = _MIRRORED[op], right, left
    return each(lambda cell, value: _compared(cell, op, value), left, right)


def _binarizer(call: Call) -> Array:
    def apply(cell: TracedCell) -> NumberCell:
        call.uses.needs_value(number(cell))
        return _compared(cell, "Greater", call.get("threshold", 0.0)).held_as(number(cell).dtype)

    return each(apply, call.cells())


def _equal(call: Call) -> Array:
    def apply(cell: TracedCell, value: Any) -> NumberCell:
        return is_equal(call.uses, cell, value if isinstance(value, str) else constant(value))

    return each(apply, *(call.operands if has_cells(call.operands[0]) else call.operands[::-1]))


def _not(call: Call) -> Array:
    return each(lambda cell: replace(number(cell, "b").then(*_NOT), negates=cell), call.cells())


def _where(call: Call) -> Array:
    def apply(condition: Any, chosen: Any, otherwise: Any) -> TracedCell:
        if not isinstance(condition, TracedCell):
            picked: TracedCell = chosen if condition else otherwise
            require(isinstance(picked, TracedCell))
            return picked
        if isinstance(chosen, TracedCell) and chosen == otherwise:
            return chosen
        test = number(condition, "b")
        if not isinstance(otherwise, TracedCell) and not isinstance(chosen, TracedCell):
            dtype = call.operands[1].dtype
            require(dtype in (FLOAT, DOUBLE, INTEGER))
            return call.uses.look_up(test, {1.0: constant(chosen)}, constant(otherwise), dtype)
        if test.negates:
            test, chosen, otherwise = test.negates, otherwise, chosen
        tested, value = test.tests or (None, math.nan)
        require(tested is not None and tested == otherwise)
        if isinstance(tested, TextCell):
            require(isinstance(chosen, str) and tested.default is None)
            kept = {text: chosen if now == value else now for text, now in tested.replaced.items()}
            return TextCell(tested.column, {str(value): chosen} | kept)
        return number(tested, "fi").then(Impute(constant(chosen), float(value)))

    return each(apply, *call.operands)


OPERATORS: dict[str, Callable[[Call], Array]] = {
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
    **dict.fromkeys(_CURVES, lambda call: _map(call, CurvedStep(_CURVES[call.node.op]))),
    **dict.fromkeys(_MIRRORED, _comparison),
    "Binarizer": _binarizer,
    "Cast": _cast,
    "Clip": _clip,
    "Equal": _equal,
    "Imputer": _imputer,
    "IsNaN": lambda call: each(lambda cell: is_equal(call.uses, number(cell), math.nan), call.cells()),
    "Neg": lambda call: _map(call, _NEGATE),
    "Not": _not,
    "Scaler": _scaler,
    "Where": _where,
}
