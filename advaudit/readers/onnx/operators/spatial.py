"""Convolutions, pooling and reductions. One spatial axis is read as an image of height 1."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from advaudit.core.aliases import Array, Shape
from advaudit.core.linear_maps import Conv
from advaudit.families.network.model import MaxPool
from advaudit.readers.onnx.context import NodeContext, Operator, Traced
from advaudit.readers.onnx.errors import MAX_WEIGHTS, checked_size

_EXPLICIT = "Export the model with explicit pads."


def _pair(values: Any, neutral: int) -> tuple[int, int]:
    """Height and width, from a setting for one or two axes."""
    padded = (neutral, neutral, *(values or ()))
    height, width = padded[-2:]
    if min(height, width) < neutral:
        raise ValueError(f"it has the setting {list(values)}")
    return height, width


def _pads(values: Any) -> tuple[int, int, int, int]:
    half = len(values) // 2
    return *_pair(values[:half], 0), *_pair(values[half:], 0)


def _sliding(context: NodeContext, tensor: Traced, weight: Tensor, groups: int) -> tuple[Traced, Conv]:
    """What the windows slide over, and the convolution with this kernel and the node's settings."""
    if len(tensor.shape) not in (3, 4):
        context.refuse("has more than two spatial axes")
    if tensor.shape[0] != 1:
        context.refuse("acts on several images of one sample")
    conv = Conv(
        weight.view(*weight.shape[:2], *_pair(weight.shape[2:], 1)),
        (tensor.shape[1], *_pair(tensor.shape[2:], 1)),
        _pair(context.get("strides"), 1),
        dilation=_pair(context.get("dilations"), 1),
        groups=groups,
    )
    mode = context.get("auto_pad") or "NOTSET"
    if mode in ("NOTSET", "VALID"):
        conv = replace(conv, padding=_pads(context.get("pads", ()) if mode == "NOTSET" else ()))
    else:
        conv = replace(conv, padding=_same_padding(context, conv, {"SAME_UPPER": 0, "SAME_LOWER": 1}[mode]))
    if min(conv.padding) < 0:
        tensor, conv = _cropped(context, tensor, conv)
    checked_size((conv.in_shape[0], *conv.padded))
    return tensor, conv


def _same_padding(context: NodeContext, conv: Conv, lower: int) -> tuple[int, int, int, int]:
    """The padding as onnxruntime computes it, which is not as the ONNX specification does.

    It leaves the dilation out, and it is negative where the stride steps over the end of the input.
    """
    is_conv = context.node.op == "Conv"
    if is_conv and max(conv.dilation) > 1:
        context.refuse("is dilated and has auto_pad=SAME, which onnxruntime does not run", _EXPLICIT)
    totals = [
        (math.ceil(length / stride) - 1) * stride + kernel - length
        for length, stride, kernel in zip(conv.in_shape[1:], conv.stride, conv.weight.shape[2:], strict=True)
    ]
    if min(totals) < 0 and max(conv.dilation) > 1 and context.get("ceil_mode"):
        context.refuse(
            "combines auto_pad=SAME with dilation, ceil_mode and a stride above its kernel", _EXPLICIT
        )
    top, left = (math.trunc((total + lower + (is_conv and total < 0)) / 2) for total in totals)
    return top, left, totals[0] - top, totals[1] - left


def _cropped(context: NodeContext, tensor: Traced, conv: Conv) -> tuple[Traced, Conv]:
    """The same windows without negative padding, on what that leaves of the input."""
    top, left, bottom, right = (max(0, -side) for side in conv.padding)
    channels, height, width = conv.in_shape
    kept = tensor.positions().reshape(conv.in_shape)[:, top : height - bottom, left : width - right]
    padding = _pads([max(0, side) for side in conv.padding])
    return (
        context.select(tensor, kept[None] if len(tensor.shape) == 4 else kept[None, :, 0]),
        replace(conv, in_shape=(channels, kept.shape[1], kept.shape[2]), padding=padding),
    )


def _rounded_up(context: NodeContext, conv: Conv) -> Conv:
    """With the padding that `ceil_mode` adds for a last window that starts before the input ends."""
    if not context.get("ceil_mode"):
        return conv
    top, left, *after = conv.padding
    for axis in (0, 1):
        overhang = (conv.span[axis] - conv.padded[axis]) % conv.stride[axis]
        if conv.padded[axis] + overhang - conv.span[axis] < conv.padding[axis] + conv.in_shape[1 + axis]:
            after[axis] += overhang
    checked_size((conv.in_shape[0], *(conv.padded[axis] + after[axis] for axis in (0, 1))))
    return replace(conv, padding=(top, left, after[0], after[1]))


def _output_shape(tensor: Traced, conv: Conv) -> Shape:
    if min(conv.out_shape) < 1:
        raise ValueError(f"its window does not fit a sample of shape {list(tensor.shape)}")
    checked_size(conv.out_shape)
    checked_size((conv.in_shape[0], *conv.weight.shape[2:], *conv.out_shape[1:]), MAX_WEIGHTS)  # its patches
    return (1, *conv.out_shape) if len(tensor.shape) == 4 else (1, conv.out_shape[0], conv.out_shape[2])


