"""Backward passes on receptive fields only, which is the job of auto_LiRPA's "patches" mode.

A neuron of a convolutional layer depends on a small window of each earlier layer. The network between
those windows is the same at every position, so one small network serves all.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.core.linear_maps import Conv, Dense, Gather, Linear
from advaudit.families.network.model import Layer, MaxPool, Network, Term

_DENSE_UP_TO = 300_000  # entries; below that a matrix product beats a convolution


@dataclass(frozen=True, eq=False)
class Window:
    """The network on one receptive field, with an output for each channel. Unused layers are None."""

    layers: tuple[Layer | None, ...]
    tables: dict[int, tuple[Tensor, Tensor]]  # by source: (positions, window) indices, and 0 off the image
    positions: int

    def crop(self, source: int, samples: Tensor, positions: Tensor) -> Callable[[Tensor], Tensor]:
        """A function from (…, samples, 1, neurons) to (…, pairs, 1, window), with 0 off the image."""
        table, inside = self.tables[source]
        index, mask = table.index_select(0, positions), inside.index_select(0, positions)

        def crop(values: Tensor) -> Tensor:
            flat = (index + (samples * values.shape[-1]).int()[:, None]).flatten()
            parts = values.reshape(-1, values.shape[-3] * values.shape[-1])
            out = values.new_empty(len(parts), len(flat))
            for part, target in zip(parts, out, strict=True):
                torch.index_select(part, 0, flat, out=target)
            return out.view(*values.shape[:-3], len(index), 1, -1).mul_(mask[:, None])

        return crop


class _ReceptiveField(NamedTuple):
    """Output position p depends on positions p·stride + [start, stop). Each is a pair (down, across)."""

    shape: tuple[int, int, int]
    stride: Tensor
    start: Tensor
    stop: Tensor

    @property
    def size(self) -> tuple[int, int, int]:
        height, width = (self.stop - self.start).tolist()
        return self.shape[0], height, width


def window_of(network: Network, target: int) -> Window | None:
    """The window network of a layer, if all before it is convolutional and windows are the cheaper way."""
    last = next((op for _, op in network.layers[target].terms if isinstance(op, Conv)), None)
    if last is None:
        return None
    one = torch.ones(2, dtype=torch.long)
    fields = {target + 1: _ReceptiveField(last.out_shape, stride=one, start=torch.zeros_like(one), stop=one)}
    parts: dict[int, list[tuple[int, Conv, _ReceptiveField]]] = {}
    pools: dict[int, MaxPool] = {}
    for index in range(target, -1, -1):
        layer = network.layers[index]
        if index + 1 not in fields:
            continue
        field = fields[index + 1]
        if index < target and isinstance(layer.nonlinearity, MaxPool):
            if (pooled := _before_pool(layer.nonlinearity, layer.terms[0].op, field)) is None:
                return None
            field, pools[index] = pooled
        for source, op in layer.terms:
            conv = _as_conv(op, field.shape)
            if conv is None:
                return None
            needed = _field_before(conv, field)
            known = fields.get(source, needed)
            if known.shape != needed.shape or not torch.equal(known.stride, needed.stride):
                return None
            start, stop = torch.minimum(known.start, needed.start), torch.maximum(known.stop, needed.stop)
            fields[source] = known._replace(start=start, stop=stop)
            parts.setdefault(index, []).append((source, conv, needed))
    if int((fields[0].stop - fields[0].start).prod()) >= fields[0].shape[1] * fields[0].shape[2]:
        return None

    layers: list[Layer | None] = [None] * (target + 1)
    for index, terms in parts.items():
        cropped = tuple(
            Term(source, _cropped(conv, needed, fields[source])) for source, conv, needed in terms
        )
        layer, bias = network.layers[index], last.weight.new_zeros(cropped[0].op.out_size)
        layers[index] = Layer(layer.name, cropped, bias, pools.get(index, layer.nonlinearity))
    tables = {source: _index_table(field, last) for source, field in fields.items() if source <= target}
    return Window(tuple(layers), tables, last.out_shape[1] * last.out_shape[2])


def _as_conv(op: Linear, shape: tuple[int, int, int]) -> Conv | None:
    """Write op as a convolution with outputs of this shape. A skip connection is one."""
    if isinstance(op, Gather) and op.is_diagonal:
        weight = op.weight.view(shape[0], -1)
        if bool((weight == weight[:, :1]).all()):
            return Conv(weight[:, :1, None, None].contiguous(), shape, groups=shape[0])
    return op if isinstance(op, Conv) and op.out_shape == shape else None


def _before_pool(
    pool: MaxPool, before: Linear, field: _ReceptiveField
) -> tuple[_ReceptiveField, MaxPool] | None:
    """The field on a pool's input that a field on its output depends on, and the pool between the two."""
    if not isinstance(before, Conv):
        return None
    size, (channels, *grid) = len(pool.columns), field.shape
    if pool.is_stacked and before.out_shape == (size * channels, *grid):
        small = MaxPool.stacked(size, math.prod(field.size), pool.windows.device)
        return field._replace(shape=before.out_shape), small
    footprint = pool_footprint(pool, before)
    if footprint is None or footprint.out_shape != field.shape:
        return None
    field = _field_before(footprint, field)
    return field, MaxPool(_pool_windows(footprint, field.size))


