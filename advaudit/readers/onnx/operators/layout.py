"""Operators that only rename, reorder, copy or drop entries."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import onnx
import torch

from advaudit.readers.onnx.graph import Array, Shape
from advaudit.readers.onnx.refusal import checked_size
from advaudit.readers.onnx.step import ANY_BATCH, BatchOfOne, BatchSized, Operand, Operator, Step, Traced

FLOATS: dict[int, np.dtype[Any]] = {
    onnx.TensorProto.FLOAT16: np.dtype(np.float16),
    onnx.TensorProto.FLOAT: np.dtype(np.float32),
    onnx.TensorProto.DOUBLE: np.dtype(np.float64),
}


def _cast(step: Step) -> Traced:
    step.value(step.traced())
    if step.get("to") not in FLOATS:
        step.refuse("rounds to a type other than float16, float32 or float64")
    return step.cast(step.traced(), FLOATS[step.get("to")])


def _cast_like(step: Step) -> Operand:
    like = step.operands[1]
    if isinstance(like, np.ndarray):
        step.refuse("changes the sample's type to that of a constant")
    if isinstance(like, Traced) and step.is_traced(0):
        return step.cast(step.traced(), step.trace.precision)  # no finer than the other tensor's type
    return step.operands[0]


def _imputer(step: Step) -> Traced:
    """Audited data has no NaN, so there is nothing to fill in."""
    if not math.isnan(step.get("replaced_value_float", 0.0)):
        step.refuse("replaces a value other than NaN, so the model jumps there")
    return step.traced()


def _whole_shape(step: Step) -> list[int]:
    """The shape of the first operand for a whole batch."""
    shape = step.traced().shape
    return [step.trace.batch * shape[0], *shape[1:]] if shape else []


def _shape(step: Step) -> Operand:
    lengths = np.array(_whole_shape(step)[step.get("start") : step.get("end")], dtype=np.int64)
    return sized(lengths) if step.trace.batch == ANY_BATCH else lengths


def sized(lengths: Array) -> BatchSized | Array:
    return BatchSized(lengths) if ((lengths != 0) & (lengths % ANY_BATCH == 0)).any() else lengths


def _reshaped(step: Step, whole: list[int]) -> Traced:
    """Samples stay apart exactly if the new axis 0 is a multiple of the batch size."""
    tensor, batch = step.traced(), step.trace.batch
    if not whole or whole[0] % batch:
        step.across_samples()
    shape: Shape = (whole[0] // batch, *whole[1:]) if whole else ()
    if checked_size(shape) != math.prod(tensor.shape):
        raise ValueError(f"a sample of shape {list(tensor.shape)} cannot become {list(shape)}")
    return replace(tensor, shape=shape, unpadded=None)


def _reshape(step: Step) -> Traced:
    old, target = _whole_shape(step), step.operands[1]
    new = target.array.tolist() if isinstance(target, BatchSized) else step.setting("shape", 1)
    if step.trace.batch == ANY_BATCH and new[:1] == [1] and not isinstance(target, BatchSized):
        raise BatchOfOne
    new = [old[axis] if length == 0 else length for axis, length in enumerate(new)]
    if -1 in new:
        new[new.index(-1)] = math.prod(old) // -math.prod(new)
    return _reshaped(step, new)


def _flatten(step: Step) -> Traced:
    old, axis = _whole_shape(step), step.get("axis", 1)
    return _reshaped(step, [math.prod(old[:axis]), math.prod(old[axis:])])


def _squeeze(step: Step) -> Traced:
    old = _whole_shape(step)
    axes = step.setting("axes", 1) or [axis for axis, length in enumerate(old) if length == 1]
    dropped = {range(len(old))[axis] for axis in np.ravel(axes)}
    if step.trace.batch == ANY_BATCH and 0 in dropped:
        raise BatchOfOne
    return _reshaped(step, [length for axis, length in enumerate(old) if axis not in dropped])


def _unsqueeze(step: Step) -> Traced:
    new, axes = _whole_shape(step), np.ravel(step.setting("axes", 1))
    for axis in sorted(range(len(new) + len(axes))[axis] for axis in axes):
        new.insert(axis, 1)
    return _reshaped(step, new)


def _transpose(step: Step) -> Traced:
    tensor = step.traced()
    order = step.get("perm") or list(reversed(range(len(tensor.shape))))
    if order[0] != 0:
        step.across_samples()
    return step.select(tensor, tensor.positions().transpose(order))


def _slice(step: Step) -> Traced:
    tensor = step.traced()
    starts, ends = step.setting("starts", 1), step.setting("ends", 2)
    axes, strides = step.setting("axes", 3, range(len(starts))), step.setting("steps", 4, [1] * len(starts))
    parts = [slice(None)] * len(tensor.shape)
    for start, end, axis, stride in zip(starts, ends, axes, strides, strict=True):
        if not (start == 0 and end >= 2**31 - 1 and stride == 1):
            parts[step.axis(axis, tensor)] = slice(start, end, stride)
    return step.select(tensor, tensor.positions()[tuple(parts)])


def _take(step: Step, indices: Array, axis: int) -> Traced:
    tensor = step.traced()
    axis = step.axis(axis, tensor)
    checked_size((*tensor.shape[:axis], indices.size, *tensor.shape[axis + 1 :]))
    return step.select(tensor, np.asarray(tensor.positions().take(indices, axis)))


def _split(step: Step) -> list[Operand]:
    tensor, count = step.traced(), len(step.node.outputs)
    axis = step.axis(step.get("axis", 0), tensor)
    lengths = step.setting("split", 1) or [math.ceil(tensor.shape[axis] / count)] * count
    return [step.select(tensor, part) for part in np.split(tensor.positions(), np.cumsum(lengths)[:-1], axis)]


def _expand(step: Step) -> Traced:
    tensor = step.traced()
    target = step.setting("shape", 1)
    if len(target) > len(tensor.shape) or (len(target) == len(tensor.shape) and target[0] != 1):
        step.across_samples()
    shape = np.broadcast_shapes(tensor.shape, target)
    checked_size(shape)
    return step.select(tensor, np.broadcast_to(tensor.positions(), shape))


def _tile(step: Step) -> Traced:
    tensor, repeats = step.traced(), step.setting("repeats", 1)
    if repeats[0] != 1:
        step.across_samples()
    checked_size(length * count for length, count in zip(tensor.shape, repeats, strict=True))
    return step.select(tensor, np.tile(tensor.positions(), repeats))


def _concat(step: Step) -> Traced:
    parts = [step.traced(index) for index in range(len(step.operands))]
    axis = step.axis(step.get("axis"), parts[0])
    checked_size([sum(math.prod(part.shape) for part in parts)])
    positions = np.concatenate([part.positions() for part in parts], axis)
    owner = np.concatenate([np.full(part.shape, number) for number, part in enumerate(parts)], axis)
    placed = (
        step.select(part, np.where(owner == number, positions, -1)) for number, part in enumerate(parts)
    )
    whole = reduce(step.builder.join, map(step.value, placed))
    return Traced(positions.shape, whole)


def _pad(step: Step) -> Traced:
    tensor, mode = step.traced(), step.get("mode", "constant")
    rank = len(tensor.shape)
    pads = np.zeros((2, rank), dtype=np.int64)
    pads[:, step.setting("axes", 3, list(range(rank)))] = np.reshape(step.setting("pads", 1), (2, -1))
    if pads[:, 0].any():
        step.across_samples()
    added, cut = pads.clip(min=0), (-pads).clip(min=0)
    checked_size(added.sum(0) + tensor.shape)
    kept = tensor.positions()[tuple(map(slice, cut[0], tensor.shape - cut[1]))]
    if mode != "constant":
        return step.select(tensor, np.pad(kept, added.T, mode))
    positions = np.pad(kept, added.T, constant_values=-1)
    padded = step.select(tensor, positions)
    if fill := np.ravel(step.setting("value", 2, 0))[0]:
        border = step.finite(torch.from_numpy(np.where(positions.ravel() < 0, float(fill), 0.0)))
        return Traced(padded.shape, step.builder.shift(step.value(padded), border))
    if cut.any() or pads[:, :2].any():
        return padded
    return replace(padded, unpadded=(tensor, pads[:, 2:].ravel().tolist()))


OPERATORS: dict[str, Operator] = {
    "ArrayFeatureExtractor": lambda step: _take(step, np.ravel(step.setting("indices", 1)), -1),
    "Cast": _cast,
    "CastLike": _cast_like,
    "Concat": _concat,
    "Dropout": Step.traced,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": lambda step: _take(step, np.array(step.setting("indices", 1)), step.get("axis", 0)),
    "Identity": Step.traced,
    "Imputer": _imputer,
    "Pad": _pad,
    "Reshape": _reshape,
    "Shape": _shape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
