"""Interval bound propagation (IBP) through one layer's affine map, with the allowance for rounding."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce

import torch
from torch import Tensor

from advaudit.core.floats import sum_error
from advaudit.families.network.crown.graph import BoundGraph
from advaudit.families.network.relaxation import NeuronBounds
from advaudit.families.network.rounding import Bounds
from advaudit.threats.region import Region

Ranges = list[tuple[Tensor, Tensor]]  # by source, the least and the most that it changes

# A wide layer with short sums rounds very little, and most of its time would go to saying how little.
WIDE, _SHORT_SUM = 2**12, 128
_NEGLIGIBLE = 2.0**-11  # of a sample's mean radius
_ROUGH = 2.0**-4  # of its largest score


def _largest(values: Tensor) -> Tensor:
    """Each entry's largest size over the samples."""
    return torch.maximum(values.amax(0, keepdim=True), values.amin(0, keepdim=True).neg_())


@dataclass(frozen=True, eq=False)
class IntervalStep:
    graph: BoundGraph
    index: int  # of the layer
    centre: Tensor  # its pre-activations at the samples
    values: list[Tensor]  # of each source at the samples
    ranges: Ranges
    earlier: list[NeuronBounds]  # of the layers before
    rough: bool  # a closer look follows if the proof fails, so the allowance may be larger

    def bounds(self, region: Region) -> NeuronBounds:
        layer = self.graph.layers[self.index]
        middles, radii = [], []
        for (source, op), absolute in zip(layer.terms, self.graph.absolute[self.index], strict=True):
            down, up = self.ranges[source]
            middles.append(op.forward((up + down).div_(2)))
            radii.append(absolute.forward((up - down).div_(2)))
        error, slacks = self._shared_rounding(radii) or self._rounding(self._sources())

        lows, highs = [], []
        for (source, op), middle, radius, slack in zip(layer.terms, middles, radii, slacks, strict=True):
            radius += slack
            down, up = middle - radius, middle.add_(radius)
            if source == 0 and (reach := region.reach(op)) is not None:
                down, up = torch.fmax(down, reach[0]), torch.fmin(up, reach[1])
            lows.append(down)
            highs.append(up)
        lower = reduce(torch.add, lows).sub_(error).add_(self.centre)
        upper = reduce(torch.add, highs).add_(error).add_(self.centre)
        return NeuronBounds(self.centre, lower, upper, error.expand_as(lower))

    def _shared_rounding(self, radii: list[Tensor]) -> tuple[Tensor, list[Tensor]] | None:
        """One allowance for all samples, from their largest values, if it is negligible for each of them."""
        layer, fans = self.graph.layers[self.index], self.graph.fans[self.index]
        width = max(len(layer.bias), *(op.in_size for _, op in layer.terms))
        is_last = self.index + 1 == len(self.graph.layers)
        is_short = max(fan_in for fan_in, _ in fans) <= _SHORT_SUM
        if len(self.centre) < 4 or width < WIDE or not (is_short or is_last):
            return None
        read = {source for source, _ in layer.terms}.union(layer.rounding.sources if layer.rounding else ())
        values, ranges = list(self.values), list(self.ranges)
        for at in read:
            values[at] = _largest(values[at])
            ranges[at] = ranges[at][0].amin(0, keepdim=True), ranges[at][1].amax(0, keepdim=True)
        envelope = replace(self, centre=_largest(self.centre), values=values, ranges=ranges)
        error, slacks = envelope._rounding(envelope._sources(shared=True))
        if is_last:  # a bound that falls short by no more than this is computed again
            share = _ROUGH if self.rough else sum_error(width, error.dtype)
            negligible = error.max() <= share * self.centre.abs().amax(-1).min()
        else:
            negligible = error.sum() <= _NEGLIGIBLE * reduce(torch.add, radii).sum(-1).min()
        return (error, slacks) if negligible and error.sum().isfinite() else None

    def _rounding(self, sources: dict[int, Bounds]) -> tuple[Tensor, list[Tensor]]:
        """The layer's `rounding_error`, and for each term the rounding in the ends of its own range."""
        graph, index, dtype = self.graph, self.index, self.graph.dtype
        layer, total = graph.layers[index], self.centre.abs()
        # The last term stands for whatever underflows.
        error = (
            self._centre_error().add_(total, alpha=sum_error(0, dtype)).add_(torch.finfo(dtype).tiny ** 0.5)
        )
        slacks = []
        for (source, _), absolute, fans in zip(
            layer.terms, graph.absolute[index], graph.fans[index], strict=True
        ):
            (down, up), (fan_in, fan_out) = self.ranges[source], fans
            size = absolute.forward(torch.maximum(up, -down))
            error += sum_error(fan_out + graph.working.readers[source], dtype) * size
            total.add_(size, alpha=2)
            slacks.append(size.mul_(2 * sum_error(fan_in + len(layer.terms), dtype)))
        if layer.rounding is not None:  # the runtime's rounding disturbs the pre-activations as ours does
            error += layer.rounding.error(sources)
        error *= 1 + 2 * sum_error(graph.working.width, dtype)
        # A range so wide that sums of its ends could overflow proves nothing: 0 · ∞ makes it NaN.
        return error.add_(total.mul_(4).mul_(0)), slacks

    def _centre_error(self) -> Tensor:
        """The float64 rounding in the pre-activations at the samples."""
        graph, index = self.graph, self.index
        layer = graph.exact.layers[index]
        error = layer.bias.abs().to(graph.dtype) * sum_error(0, torch.float64)
        for (source, _), absolute, fan_in in zip(
            layer.terms, graph.exact_absolute[index], graph.exact_fan_ins[index], strict=True
        ):
            size = absolute.forward(self.values[source].abs())
            error = error + 2 * sum_error(fan_in + len(layer.terms), torch.float64) * size
        return error

    def _sources(self, shared: bool = False) -> dict[int, Bounds]:
        """The values that the runtime reads. With `shared`, `values` only bounds their sizes."""
        rounding, found = self.graph.layers[self.index].rounding, {}
        for at in rounding.sources if rounding else ():
            (down, up), centre = self.ranges[at], self.values[at]
            if not at:
                down, up = self.graph.input_map.forward(down), self.graph.input_map.forward(up)
            size = centre.abs() + torch.maximum(up, -down)
            middle, radius = (
                (torch.zeros_like(size), size) if shared else (centre + (up + down) / 2, (up - down) / 2)
            )
            radius = radius + sum_error(0, centre.dtype) * size
            layer = self.graph.layers[at - 1]
            if not at or not layer.rounds_output:
                found[at] = Bounds.exact(middle, radius)
            else:
                before = torch.maximum(self.earlier[at - 1].upper, -self.earlier[at - 1].lower)
                found[at] = layer.output(middle, radius, _largest(before) if shared else before)
        return found
