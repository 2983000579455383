"""The dual's problem for max-pooling, solved exactly for each window.

An entry that lies in several windows gives each an equal share of its terms.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from advaudit.core.floats import clamp
from advaudit.core.linear_maps import gathered
from advaudit.families.network.dual.neurons import Allowances, Minimum, Multipliers, Neurons
from advaudit.families.network.model import Layer, MaxPool
from advaudit.families.network.relaxation import NeuronBounds


@dataclass(frozen=True, eq=False)
class Windows(Neurons):
    """The tensors are (problems, 1, window size, outputs)."""

    pool: MaxPool
    shares: Tensor  # 1 / the number of places that the entry has in windows
    deficits: Tensor  # how far each entry is below its window's maximum at the sample
    lower: Tensor  # the box of a
    upper: Tensor

    def minimum(self, multipliers: Multipliers) -> Minimum:
        """Left to itself each entry takes its own best a, which gives the window some height h.

        A larger h is cheapest by raising one entry. A smaller h presses down all the entries above it. That
        makes two parabolas in h for each entry.
        """
        w, later = multipliers.outputs[..., None, :], multipliers.later_balls[..., None]
        g = gathered(multipliers.inputs, self.pool.columns) * self.shares
        ball, deficits = multipliers.ball[..., None] * self.shares, self.deficits
        tiny = torch.finfo(g.dtype).tiny
        free = clamp(g / ball.clamp(min=tiny), self.lower, self.upper)
        heights, own = free - deficits, (ball * free / 2 - g) * free
        # Holding an entry at height h, and not at its best, adds ½·ball·h² + linear·h + constant.
        held = torch.stack([ball, ball * deficits - g, (ball * deficits / 2 - g) * deficits - own])
        ranked, order = heights.sort(-2, descending=True)
        pressed = held.gather(-2, order.expand_as(held)).cumsum(-2)
        floor, top = (self.lower - deficits).amax(-2, keepdim=True), ranked[..., :1, :]
        below = torch.maximum(torch.cat([ranked[..., 1:, :], floor], -2), floor)
        square, linear, constant = torch.cat([held, pressed], -2)
        start = torch.cat([top.expand_as(below), below], -2)
        end = torch.cat([self.upper - deficits, ranked], -2)
        square, linear = (square - later).clamp_(min=tiny), linear + w
        h = clamp(-linear / square, start, end)
        values = ((square * h / 2 + linear) * h + constant).masked_fill_(start > end, torch.inf)
        value, case = values.min(-2, keepdim=True)
        h = h.gather(-2, case)
        raised = case == torch.arange(free.shape[-2], device=case.device)[:, None]
        a = torch.where(raised, h + deficits, torch.minimum(free, h + deficits))
        return Minimum(value[..., 0, :] + own.sum(-2), self._scattered(a * self.shares), h[..., 0, :])

    def _scattered(self, entries: Tensor) -> Tensor:
        total = entries.new_zeros(self.initial_slopes.shape)
        return total.index_add_(-1, self.pool.columns.flatten(), entries.flatten(-2))

    def on_inputs(self, outputs: Tensor) -> Tensor:
        return self._scattered(outputs[..., None, :].expand_as(self.shares))

    def on_outputs(self, inputs: Tensor) -> Tensor:
        return gathered(inputs, self.pool.columns).sum(-2)


def windows(layer: Layer, bounds: NeuronBounds, live: Tensor) -> Windows:
    """An entry in no window has g = 0, so its own term is least at a = 0 and drops out."""
    pool, (centre, lower, upper, _) = layer.nonlinearity, bounds
    assert isinstance(pool, MaxPool)
    columns, output = pool.columns, pool.forward(centre)
    places = columns.flatten().bincount(minlength=centre.shape[-1]).clamp_(min=1)
    deficits = output[..., None, :] - gathered(centre, columns)
    shares = (1 / places.to(centre.dtype))[columns].expand_as(deficits)
    box = gathered(lower - centre, columns), gathered(upper - centre, columns)

    # An entry is only ever held at a height that its box allows, so h and its deficit are both this small.
    moves = torch.maximum(upper - centre, centre - lower)
    outputs = layer.spread(moves)
    spans = outputs[..., None, :].expand_as(deficits).flatten(-2)
    inputs = torch.zeros_like(centre).scatter_reduce_(-1, columns.flatten().expand_as(spans), spans, "amax")
    allowances = Allowances.of(layer, bounds, live, 3 * inputs, outputs, len(columns))

    # Each window starts by sharing its weight among the entries that come close to its maximum.
    closeness = (1 - deficits / (outputs[..., None, :] + 1e-30)).clamp_(min=0) ** 4
    weights = (closeness / closeness.sum(-2, keepdim=True) * shares).flatten(-2)
    initial = torch.zeros_like(centre).index_add_(-1, columns.flatten(), weights)
    return Windows(allowances, initial, float(places.max()), pool, shares, deficits, *box)
