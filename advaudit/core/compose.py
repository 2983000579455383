"""Multiply linear maps out wherever the product stays small."""

from dataclasses import replace

import torch
from torch import Tensor

from advaudit.core.linear_maps import Chain, Conv, Dense, Gather, Linear, factors, identity
from advaudit.core.pairwise import Pairwise

SMALL_MATRIX = 2**22  # entries


def compose(first: Linear, second: Linear) -> Linear:
    """The map that applies `first`, then `second`."""
    if first.out_size != second.in_size:
        raise ValueError(f"a step that takes {second.in_size} values follows one that gives {first.out_size}")
    steps = [step for step in (*factors(first), *factors(second)) if not _is_identity(step)]
    at = 1
    while at < len(steps):
        merged = _merge(steps[at - 1], steps[at])
        if merged is None:
            at += 1
        else:
            steps[at - 1 : at + 1] = [step for step in merged if not _is_identity(step)]
            at = max(1, at - 1)
    if not steps:
        return identity(first.in_size)
    return steps[0] if len(steps) == 1 else Chain(tuple(steps))


def _is_identity(op: Linear) -> bool:
    return isinstance(op, Gather) and op.is_identity


def _merge(first: Linear, second: Linear) -> list[Linear] | None:
    small = first.in_size * second.out_size <= max(SMALL_MATRIX, 2 * first.cost, 2 * second.cost)
    if isinstance(second, Dense) and small:
        return [Dense(first.backward(second.weight))]
    if isinstance(first, Dense) and (small or isinstance(second, Pairwise)):
        return [Dense(second.forward(first.weight.T).T.contiguous())]
    if isinstance(first, Gather) and isinstance(second, Gather):
        return [Gather(first.index[second.index], first.weight[second.index] * second.weight, first.size)]
    if isinstance(first, Gather) and isinstance(second, Conv):
        channel = torch.arange(second.in_size) // (second.in_size // second.in_shape[0])
        if (scale := _channel_scale(first.weight, channel, second.in_shape[0])) is not None:
            scale = scale.view(second.groups, -1).repeat_interleave(len(second.weight) // second.groups, 0)
            return [
                first.map(torch.ones_like),
                replace(second, weight=second.weight * scale[..., None, None]),
            ]
    if isinstance(first, Conv) and isinstance(second, Gather):
        channel = second.index // (first.out_size // len(first.weight))
        if (scale := _channel_scale(second.weight, channel, len(first.weight))) is not None:
            return [
                replace(first, weight=first.weight * scale.view(-1, 1, 1, 1)),
                second.map(torch.ones_like),
            ]
    return None


def _channel_scale(weight: Tensor, channel: Tensor, channels: int) -> Tensor | None:
    """One factor a channel, if `weight` amounts to that and changes anything."""
    scale = weight.new_ones(channels).index_put_((channel,), weight)
    return scale if torch.equal(scale[channel], weight) and bool((weight != 1).any()) else None