def _convolve(context: NodeContext, tensor: Traced, conv: Conv, bias: Tensor | None = None) -> Traced:
    """Apply the convolution. It takes over the zeros of a Pad just before it."""
    shape = _output_shape(tensor, conv)
    if tensor.unpadded:
        tensor, pads = tensor.unpadded
        top, left, bottom, right = map(sum, zip(conv.padding, _pads(pads), strict=True))
        in_shape = (tensor.shape[1], *_pair(tensor.shape[2:], 1))
        conv = replace(conv, in_shape=in_shape, padding=(top, left, bottom, right))
    if bias is not None:
        bias = bias.view(shape[1]).repeat_interleave(math.prod(shape[2:]))
    return Traced(shape, context.builder.linear(context.value(tensor), conv, bias, context.layer_name()))


def _conv(context: NodeContext) -> Traced:
    tensor, weight, groups = context.traced(), context.weights(1), context.get("group", 1)
    if weight.ndim != len(tensor.shape) or weight.shape[1] * groups != tensor.shape[1]:
        raise ValueError(f"weights of shape {list(weight.shape)} do not fit a sample of {list(tensor.shape)}")
    bias = None if context.constant(2) is None else context.weights(2)
    return _convolve(context, *_sliding(context, tensor, weight, groups), bias)


def _mean_kernel(channels: int, window: Shape) -> Tensor:
    checked_size((channels, *window))
    return torch.full((channels, 1, *window), 1 / math.prod(window), dtype=torch.float64)


def _pooling(context: NodeContext) -> tuple[Traced, Conv]:
    tensor = context.traced()
    channels = tensor.shape[1]
    return _sliding(context, tensor, _mean_kernel(channels, tuple(context.get("kernel_shape"))), channels)


def _windows(conv: Conv, images: Array, outside: int) -> Array:
    """The entries that each window covers, in an array of shape (images, windows, window size)."""
    checked_size((len(images), *conv.out_shape[1:], *conv.weight.shape[2:]))
    top, left, bottom, right = conv.padding
    padded = np.pad(images, ((0, 0), (top, bottom), (left, right)), constant_values=outside)
    (down, across), (tall, wide) = conv.stride, conv.dilation
    windows = sliding_window_view(padded, conv.span, (1, 2))[:, ::down, ::across, ::tall, ::wide]
    return windows.reshape(len(images), -1, conv.weight[0].numel())


def _average_pool(context: NodeContext) -> Traced:
    tensor, exact = _pooling(context)
    conv = _rounded_up(context, exact)
    pooled = _convolve(context, tensor, conv)
    counted = conv
    if context.get("count_include_pad"):  # the declared padding counts, and what `ceil_mode` adds does not
        bottom, right = (conv.padding[side] - exact.padding[side] for side in (2, 3))
        counted = replace(conv, in_shape=(conv.in_shape[0], *exact.padded), padding=(0, 0, bottom, right))
    shares = torch.from_numpy(_windows(counted, np.ones((1, *counted.in_shape[1:])), 0).mean(-1).ravel())
    if bool((shares == 1).all()):
        return pooled
    return Traced(
        pooled.shape,
        context.builder.scale(context.value(pooled), context.finite(1 / shares).repeat(conv.groups)),
    )


def _maximum(context: NodeContext, tensor: Traced, windows: Array, shape: Shape) -> Traced:
    pool = MaxPool(torch.from_numpy(np.ascontiguousarray(windows.reshape(math.prod(shape), -1))))
    return Traced(shape, context.builder.apply(context.value(tensor), pool))


def _max_pool(context: NodeContext) -> Traced:
    tensor, exact = _pooling(context)
    conv = _rounded_up(context, exact)
    shape = _output_shape(tensor, conv)
    windows = _windows(conv, tensor.positions().reshape(conv.in_shape), -1)
    inside = windows.max(-1, keepdims=True)
    if inside.min() < 0:
        raise ValueError("one of its windows covers only padding")
    return _maximum(context, tensor, np.where(windows < 0, inside, windows), shape)


def _reduce(context: NodeContext) -> Traced:
    tensor, op = context.traced(), context.node.op
    rank = len(tensor.shape)
    listed = range(2, rank) if op.startswith("Global") else context.setting("axes", 1)
    if not listed and context.get("noop_with_empty_axes"):
        return tensor
    axes = sorted({context.axis(axis, tensor) for axis in listed or range(rank)})
    kept = [axis for axis in range(rank) if axis not in axes]
    shape = tuple(tensor.shape[axis] for axis in kept)
    if context.get("keepdims", 1):
        shape = tuple(1 if axis in axes else length for axis, length in enumerate(tensor.shape))
    groups = tensor.positions().transpose(*kept, *axes)
    if "Max" in op:
        return _maximum(context, tensor, groups, shape)
    channels, width = math.prod(shape), tensor.shape[axes[-1]]
    window = (groups.size // (channels * width), width)
    kernel = _mean_kernel(channels, window)
    conv = Conv(
        torch.ones_like(kernel) if op == "ReduceSum" else kernel, (channels, *window), window, groups=channels
    )
    return Traced(
        shape,
        context.builder.linear(
            context.value(context.select(tensor, groups)), conv, name=context.layer_name()
        ),
    )


OPERATORS: dict[str, Operator] = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "GlobalAveragePool": _reduce,
    "GlobalMaxPool": _reduce,
    "MaxPool": _max_pool,
    "ReduceMax": _reduce,
    "ReduceMean": _reduce,
    "ReduceSum": _reduce,
}
