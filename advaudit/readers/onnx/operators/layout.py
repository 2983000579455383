"""Operators that only rename, reorder, copy or drop entries."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np
import torch

from advaudit.core.aliases import Array, Shape
from advaudit.readers.onnx.context import (
    ANY_BATCH,
    BatchOfOne,
    BatchSized,
    NodeContext,
    Operand,
    Operator,
    Traced,
    normalise_axis,
)
from advaudit.readers.onnx.errors import checked_size
from advaudit.readers.onnx.graph import FLOATS


def _cast(context: NodeContext) -> Traced:
    context.value(context.traced())
    if context.get("to") not in FLOATS:
        context.refuse("rounds to a type other than float16, float32 or float64")
    return context.cast(context.traced(), FLOATS[context.get("to")])


def _cast_like(context: NodeContext) -> Operand:
    like = context.operands[1]
    if isinstance(like, np.ndarray):
        context.refuse("changes the sample's type to that of a constant")
    if isinstance(like, Traced) and context.is_traced(0):
        return context.cast(
            context.traced(), context.trace.precision
        )  # no finer than the other tensor's type
    return context.operands[0]


def _imputer(context: NodeContext) -> Traced:
    """Audited data has no NaN, so there is nothing to fill in."""
    if not math.isnan(context.get("replaced_value_float", 0.0)):
        context.refuse("replaces a value other than NaN, so the model jumps there")
    return context.traced()


def _whole_shape(context: NodeContext) -> list[int]:
    """The shape of the first operand for a whole batch."""
    shape = context.traced().shape
    return [context.trace.batch * shape[0], *shape[1:]] if shape else []


def _shape(context: NodeContext) -> Operand:
    lengths = np.array(_whole_shape(context)[context.get("start") : context.get("end")], dtype=np.int64)
    return mark_batch_sized(lengths) if context.trace.batch == ANY_BATCH else lengths


def mark_batch_sized(lengths: Array) -> BatchSized | Array:
    """The lengths, marked if any of them grows with the batch."""
    return BatchSized(lengths) if ((lengths != 0) & (lengths % ANY_BATCH == 0)).any() else lengths


def _reshaped(context: NodeContext, whole: list[int]) -> Traced:
    """Samples stay apart exactly if the new axis 0 is a multiple of the batch size."""
    tensor, batch = context.traced(), context.trace.batch
    if not whole or whole[0] % batch:
        context.across_samples()
    shape: Shape = (whole[0] // batch, *whole[1:]) if whole else ()
    if checked_size(shape) != math.prod(tensor.shape):
        raise ValueError(f"a sample of shape {list(tensor.shape)} cannot become {list(shape)}")
    return replace(tensor, shape=shape, unpadded=None)


def _reshape(context: NodeContext) -> Traced:
    old, target = _whole_shape(context), context.operands[1]
    new = target.array.tolist() if isinstance(target, BatchSized) else context.setting("shape", 1)
    if context.trace.batch == ANY_BATCH and new[:1] == [1] and not isinstance(target, BatchSized):
        raise BatchOfOne
    new = [old[axis] if length == 0 else length for axis, length in enumerate(new)]
    if -1 in new:
        known = math.prod(length for length in new if length != -1)
        new[new.index(-1)] = math.prod(old) // known
    return _reshaped(context, new)


def _flatten(context: NodeContext) -> Traced:
    old, axis = _whole_shape(context), context.get("axis", 1)
    return _reshaped(context, [math.prod(old[:axis]), math.prod(old[axis:])])


def _squeeze(context: NodeContext) -> Traced:
    old = _whole_shape(context)
    axes = context.setting("axes", 1) or [axis for axis, length in enumerate(old) if length == 1]
    dropped = {normalise_axis(axis, len(old)) for axis in np.ravel(axes)}
    if context.trace.batch == ANY_BATCH and 0 in dropped:
        raise BatchOfOne
    return _reshaped(context, [length for axis, length in enumerate(old) if axis not in dropped])


def _unsqueeze(context: NodeContext) -> Traced:
    new, axes = _whole_shape(context), np.ravel(context.setting("axes", 1))
    for axis in sorted(normalise_axis(axis, len(new) + len(axes)) for axis in axes):
        new.insert(axis, 1)
    return _reshaped(context, new)


def _transpose(context: NodeContext) -> Traced:
    tensor = context.traced()
    order = context.get("perm") or list(reversed(range(len(tensor.shape))))
    if order[0] != 0:
        context.across_samples()
    return context.select(tensor, tensor.positions().transpose(order))


def _slice(context: NodeContext) -> Traced:
    tensor = context.traced()
    starts, ends = context.setting("starts", 1), context.setting("ends", 2)
    axes, strides = (
        context.setting("axes", 3, range(len(starts))),
        context.setting("steps", 4, [1] * len(starts)),
    )
    parts = [slice(None)] * len(tensor.shape)
    for start, end, axis, stride in zip(starts, ends, axes, strides, strict=True):
        if not (start == 0 and end >= 2**31 - 1 and stride == 1):
            parts[context.axis(axis, tensor)] = slice(start, end, stride)
    return context.select(tensor, tensor.positions()[tuple(parts)])


def _take(context: NodeContext, indices: Array, axis: int) -> Traced:
    tensor = context.traced()
    axis = context.axis(axis, tensor)
    checked_size((*tensor.shape[:axis], indices.size, *tensor.shape[axis + 1 :]))
    return context.select(tensor, np.asarray(tensor.positions().take(indices, axis)))


def _split(context: NodeContext) -> list[Operand]:
    tensor, count = context.traced(), len(context.node.outputs)
    axis = context.axis(context.get("axis", 0), tensor)
    lengths = context.setting("split", 1) or [math.ceil(tensor.shape[axis] / count)] * count
    return [
        context.select(tensor, part) for part in np.split(tensor.positions(), np.cumsum(lengths)[:-1], axis)
    ]


def _expand(context: NodeContext) -> Traced:
    tensor = context.traced()
    target = context.setting("shape", 1)
    if len(target) > len(tensor.shape) or (len(target) == len(tensor.shape) and target[0] != 1):
        context.across_samples()
    shape = np.broadcast_shapes(tensor.shape, target)
    checked_size(shape)
    return context.select(tensor, np.broadcast_to(tensor.positions(), shape))


def _tile(context: NodeContext) -> Traced:
    tensor, repeats = context.traced(), context.setting("repeats", 1)
    if repeats[0] != 1:
        context.across_samples()
    checked_size(length * count for length, count in zip(tensor.shape, repeats, strict=True))
    return context.select(tensor, np.tile(tensor.positions(), repeats))


def _concat(context: NodeContext) -> Traced:
    parts = [context.traced(index) for index in range(len(context.operands))]
    axis = context.axis(context.get("axis"), parts[0])
    checked_size([sum(math.prod(part.shape) for part in parts)])
    positions = np.concatenate([part.positions() for part in parts], axis)
    owner = np.concatenate([np.full(part.shape, number) for number, part in enumerate(parts)], axis)
    placed = (
        context.select(part, np.where(owner == number, positions, -1)) for number, part in enumerate(parts)
    )
    whole = reduce(context.builder.join, map(context.value, placed))
    return Traced(positions.shape, whole)


def _pad(context: NodeContext) -> Traced:
    tensor, mode = context.traced(), context.get("mode", "constant")
    rank = len(tensor.shape)
    pads = np.zeros((2, rank), dtype=np.int64)
    pads[:, context.setting("axes", 3, list(range(rank)))] = np.reshape(context.setting("pads", 1), (2, -1))
    if pads[:, 0].any():
        context.across_samples()
    added, cut = pads.clip(min=0), (-pads).clip(min=0)
    checked_size(added.sum(0) + tensor.shape)
    kept = tensor.positions()[tuple(map(slice, cut[0], tensor.shape - cut[1]))]
    if mode != "constant":
        return context.select(tensor, np.pad(kept, added.T, mode))
    positions = np.pad(kept, added.T, constant_values=-1)
    padded = context.select(tensor, positions)
    if fill := np.ravel(context.setting("value", 2, 0))[0]:
        border = context.finite(torch.from_numpy(np.where(positions.ravel() < 0, float(fill), 0.0)))
        return Traced(padded.shape, context.builder.shift(context.value(padded), border))
    if cut.any() or pads[:, :2].any():
        return padded
    return replace(padded, unpadded=(tensor, pads[:, 2:].ravel().tolist()))


OPERATORS: dict[str, Operator] = {
    "ArrayFeatureExtractor": lambda context: _take(context, np.ravel(context.setting("indices", 1)), -1),
    "Cast": _cast,
    "CastLike": _cast_like,
    "Concat": _concat,
    "Dropout": NodeContext.traced,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": lambda context: _take(context, np.array(context.setting("indices", 1)), context.get("axis", 0)),
    "Identity": NodeContext.traced,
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
