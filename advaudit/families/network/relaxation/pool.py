"""The relaxation of max-pooling, by one plane below and one above each window.

Below lies any weighted mean of the entries. Above lies t + Σ relu(z − t), with each relu replaced by its
chord, for any level t from the largest lower bound up. α-CROWN tunes the mean and the level.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from advaudit.core.floats import dot, sum_error
from advaudit.families.network.activations import is_positive
from advaudit.families.network.model import Layer, MaxPool
from advaudit.families.network.relaxation.lines import ChosenLines, NeuronBounds, Relaxation, select


class _Entries(NamedTuple):
    """What turns α into slopes, for each entry of each window."""

    turn: Tensor  # from the weights on the leading entry to those on the runner-up
    steepest: Tensor  # the chord's slope at the lowest level
    inverse_width: Tensor
    rise: Tensor  # from the lower bound to the centre


class _Windows(NamedTuple):
    """What turns α into intercepts, for each window."""

    below: Tensor  # the intercepts of CROWN's two planes
    above: Tensor
    below_gap: Tensor  # how far the lower one moves with the whole turn
    base: Tensor  # the lowest level, measured from the output
    span: Tensor  # from there to the largest upper bound
    initial_level: Tensor  # as a share of the span


@dataclass(frozen=True, eq=False)
class PoolRelaxation(Relaxation):
    """`lines` stacks the slopes of CROWN's two planes, and `parameters` the fields of `_Entries`.

    Each window has two α: the runner-up's weight in the lower plane, and the level of the upper one.
    """

    windows: Tensor  # stacks the fields of `_Windows`
    pool: MaxPool
    in_size: int

    @property
    def slope_count(self) -> int:
        return 2 * self.windows.shape[-1]

    @property
    def initial_slopes(self) -> Tensor:
        level = _Windows(*self.windows).initial_level
        return torch.cat([torch.zeros_like(level), level], -1)

    def _by_entry(self, stack: Tensor) -> Tensor:
        return torch.unflatten(stack, -1, self.pool.columns.shape)

    def map(self, change: Callable[[Tensor], Tensor], optimisable: bool = True) -> Self:
        return replace(super().map(change, optimisable), windows=change(self.windows))

    def cropped(self, crop: Callable[[Tensor], Tensor], layer: Layer, optimisable: bool) -> Self:
        def crop_entries(stack: Tensor) -> Tensor:
            return crop(self._by_entry(stack).movedim(-2, 1)).movedim(1, -2).flatten(-2)

        assert isinstance(layer.nonlinearity, MaxPool)
        cropped = super().map(crop_entries, optimisable)
        return replace(cropped, windows=crop(self.windows), pool=layer.nonlinearity, in_size=len(layer.bias))

    def backward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        (lower, upper), windows = self._by_entry(self.lines), _Windows(*self.windows)
        positive, negative = rows.clamp(min=0), rows.clamp(max=0)
        on_entries = (positive[..., None, :] * lower).addcmul_(negative[..., None, :], upper)
        constant = dot(positive, windows.below) + dot(negative, windows.above)
        return self.pool.scattered(on_entries, self.in_size), constant

    def choose(self, rows: Tensor, slopes: Tensor) -> ChosenLines:
        entries, windows = _Entries(*self._by_entry(self.parameters)), _Windows(*self.windows)
        (weight, share), is_lower = slopes.chunk(2, -1), is_positive(rows)
        level = share * windows.span
        chords = torch.addcmul(entries.steepest, level[..., None, :], entries.inverse_width, value=-1)
        chords = chords.clamp_(min=0) * (1 - is_lower)[..., None, :]
        above = (chords * entries.rise).sum(-2).add_(level).add_(windows.base)
        slope = chords.addcmul_(is_lower[..., None, :], self._by_entry(self.lines[0]))
        slope.addcmul_((is_lower * weight)[..., None, :], entries.turn)
        below = torch.addcmul(windows.below, weight, windows.below_gap)
        return ChosenLines(slope, select(is_lower, below, above), is_lower, is_lower)

    def backward_along(self, rows: Tensor, chosen: ChosenLines) -> tuple[Tensor, Tensor]:
        on_inputs = self.pool.scattered(rows[..., None, :] * chosen.slope, self.in_size)
        return on_inputs, dot(rows, chosen.intercept)

    def forward_along(self, change: Tensor, chosen: ChosenLines) -> Tensor:
        return (self.pool.entries(change) * chosen.slope).sum(-2) + chosen.intercept

    def slope_gradient(self, rows: Tensor, change: Tensor, chosen: ChosenLines, out: Tensor) -> None:
        entries, windows = _Entries(*self._by_entry(self.parameters)), _Windows(*self.windows)
        change, (for_weight, for_level) = self.pool.entries(change), out.chunk(2, -1)
        torch.mul((change * entries.turn).sum(-2).add_(windows.below_gap), rows.clamp(min=0), out=for_weight)
        heights = (change + entries.rise).mul_(chosen.slope.sign()).mul_(entries.inverse_width)
        torch.mul(1 - heights.sum(-2), rows.clamp(max=0), out=for_level)


def nth_largest(entries: Tensor, rank: int) -> Tensor:
    """Of each window, keeping the axis, or its smallest if it has fewer entries. It is faster than topk."""
    leaders: list[Tensor] = []
    for entry in entries.split(1, -2):
        for place, leader in enumerate(leaders):
            leaders[place] = torch.maximum(leader, entry)
            if place + 1 < rank:
                entry = torch.minimum(leader, entry)
        if len(leaders) < rank:
            leaders.append(entry)
    return leaders[-1]


def _weights_on_largest(scores: Tensor, out: Tensor) -> Tensor:
    """Weights that sum to 1 in each window, shared among its highest scores."""
    torch.eq(scores, scores.amax(-2, keepdim=True), out=out)
    return out.div_(out.sum(-2, keepdim=True))


def relax_pool(pool: MaxPool, bounds: NeuronBounds) -> PoolRelaxation:
    """CROWN's lower plane is the entry that is largest in mid-range."""
    centre, lower, upper, rounding_error = map(pool.entries, bounds)
    (size, outputs), dtype = pool.columns.shape, centre.dtype
    limits = torch.finfo(dtype)
    lines, parameters = centre.new_empty(2, *centre.shape), centre.new_empty(4, *centre.shape)
    (leading, chords), (turn, steepest, inverse_width, rise) = lines, parameters
    if pool.repeats is not None:  # an entry needs one chord only
        upper = torch.where(pool.repeats, lower, upper)
    output, floor = centre.amax(-2, keepdim=True), lower.amax(-2, keepdim=True)

    scores = lower + upper
    _weights_on_largest(scores, leading)
    _weights_on_largest(scores.sub_(leading, alpha=limits.max / 2), turn)
    deficits = torch.sub(centre, output, out=scores)
    first, second = (leading * deficits).sum(-2), (turn * deficits).sum(-2)

    excess = (upper - floor).clamp_(min=0)
    width = upper - lower
    torch.reciprocal(width.clamp(min=limits.tiny), out=inverse_width)
    torch.mul(excess, inverse_width, out=steepest)
    torch.sub(centre, lower, out=rise)
    # In mid-range each entry above the level adds half its excess, so the plane is lowest with two left.
    level = nth_largest(excess, 3) if size > 2 else torch.zeros_like(floor)
    torch.addcmul(steepest, level, inverse_width, value=-1, out=chords).clamp_(min=0)
    span, level, floor, output = excess.amax(-2), level[..., 0, :], floor[..., 0, :], output[..., 0, :]

    # One allowance serves every α. It covers the layer, the planes, and the sum of their intercepts.
    summing = 2 * sum_error(outputs + size, dtype)
    reach = width.abs_().add_(rise.abs())
    each = torch.add(rounding_error, reach, alpha=summing).add_(centre.abs(), alpha=2 * sum_error(0, dtype))
    pad = each.mul_((leading + turn).add_(steepest).clamp_(sum_error(0, dtype), 1)).sum(-2)
    pad += sum_error(size, dtype) * (output.abs() + floor.abs())
    pad += summing * (span + (floor - output).abs() - first - second)

    turn.sub_(leading)
    base = floor - output + pad
    above = (chords * rise).sum(-2).add_(level).add_(base)
    windows = _Windows(first - pad, above, second - first, base, span, level / span.clamp(min=limits.tiny))
    return PoolRelaxation(
        lines.flatten(-2), parameters.flatten(-2), torch.stack(windows), pool, bounds.centre.shape[-1]
    )
