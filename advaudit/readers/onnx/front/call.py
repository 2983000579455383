"""A node with its operands, as the operators on single columns see it.

An array of cells is one row's part of a tensor. Its first axis has length 1 and stands for the batch.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from advaudit.core.aliases import Array
from advaudit.readers.onnx.front.cells import (
    BOOL,
    ColumnUses,
    NotPerColumn,
    NumberCell,
    TracedCell,
)
from advaudit.readers.onnx.graph import Node

MOST_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class Call:
    node: Node
    operands: list[Any]  # arrays of cells, constant arrays, or None where an input is left out
    uses: ColumnUses
    batch: int | None

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.node.attributes.get(attribute, default)

    def cells(self, index: int = 0) -> Array:
        return _required(self.operands[index], has_cells(self.operands[index]))

    def setting(self, index: int, attribute: str = "", default: Any = None) -> Any:
        """A constant input, which older opsets give as an attribute."""
        given = self.operands[index] if index < len(self.operands) else None
        return self.get(attribute, default) if given is None else _required(given, not has_cells(given))

    def axis(self, axis: int, rank: int = 0) -> int:
        """An axis other than the batch's, counted from the front."""
        axis = range(rank or self.cells().ndim)[axis]
        require(axis > 0)
        return axis


def require(condition: object) -> None:
    if not condition:
        raise NotPerColumn


def _required(array: Array, condition: bool) -> Array:
    require(condition)
    return array


def has_cells(operand: Array | None) -> bool:
    return operand is not None and operand.size > 0 and isinstance(operand.flat[0], TracedCell)


def each(function: Callable[..., Any], *operands: Any) -> Array:
    """Apply a function to the entries of arrays that broadcast without mixing the rows of a batch."""
    arrays = [np.asarray(operand) for operand in operands]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    require(shape[0] == 1 and all(array.ndim == len(shape) for array in arrays if has_cells(array)))
    require(math.prod(shape) <= MOST_CELLS)
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays))


def number(cell: Any, kinds: str = "f") -> NumberCell:
    """The cell, if it is a number of one of numpy's kinds."""
    if not isinstance(cell, NumberCell) or cell.dtype.kind not in kinds:
        raise NotPerColumn
    return cell


def constant(value: Any) -> float:
    require(not isinstance(value, TracedCell | str) and math.isfinite(value))
    return float(value)


def is_equal(
    uses: ColumnUses, cell: TracedCell, value: float | str, dtype: np.dtype[Any] = BOOL
) -> NumberCell:
    return replace(uses.look_up(cell, {value: 1}, 0, dtype), tests=(cell, value))
