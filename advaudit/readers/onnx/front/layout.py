"""The operators that choose, join and reshape columns."""

import math
from collections.abc import Callable

import numpy as np

from advaudit.core.aliases import Array
from advaudit.readers.onnx.errors import checked_size
from advaudit.readers.onnx.front.call import Call, require


def _concat(call: Call) -> Array:
    parts = [call.cells(index) for index, part in enumerate(call.operands) if np.size(part)]
    checked_size([sum(part.size for part in parts)])
    return np.concatenate(parts, call.axis(call.get("axis"), parts[0].ndim))


def _reshape(call: Call) -> Array:
    cells, (first, *rest) = call.cells(), call.setting(1).tolist()
    require(first in (-1, 0, call.batch) and not call.get("allowzero") and not (first == -1 and -1 in rest))
    shape = [length or cells.shape[axis] for axis, length in enumerate(rest, 1)]
    require(-1 in shape or math.prod(shape) == cells.size)
    return cells.reshape(1, *shape)


def _flatten(call: Call) -> Array:
    require(call.axis(call.get("axis", 1)) == 1)
    return call.cells().reshape(1, -1)


def _squeeze(call: Call) -> Array:
    return call.cells().squeeze(tuple(call.axis(axis) for axis in call.setting(1, "axes", [0])))


def _unsqueeze(call: Call) -> Array:
    axes = call.setting(1, "axes")
    return np.expand_dims(call.cells(), [call.axis(axis, call.cells().ndim + len(axes)) for axis in axes])


def _slice(call: Call) -> Array:
    starts, ends = call.setting(1, "starts"), call.setting(2, "ends")
    axes, steps = call.setting(3, "axes", range(len(starts))), call.setting(4, "steps", [1] * len(starts))
    index = [slice(None)] * call.cells().ndim
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        require(step > 0)
        index[call.axis(axis)] = slice(int(start), int(end), int(step))
    return call.cells()[tuple(index)]


def _split(call: Call) -> list[Array]:
    cells, axis, count = call.cells(), call.axis(call.get("axis", 0)), len(call.node.outputs)
    lengths = call.setting(1, "split", [math.ceil(cells.shape[axis] / count)] * count)
    require(len(lengths) == count and min(lengths) >= 0)
    return np.split(cells, np.cumsum(lengths)[:-1], axis)


OPERATORS: dict[str, Callable[[Call], Array | list[Array]]] = {
    "ArrayFeatureExtractor": lambda call: call.cells().take(call.setting(1).ravel(), call.axis(-1)),
    "Concat": _concat,
    "Flatten": _flatten,
    "Gather": lambda call: call.cells().take(call.setting(1), call.axis(call.get("axis", 0))),
    "Identity": lambda call: call.cells(),
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
}
