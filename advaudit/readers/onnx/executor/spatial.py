"""Convolution, pooling and resizing, in one to three dimensions."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from advaudit.readers.onnx.errors import MAX_WEIGHTS, checked_size
from advaudit.readers.onnx.executor.layout import padded
from advaudit.readers.onnx.executor.settings import Settings, TorchOperator


class _Window(NamedTuple):
    strides: list[int]
    dilations: list[int]
    before: list[int]
    after: list[int]
    overhang: list[int]  # what `ceil_mode` adds after the padding


def _window(node: Settings, x: Tensor, kernel: Sequence[int]) -> _Window:
    rank, mode = len(kernel), node.get("auto_pad", "NOTSET")
    pads = node.get("pads", [0] * 2 * rank)
    window = _Window(node.get("strides", [1] * rank), node.get("dilations", [1] * rank), [], [], [])
    for axis, (length, stride) in enumerate(zip(x.shape[2:], window.strides, strict=True)):
        reach = (kernel[axis] - 1) * window.dilations[axis] + 1
        before, after = pads[axis], pads[rank + axis]
        if mode.startswith("SAME"):
            total = max(0, (math.ceil(length / stride) - 1) * stride + reach - length)
            before = (total + (mode == "SAME_LOWER")) // 2
            after = total - before
        last = math.ceil((before + length + after - reach) / stride) * stride  # where that window starts
        overhangs = node.get("ceil_mode") and last < before + length
        window.before.append(before)
        window.after.append(after)
        window.overhang.append(last + reach - before - length - after if overhangs else 0)
    return window


def convolve(node: Settings, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    strides, dilations, before, after, _ = _window(node, x, weight.shape[2:])
    checked_size([length + 2 * pad for length, pad in zip(x.shape[2:], before, strict=True)], MAX_WEIGHTS)
    if before != after:
        x, before = padded(x, before, after), [0] * len(before)
    function = (torch.conv1d, torch.conv2d, torch.conv3d)[x.ndim - 3]
    return function(x, weight, bias, strides, before, dilations, node.get("group", 1))


def _convolve_transposed(node: Settings, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rank = x.ndim - 2
    strides, pads = node.get("strides", [1] * rank), node.get("pads", [0] * 2 * rank)
    checked_size((*x.shape, *strides), MAX_WEIGHTS)
    function = (torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d)[rank - 1]
    extra, groups, dilations = node.get("output_padding", 0), node.get("group", 1), node.get("dilations", 1)
    full = function(x, weight, bias, strides, 0, extra, groups, dilations)
    return padded(full, [-pad for pad in pads[:rank]], [-pad for pad in pads[rank:]])


def _max_pool(node: Settings, x: Tensor) -> Tensor:
    kernel = node.get("kernel_shape")
    strides, dilations, before, after, overhang = _window(node, x, kernel)
    x = padded(x, before, [sum(pair) for pair in zip(after, overhang, strict=True)], -math.inf)
    if len(kernel) == 1:  # vmap has no rule for pooling in one dimension
        return torch.max_pool2d(x[..., None], [*kernel, 1], [*strides, 1], 0, [*dilations, 1])[..., 0]
    return (torch.max_pool2d, torch.max_pool3d)[len(kernel) - 2](x, kernel, strides, 0, dilations)


def average_pool(node: Settings, x: Tensor) -> Tensor:
    kernel = node.get("kernel_shape")
    strides, _, before, after, overhang = _window(node, x, kernel)
    pool = (functional.avg_pool1d, functional.avg_pool2d, functional.avg_pool3d)[len(kernel) - 1]

    def means(values: Tensor, padding: float) -> Tensor:
        values = padded(padded(values, before, after, padding), [0] * len(kernel), overhang)
        return pool(values, kernel, strides)

    counted = torch.ones(1, 1, *x.shape[2:], device=x.device)
    return means(x, 0) / means(counted, node.get("count_include_pad", 0)).to(x.dtype)


def global_average_pool(node: Settings, x: Tensor) -> Tensor:
    return x.mean(tuple(range(2, x.ndim)), True)


class _Resampling(NamedTuple):
    mode: str
    coordinates: str
    rounding: str
    antialias: bool
    cubic: float
    exclude_outside: bool


def _resize(node: Settings, x: Tensor, *given: Tensor | None) -> Tensor:
    if is_old := node.opset < 11:
        given = (None, *given)
    _, scales, sizes, *_ = (*given, None, None, None)
    axes = node.get("axes", range(x.ndim))
    lengths = [x.shape[axis] for axis in axes]
    if sizes is not None and sizes.numel():
        targets = sizes.tolist()
        factors = [target / length for target, length in zip(targets, lengths, strict=True)]
    else:
        factors = node.either("scales", scales)
        targets = (torch.tensor(factors) * torch.tensor(lengths)).long().tolist()  # in float32, as they are
    how = _Resampling(
        node.get("mode", "nearest"),
        node.get("coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel"),
        node.get("nearest_mode", "floor" if is_old else "round_prefer_floor"),
        bool(node.get("antialias")),
        node.get("cubic_coeff_a", -0.75),
        bool(node.get("exclude_outside")),
    )
    for axis, length, target, factor in zip(axes, lengths, targets, factors, strict=True):
        if factor != 1:
            checked_size((max(x.numel() // length, length), target), MAX_WEIGHTS)
            x = (x.movedim(axis, -1) @ _resampling(length, target, factor, how).to(x)).movedim(-1, axis)
    return x


@lru_cache(256)
def _resampling(length: int, target: int, factor: float, how: _Resampling) -> Tensor:
    """(length, target): the share of each entry of an axis in each entry of the resized axis."""
    at = torch.arange(target, dtype=torch.float32)
    centred = (at + 0.5) / factor - 0.5
    places = {
        "align_corners": at * (length - 1) / max(1, target - 1),
        "asymmetric": at / factor,
        "half_pixel": centred,
        "half_pixel_symmetric": centred + (length - target / factor) / 2,
        "pytorch_half_pixel": centred if target > 1 else at,
        "tf_half_pixel_for_nn": centred + 0.5,
    }[how.coordinates]
    if how.mode == "nearest":
        nearest = {
            "ceil": places.ceil(),
            "floor": places.floor(),
            "round_prefer_ceil": (places + 0.5).floor(),
            "round_prefer_floor": (places - 0.5).ceil(),
        }[how.rounding]
        return (torch.arange(length)[:, None] == nearest.clamp(0, length - 1)).float()
    sharpness = min(factor, 1) if how.antialias else 1
    reach = math.ceil(3 / sharpness)
    taps = torch.arange(-reach, length + reach)
    distance, a = (taps[:, None] - places).abs() * sharpness, how.cubic
    if how.mode == "linear":
        weights = (1 - distance).clamp(min=0)
    else:
        near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
        weights = near.where(distance <= 1, a * (distance - 1) * (distance - 2) ** 2) * (distance < 2)
    inside = taps.clamp(0, length - 1)
    if how.exclude_outside:
        weights = weights * (taps == inside)[:, None]
    return torch.zeros(length, target).index_add_(0, inside, weights / weights.sum(0))


OPERATORS: dict[str, TorchOperator] = {
    "AveragePool": average_pool,
    "Conv": convolve,
    "ConvTranspose": _convolve_transposed,
    "GlobalAveragePool": global_average_pool,
    "GlobalMaxPool": lambda node, x: x.amax(tuple(range(2, x.ndim)), True),
    "MaxPool": _max_pool,
    "Resize": _resize,
    "Upsample": _resize,
}
