"""Receptive fields. A neuron of a convolutional layer depends on a small window of each earlier layer,
and the network between those windows is the same at every position, so one small network serves all."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.model import Conv, Dense, Gather, Layer, Linear, MaxPool, Network, Term

_DENSE_UP_TO = 300_000  # entries; below that a matrix product beats a convolution


@dataclass(frozen=True, eq=False)
class Window:
    """`layers` end in one output for each channel of the target. Layers that it does not use are None."""

    layers: tuple[Layer | None, ...]
    tables: dict[int, tuple[Tensor, Tensor]]  # by source: (positions, window) indices, and 0 off the image
    positions: int

    def crop(self, source: int, samples: Tensor, positions: Tensor) -> Callable[[Tensor], Tensor]:
        """Takes (…, samples, 1, neurons) to (…, pairs, 1, window). Off the image everything is 0."""
        table, inside = self.tables[source]
        index, mask = table.index_select(0, positions), inside.index_select(0, positions)

        def crop(values: Tensor) -> Tensor:
            flat = (index + (samples * values.shape[-1])[:, None]).flatten()
            parts = values.reshape(-1, values.shape[-3] * values.shape[-1])
            out = values.new_empty(len(parts), len(flat))
            for part, target in zip(parts, out, strict=True):
                torch.index_select(part, 0, flat, out=target)
            return out.view(*values.shape[:-3], len(index), 1, -1).mul_(mask[:, None])

        return crop


class _Field(NamedTuple):
    """Output position p depends on positions p·step + start … p·step + stop − 1; each is (down, across)."""

    shape: tuple[int, int, int]
    step: Tensor
    start: Tensor
    stop: Tensor


def window_of(network: Network, target: int) -> Window | None:
    """The window network of a layer, if all before it is convolutional and windows are the cheaper way."""
    last = next((op for _, op in network.layers[target].terms if isinstance(op, Conv)), None)
    if last is None:
        return None
    one = torch.ones(2, dtype=torch.long)
    fields = {target + 1: _Field(last.out_shape, one, 0 * one, one)}
    parts: dict[int, list[tuple[int, Conv, _Field]]] = {}
    for index in range(target, -1, -1):
        layer = network.layers[index]
        if index + 1 not in fields:
            continue
        if index < target and isinstance(layer.nonlinearity, MaxPool):
            return None
        for source, op in layer.terms:
            conv = _as_conv(op, fields[index + 1].shape)
            if conv is None:
                return None
            needed = _through(conv, fields[index + 1])
            known = fields.get(source, needed)
            if known.shape != needed.shape or not torch.equal(known.step, needed.step):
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
        layers[index] = replace(
            network.layers[index], terms=cropped, bias=last.weight.new_zeros(cropped[0].op.out_size)
        )
    tables = {source: _table(field, last) for source, field in fields.items() if source <= target}
    return Window(tuple(layers), tables, last.out_shape[1] * last.out_shape[2])


def _as_conv(op: Linear, shape: tuple[int, int, int]) -> Conv | None:
    """op as a convolution with outputs of this shape. A skip connection is one."""
    if isinstance(op, Gather) and op.is_diagonal:
        weight = op.weight.view(shape[0], -1)
        if bool((weight == weight[:, :1]).all()):
            return Conv(weight[:, :1, None, None].contiguous(), shape, groups=shape[0])
    return op if isinstance(op, Conv) and op.out_shape == shape else None


def _through(conv: Conv, field: _Field) -> _Field:
    stride, before = torch.tensor(conv.stride), torch.tensor(conv.padding[:2])
    stop = (field.stop - 1) * stride - before + torch.tensor(conv.span)
    return _Field(conv.in_shape, field.step * stride, field.start * stride - before, stop)


def _cropped(conv: Conv, needed: _Field, whole: _Field) -> Linear:
    height, width = (whole.stop - whole.start).tolist()
    top, left, bottom, right = torch.cat([whole.start - needed.start, needed.stop - whole.stop]).tolist()
    small = replace(conv, in_shape=(whole.shape[0], height, width), padding=(top, left, bottom, right))
    if small.in_size * small.out_size > _DENSE_UP_TO:
        return small
    return Dense(small.backward(torch.eye(small.out_size).to(conv.weight)))


def _table(field: _Field, last: Conv) -> tuple[Tensor, Tensor]:
    channels, height, width = field.shape
    down, across = (
        torch.arange(last.out_shape[1 + i])[:, None] * field.step[i]
        + torch.arange(field.start[i], field.stop[i])
        for i in (0, 1)
    )
    down, across = down[:, None, None, :, None], across[None, :, None, None, :]
    index = (torch.arange(channels)[:, None, None] * height + down) * width + across
    inside = ((down >= 0) & (down < height) & (across >= 0) & (across < width)).expand_as(index)
    index, inside = ((part.flatten(0, 1).flatten(1)) for part in (index * inside, inside))
    return index.to(last.weight.device), inside.to(last.weight)
