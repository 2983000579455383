"""Operators that make, move or select entries. Those that can enlarge a tensor check its size first."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from advaudit.readers.onnx.errors import MAX_WEIGHTS, checked_size
from advaudit.readers.onnx.executor.settings import Settings, TorchOperator


def _reshape(node: Settings, x: Tensor, shape: Tensor) -> Tensor:
    copies = not node.get("allowzero")
    return x.reshape([x.shape[at] if copies and not size else size for at, size in enumerate(shape.tolist())])


def _squeeze(node: Settings, x: Tensor, axes: Tensor | None = None) -> Tensor:
    chosen = node.either("axes", axes)
    return x.squeeze(chosen) if chosen else x.squeeze()


def _unsqueeze(node: Settings, x: Tensor, axes: Tensor | None = None) -> Tensor:
    chosen = np.ravel(node.either("axes", axes))
    for axis in sorted((chosen % (x.ndim + len(chosen))).tolist()):
        x = x.unsqueeze(axis)
    return x


def _split(node: Settings, x: Tensor, sizes: Tensor | None = None) -> Sequence[Tensor]:
    axis = node.get("axis", 0)
    return torch.split(x, node.either("split", sizes) or math.ceil(x.shape[axis] / node.outputs), axis)


def _slice(node: Settings, x: Tensor, *given: Tensor | None) -> Tensor:
    names = "starts", "ends", "axes", "steps"
    starts, ends, axes, steps = map(node.either, names, (*given, *[None] * 4))
    for start, end, axis, step in zip(
        starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True
    ):
        start, end, step = slice(start, end, step).indices(length := x.shape[axis])
        if step < 0:
            x, start, end, step = x.flip(axis), length - 1 - start, length - 1 - end, -step
        x = x[(*[slice(None)] * (axis % x.ndim), slice(start, end, step))]
    return x


def _gather(node: Settings, x: Tensor, index: Tensor) -> Tensor:
    axis = node.get("axis", 0) % x.ndim
    shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    checked_size(shape, MAX_WEIGHTS)
    return x.index_select(axis, index.flatten().long() % x.shape[axis]).reshape(shape)


def _gather_elements(node: Settings, x: Tensor, index: Tensor) -> Tensor:
    axis = node.get("axis", 0)
    return x.gather(axis, index.long() % x.shape[axis])


def _gather_nd(node: Settings, x: Tensor, index: Tensor) -> Tensor:
    shared = [
        torch.arange(length, device=index.device).reshape(-1, *[1] * (index.ndim - 2 - axis))
        for axis, length in enumerate(x.shape[: node.get("batch_dims", 0)])
    ]
    return x[(*shared, *index.unbind(-1))]


def _scatter_nd(node: Settings, x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    return x.index_put(index.unbind(-1), updates.to(x.dtype), node.get("reduction") == "add")


def _expand(node: Settings, x: Tensor, shape: Tensor) -> Tensor:
    result = x.expand(np.broadcast_shapes(x.shape, shape.tolist()))
    checked_size(result.shape, MAX_WEIGHTS)
    return result


def _filled(node: Settings, shape: Tensor) -> Tensor:
    value = torch.tensor(node.get("value", np.zeros(1, np.float32))).reshape(())
    return _expand(node, value.float() if value.is_floating_point() else value, shape)


def _tile(node: Settings, x: Tensor, repeats: Tensor) -> Tensor:
    checked_size((*x.shape, *repeats.tolist()), MAX_WEIGHTS)
    return x.repeat(repeats.tolist())


def _range(node: Settings, start: Tensor, limit: Tensor, step: Tensor) -> Tensor:
    count = max(0, math.ceil((limit.item() - start.item()) / step.item()))
    return (start + step * torch.arange(checked_size([count], MAX_WEIGHTS))).to(start.dtype)


def padded(x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor:
    """x with a constant around its last axes."""
    if not any((*before, *after)):
        return x
    lengths = x.shape[-len(before) :]
    checked_size((*x.shape[: -len(before)], *map(sum, zip(lengths, before, after, strict=True))), MAX_WEIGHTS)
    widths = [width for pair in zip(before[::-1], after[::-1], strict=True) for width in pair]
    return functional.pad(x, widths, value=value)


def _pad(
    node: Settings,
    x: Tensor,
    pads: Tensor | None = None,
    value: Tensor | None = None,
    axes: Tensor | None = None,
) -> Tensor:
    widths = np.zeros((2, x.ndim), int)
    widths[:, slice(None) if axes is None else axes.tolist()] = np.reshape(node.either("pads", pads), (2, -1))
    before, after = widths.tolist()
    if (mode := node.get("mode", "constant")) == "constant":
        return padded(x, before, after, node.get("value", 0.0) if value is None else value.item())
    checked_size(widths.sum(0) + x.shape, MAX_WEIGHTS)
    for axis in np.flatnonzero(widths.any(0)).tolist():
        index = np.pad(np.arange(x.shape[axis]), widths[:, axis], mode)
        x = x.index_select(axis, torch.from_numpy(index).to(x.device))
    return x


def _depth_to_space(node: Settings, x: Tensor) -> Tensor:
    size = node.get("blocksize")
    if node.get("mode", "DCR") == "DCR":
        x = x.unflatten(1, (size * size, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, size)


def _space_to_depth(node: Settings, x: Tensor) -> Tensor:
    blocks = functional.pixel_unshuffle(x, node.get("blocksize"))
    return torch.unflatten(blocks, 1, (x.shape[1], -1)).transpose(1, 2).flatten(1, 2)


def _triangle(node: Settings, x: Tensor, offset: Tensor | int = 0) -> Tensor:
    return x.triu(int(offset)) if node.get("upper", 1) else x.tril(int(offset))


OPERATORS: dict[str, TorchOperator] = {
    "Concat": lambda node, *inputs: torch.cat(inputs, node.get("axis")),
    "ConstantOfShape": _filled,
    "DepthToSpace": _depth_to_space,
    "Dropout": lambda node, x, *rest: x,
    "Expand": _expand,
    "Flatten": lambda node, x: x.reshape(math.prod(x.shape[: node.get("axis", 1)]), -1),
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Identity": lambda node, x: x,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "ScatterND": _scatter_nd,
    "Shape": lambda node, x: torch.tensor(x.shape[node.get("start", 0) : node.get("end")], dtype=torch.long),
    "Size": lambda node, x: torch.tensor(x.numel()),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda node, x: x.permute(node.get("perm") or tuple(reversed(range(x.ndim)))),
    "Trilu": _triangle,
    "Unsqueeze": _unsqueeze,
}
