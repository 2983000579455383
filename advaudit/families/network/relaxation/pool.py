"""The relaxation of max-pooling, by one plane below and one above each window."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from advaudit.core.floats import dot, sum_error
from advaudit.core.linear_maps import gathered
from advaudit.families.network.activations import is_positive
from advaudit.families.network.model import Layer, MaxPool
from advaudit.families.network.relaxation.lines import (
    ChosenLines,
    FixedRelaxation,
    NeuronBounds,
    allowance,
    select,
)


@dataclass(frozen=True, eq=False)
class PoolRelaxation(FixedRelaxation):
    """Here `lines` stacks the slopes of the lower and upper planes, and `parameters` their intercepts."""

    windows: Tensor  # (window size, outputs)
    in_size: int

    def backward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.backward_along(rows, self.choose(rows, self.initial_slopes))

    def map(self, change: Callable[[Tensor], Tensor], optimisable: bool = True) -> Self:
        return super().map(change)  # plain CROWN needs the intercepts too

    def cropped(self, crop: Callable[[Tensor], Tensor], layer: Layer, optimisable: bool) -> Self:
        assert isinstance(layer.nonlinearity, MaxPool)
        by_entry = self.lines.unflatten(-1, self.windows.shape).movedim(-2, 1)
        return replace(
            self,
            lines=crop(by_entry).movedim(1, -2).flatten(-2),
            parameters=crop(self.parameters),
            windows=layer.nonlinearity.columns,
            in_size=len(layer.bias),
        )

    def choose(self, rows: Tensor, slopes: Tensor) -> ChosenLines:
        is_lower = is_positive(rows)
        slope_below, slope_above = self.lines.unflatten(-1, self.windows.shape)
        below, above = self.parameters
        slope = select(is_lower[..., None, :], slope_below, slope_above)
        return ChosenLines(slope, select(is_lower, below, above), is_lower, is_lower)

    def backward_along(self, rows: Tensor, chosen: ChosenLines) -> tuple[Tensor, Tensor]:
        on_entries = (rows[..., None, :] * chosen.slope).flatten(-2)
        on_inputs = rows.new_zeros(*rows.shape[:-1], self.in_size)
        on_inputs.scatter_add_(-1, self.windows.flatten().expand_as(on_entries), on_entries)
        return on_inputs, dot(rows, chosen.intercept)

    def forward_along(self, change: Tensor, chosen: ChosenLines) -> Tensor:
        return (gathered(change, self.windows) * chosen.slope).sum(-2) + chosen.intercept


def relax_pool(pool: MaxPool, bounds: NeuronBounds) -> PoolRelaxation:
    """Below: the entry that is largest in mid-range. Above: t + Σ relu(z − t), each relu by its chord."""
    windows, dtype = pool.columns, bounds.centre.dtype
    centre, lower, upper = (gathered(part, windows) for part in (bounds.centre, bounds.lower, bounds.upper))
    output = centre.amax(-2)
    best = torch.zeros_like(centre).scatter_(-2, (lower + upper).argmax(-2, keepdim=True), 1)

    repeated = torch.zeros_like(windows, dtype=torch.bool)
    repeated[1:] = windows[1:] == windows[:-1]
    upper = upper.masked_fill(repeated, -torch.inf)
    # Any level t from the largest lower bound up is valid. In mid-range each entry that can exceed t
    # adds half its excess, so the plane is lowest where two of them are left.
    level = lower.amax(-2, keepdim=True)
    if len(windows) > 2:
        level = torch.maximum(level, upper.topk(3, -2).values[..., -1:, :])
    chords = (upper - level).clamp_(min=0) / (upper - lower).clamp_(min=torch.finfo(dtype).tiny)
    level = level.squeeze(-2)

    pad = (gathered(allowance(bounds, 1, 1.0), windows) * (best + chords + sum_error(0, dtype))).sum(-2)
    pad += sum_error(len(windows), dtype) * (output.abs() + level.abs())
    below = (best * centre).sum(-2) - output - pad
    above = level - output + (chords * (centre - lower)).sum(-2) + pad
    slopes = torch.stack([best, chords]).flatten(-2)
    return PoolRelaxation(slopes, torch.stack([below, above]), windows, bounds.centre.shape[-1])
