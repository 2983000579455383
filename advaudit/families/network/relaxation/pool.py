"""The relaxation of max-pooling."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from advaudit.core.linear_maps import gathered
from advaudit.families.network.model import Layer, MaxPool
from advaudit.families.network.relaxation.lines import Choice, Fixed, Span, allowance, select
from advaudit.threats.region import dot, rounding


@dataclass(frozen=True, eq=False)
class Pool(Fixed):
    """Max-pooling. `extra` stacks the two shifts, and `lines` the two slopes of each window's entries."""

    windows: Tensor  # (window size, outputs)
    size: int

    def pull(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.pull_along(rows, self.choose(rows, rows))

    def map(self, change: Callable[[Tensor], Tensor], tunable: bool = True) -> Self:
        return super().map(change)

    def cropped(self, crop: Callable[[Tensor], Tensor], layer: Layer, tunable: bool) -> Self:
        assert isinstance(layer.nonlinearity, MaxPool)
        slopes = crop(self.lines.unflatten(-1, self.windows.shape).movedim(-2, 1)).movedim(1, -2).flatten(-2)
        windows = layer.nonlinearity.columns
        return replace(self, lines=slopes, extra=crop(self.extra), windows=windows, size=len(layer.bias))

    def choose(self, rows: Tensor, knobs: Tensor) -> Choice:
        below = rows.sign().clamp_(min=0)
        slope = select(below[..., None, :], *self.lines.unflatten(-1, self.windows.shape))
        return Choice(slope, select(below, *self.extra), below, below)

    def pull_along(self, rows: Tensor, choice: Choice) -> tuple[Tensor, Tensor]:
        spread = (rows[..., None, :] * choice.slope).flatten(-2)
        index = self.windows.flatten().expand_as(spread)
        return rows.new_zeros(*rows.shape[:-1], self.size).scatter_add_(-1, index, spread), dot(
            rows, choice.shift
        )

    def push(self, change: Tensor, choice: Choice) -> Tensor:
        return (gathered(change, self.windows) * choice.slope).sum(-2) + choice.shift


def relax_pool(pool: MaxPool, span: Span) -> Pool:
    """Below: the entry that is largest in mid-range. Above: t + Σ relu(z − t), each relu by its chord."""
    windows = pool.columns
    repeated = torch.cat([windows[:1] < 0, windows[1:] == windows[:-1]])
    centre, lower, upper = (gathered(part, windows) for part in span[:3])
    output = centre.amax(-2)
    best = torch.zeros_like(centre).scatter_(-2, (lower + upper).argmax(-2, keepdim=True), 1)

    # Any level t from the largest lower bound up is valid. In mid-range each entry that can exceed t
    # adds half its excess, so the line is lowest where two of them are left.
    upper = upper.masked_fill(repeated, -torch.inf)
    level = lower.amax(-2, keepdim=True)
    if len(windows) > 2:
        level = torch.maximum(level, upper.topk(3, -2).values[..., -1:, :])
    chords = (upper - level).clamp_(min=0) / (upper - lower).clamp_(min=torch.finfo(centre.dtype).tiny)
    pad = (gathered(allowance(span, 1, 1.0), windows) * (best + chords + rounding(0, centre.dtype))).sum(-2)
    pad += rounding(len(windows), centre.dtype) * (output.abs() + level[..., 0, :].abs())
    below = (best * centre).sum(-2) - output - pad
    above = level[..., 0, :] - output + (chords * (centre - lower)).sum(-2) + pad
    slopes = torch.stack([best, chords]).flatten(-2)
    return Pool(slopes, torch.stack([below, above]), windows, span.centre.shape[-1])