def pool_footprint(pool: MaxPool, before: Conv) -> Conv | None:
    """A convolution with the pool's windows, if those are whole rectangles on the outputs of `before`."""
    windows, (channels, _, width) = pool.columns.T, before.out_shape
    in_a_row = int((windows[:, 0] < width).sum())
    shape = channels, len(windows) // max(1, channels * in_a_row), in_a_row
    if math.prod(shape) != len(windows):
        return None
    rows, columns = divmod(int(windows[0, -1]), width)
    down = int(windows[shape[2], 0]) // width if shape[1] > 1 else before.out_shape[1]
    across = int(windows[1, 0]) if shape[2] > 1 else width
    if min(down, across) < 1 or rows >= before.out_shape[1]:
        return None
    kernel = before.weight.new_ones(shape[0], 1, rows + 1, columns + 1)
    guess = Conv(kernel, before.out_shape, (down, across), groups=shape[0])
    fits = guess.out_shape == shape and torch.equal(_pool_windows(guess, guess.in_shape), windows)
    return guess if fits else None


def _pool_windows(footprint: Conv, shape: tuple[int, int, int]) -> Tensor:
    grid = torch.arange(math.prod(shape), device=footprint.weight.device).view(shape)
    for axis in (0, 1):
        grid = grid.unfold(1 + axis, footprint.span[axis], footprint.stride[axis])
    return grid.reshape(-1, math.prod(footprint.span))


def _field_before(conv: Conv, field: _ReceptiveField) -> _ReceptiveField:
    """The field on a convolution's input that a field on its output depends on."""
    stride, before = torch.tensor(conv.stride), torch.tensor(conv.padding[:2])
    stop = (field.stop - 1) * stride - before + torch.tensor(conv.span)
    return _ReceptiveField(conv.in_shape, field.stride * stride, field.start * stride - before, stop)


def _cropped(conv: Conv, needed: _ReceptiveField, whole: _ReceptiveField) -> Linear:
    """The convolution on the window `whole`, of which it reads the part `needed`."""
    top, left, bottom, right = torch.cat([whole.start - needed.start, needed.stop - whole.stop]).tolist()
    small = replace(conv, in_shape=whole.size, padding=(top, left, bottom, right))
    if small.in_size * small.out_size > _DENSE_UP_TO:
        return small
    return Dense(small.backward(torch.eye(small.out_size).to(conv.weight)))


def _index_table(field: _ReceptiveField, last: Conv) -> tuple[Tensor, Tensor]:
    """For each output position of `last`, the flat indices of its field, and which are on the image."""
    channels, height, width = field.shape
    down, across = (
        torch.arange(last.out_shape[1 + i])[:, None] * field.stride[i]
        + torch.arange(int(field.start[i]), int(field.stop[i]))
        for i in (0, 1)
    )
    down, across = down[:, None, None, :, None], across[None, :, None, None, :]
    index = (torch.arange(channels)[:, None, None] * height + down) * width + across
    inside = ((down >= 0) & (down < height) & (across >= 0) & (across < width)).expand_as(index)
    index, inside = ((part.flatten(0, 1).flatten(1)) for part in (index * inside, inside))
    return index.to(last.weight.device, torch.int32), inside.to(last.weight)
