"""Bounds on every pre-activation of a network, for a batch of samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from advaudit.core.linear_maps import Dense
from advaudit.families.network.activations import Activation
from advaudit.families.network.crown.ascent import Schedule, raised
from advaudit.families.network.crown.backward import Form, Relaxed, finite, pass_back
from advaudit.families.network.crown.graph import BoundGraph, fan
from advaudit.families.network.model import Layer
from advaudit.families.network.relaxation import Relaxation, Span, bend, image, relax
from advaudit.families.network.rounding import Bounds
from advaudit.threats.region import Region, dot, lowest_in_box, rounding

# Given a layer and how much each of its relaxations gives away, the neurons to tighten.
Selector = Callable[[int, Tensor], Tensor]


def all_unstable(index: int, bends: Tensor) -> Tensor:
    return bends > 0


@dataclass(eq=False)
class LayerBounds:
    graph: BoundGraph
    region: Region
    samples: Tensor  # (samples, 1, features), in the working precision
    centres: list[Tensor]  # every layer's pre-activations at the samples
    floors: list[Tensor]  # the float64 rounding in each of those
    spans: list[Span] = field(default_factory=list)
    relaxations: dict[int, Relaxation] = field(default_factory=dict)

    @staticmethod
    def around(graph: BoundGraph, x: Tensor, region: Region) -> LayerBounds:
        """Ready for `propagate`. x is float64."""
        trace = graph.exact.trace(x[:, None])
        values = [
            x[:, None],
            *(layer.activate(z) for layer, z in zip(graph.exact.layers, trace, strict=True)),
        ]
        floors = []
        for layer, absolute in zip(graph.exact.layers, graph.exact_absolute, strict=True):
            floor = layer.bias.abs().to(graph.dtype) * rounding(0, torch.float64)
            for (source, op), sizes in zip(layer.terms, absolute, strict=True):
                size = sizes.forward(values[source].abs().to(graph.dtype))
                floor = floor + 2 * rounding(fan(op)[0] + len(layer.terms), torch.float64) * size
            floors.append(floor)
        return LayerBounds(
            graph, region, values[0].to(graph.dtype), [z.to(graph.dtype) for z in trace], floors
        )

    def __len__(self) -> int:
        return len(self.region)

    def __getitem__(self, index: Tensor | slice) -> LayerBounds:
        return LayerBounds(
            self.graph,
            self.region[index],
            self.samples[index],
            [centre[index] for centre in self.centres],
            [floor[index] for floor in self.floors],
            [span.pick(index) for span in self.spans],
            self.relaxed[index].relaxations,
        )

    @property
    def relaxed(self) -> Relaxed:
        return Relaxed(self.graph.layers, self.relaxations, self.region, self.graph.check)

    def propagate(self, select: Selector | None = all_unstable, schedule: Schedule | None = None) -> None:
        """Bound each layer in turn: an interval step, then a backward pass for the selected neurons.

        Bounds only ever tighten, so this may be called again with more effort.
        """
        known, self.spans, self.relaxations = self.spans, [], {}
        ranges = [(self.region.low, self.region.high)]
        for index, layer in enumerate(self.graph.layers):
            span = self._interval(index, ranges)
            if known:
                torch.fmax(span.lower, known[index].lower, out=span.lower)
                torch.fmin(span.upper, known[index].upper, out=span.upper)
            self.spans.append(span)
            if index + 1 == len(self.graph.layers):
                break
            if select is not None and self.graph.can_tighten(index):
                self._tighten(index, select(index, bend(layer.nonlinearity, span)), schedule)
            self.relaxations[index] = relax(layer.nonlinearity, span)
            ranges.append(image(layer.nonlinearity, span))

    def ibp(self) -> Callable[[Tensor], Tensor]:
        """Gives lower bounds on rows·scores from interval arithmetic alone, which needs no relaxation."""
        self.spans, ranges = [], [(self.region.low, self.region.high)]
        for index, layer in enumerate(self.graph.layers):
            self.spans.append(self._interval(index, ranges))
            ranges.append(image(layer.nonlinearity, self.spans[-1]))

        def lowest(rows: Tensor) -> Tensor:
            form, offset = self.objective(rows)
            return finite(sum((lowest_in_box(part, *ranges[at]) for at, part in form.items()), offset))

        return lowest

    def objective(self, rows: Tensor, samples: Tensor | slice = slice(None)) -> tuple[Form, Tensor]:
        """rows·scores as a form in the changes, and a lower bound on its value at the sample."""
        rows, span = rows.to(self.graph.dtype), self.spans[-1].pick(samples)
        return pass_back(self.graph.layers[-1], rows, {}), dot(rows, span.centre) - dot(
            rows.abs(), span.noise
        )

    def _interval(self, index: int, ranges: list[tuple[Tensor, Tensor]]) -> Span:
        layer, centre, dtype = self.graph.layers[index], self.centres[index], self.graph.dtype
        # The last term stands for whatever underflows.
        noise = self.floors[index] + rounding(0, dtype) * centre.abs() + torch.finfo(dtype).tiny ** 0.5
        low = high = torch.zeros_like(centre)
        for (source, op), absolute in zip(layer.terms, self.graph.absolute[index], strict=True):
            (down, up), (fan_in, fan_out) = ranges[source], fan(op)
            radius, size = absolute.forward(torch.stack([(up - down) / 2, torch.maximum(up, -down)]))
            radius += 2 * rounding(fan_in + len(layer.terms), dtype) * size
            middle = op.forward((up + down) / 2)
            down, up = middle - radius, middle + radius
            if source == 0 and (reach := self.region.reach(op)) is not None:
                down, up = torch.fmax(down, reach[0]), torch.fmin(up, reach[1])
            low, high = low + down, high + up
            noise += rounding(fan_out + self.graph.working.readers[source], dtype) * size
        if layer.rounding is not None:  # the runtime's rounding disturbs the pre-activations as ours does
            noise += layer.rounding.error(
                {at: self._bounds(at, *ranges[at]) for at in layer.rounding.sources}
            )
        noise *= 1 + 2 * rounding(self.graph.working.width, dtype)
        # A range so wide that sums of its ends could overflow proves nothing.
        noise += 0 * (4 * (high - low + centre.abs()))
        return Span(centre, centre + (low - noise), centre + (high + noise), noise)

    def _bounds(self, source: int, down: Tensor, up: Tensor) -> Bounds:
        """The values of the input or of a layer's output, given the range of their change."""
        if source:
            layer, span = self.graph.layers[source - 1], self.spans[source - 1]
            centre = layer.activate(span.centre)
        else:
            centre, scale = self.samples, self.graph.scale
            down, up = (down, up) if scale is None else (down * scale, up * scale)
        middle = centre + (up + down) / 2
        radius = (up - down) / 2 + rounding(0, centre.dtype) * (centre.abs() + torch.maximum(up, -down))
        if not source:
            return Bounds.exact(middle, radius)
        return layer.output(middle, radius, torch.maximum(span.upper, -span.lower))

    def _tighten(self, index: int, wanted: Tensor, schedule: Schedule | None) -> None:
        """First the side that could settle each neuron, then the other for those still bent."""
        function, span = self.graph.layers[index].nonlinearity, self.spans[index]
        kink = function.kinks[0] if isinstance(function, Activation) and function.kinks else -torch.inf
        side = (span.centre >= kink).to(span.centre.dtype) * 2 - 1
        self._raise(index, wanted, side, schedule)
        self._raise(index, wanted & (bend(function, span) > 0), -side, schedule)

    def _before(self, index: int, groups: Tensor, tunable: bool) -> Relaxed:
        """What a layer depends on, for some samples or, if it has a window, pairs of sample and position."""
        graph, window = self.graph, self.graph.windows[index]
        parts = {at: self.relaxations[at] for at in sorted(graph.ancestors[index])}
        if window is None:
            parts = {at: part.map(lambda stack: stack[:, groups], tunable) for at, part in parts.items()}
            return Relaxed(graph.layers, parts, self.region[groups], graph.check)
        where = groups // window.positions, groups % window.positions
        relaxed = Relaxed(
            window.layers, parts, self.region.cropped(window.crop(0, *where), where[0]), graph.check
        )
        parts = {
            at: part.cropped(window.crop(at + 1, *where), relaxed.layer(at), tunable)
            for at, part in parts.items()
        }
        return replace(relaxed, relaxations=parts)

    def _raise(self, index: int, wanted: Tensor, side: Tensor, schedule: Schedule | None) -> None:
        """Raise the lower bound of side·z for the wanted neurons."""
        graph, span, window = self.graph, self.spans[index], self.graph.windows[index]
        positions = window.positions if window else 1

        def grouped(values: Tensor) -> Tensor:
            """(sample and position, channel)."""
            return values.view(len(self), -1, positions).mT.flatten(0, 1)

        sides = grouped(side)
        found = torch.full_like(sides, -torch.inf)
        size = graph.batch_rows(index, tuned=schedule is not None)
        for groups, neurons in _batches(grouped(wanted), size):
            relaxed = self._before(index, groups, tunable=schedule is not None)
            form = _neuron_form(relaxed.layer(index), neurons, sides[groups].gather(1, neurons))
            bounds = relaxed.lowest(form) if schedule is None else raised(relaxed, form, schedule)
            found[groups[:, None], neurons] = bounds
        found = found.view(len(self), positions, -1).mT.reshape_as(side).masked_fill(~wanted, -torch.inf)
        limit = finite(side * span.centre + (found - span.noise))
        torch.fmax(span.lower, limit.masked_fill(side < 0, -torch.inf), out=span.lower)
        torch.fmin(span.upper, (-limit).masked_fill(side > 0, torch.inf), out=span.upper)


def _batches(wanted: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Groups, and as many neurons for each, about `size` in all. Similar counts go together."""
    counts, order = wanted.sum(1).sort(descending=True, stable=True)
    listed, start = counts.tolist(), 0
    end = len(listed) - listed.count(0)
    ranked = wanted[order[:end]].to(torch.uint8).argsort(dim=1, descending=True, stable=True)
    while start < end:
        most = listed[start]
        stop = min(end, start + max(1, size // most))
        while 4 * listed[stop - 1] < 3 * most and (stop - start) * most > size // 4:
            stop -= max(1, (stop - start) // 8)
        for neurons in ranked[start:stop, :most].tensor_split(-(-most // size), 1):
            yield order[start:stop], neurons
        start = stop


def _neuron_form(layer: Layer, neurons: Tensor, sides: Tensor) -> Form:
    """sides · z[neurons], on the layer's sources."""
    (source, op), *others = layer.terms
    if isinstance(op, Dense) and not others:
        return {
            source: op.weight.index_select(0, neurons.flatten())
            .view(*neurons.shape, -1)
            .mul_(sides[..., None])
        }
    rows = sides.new_zeros(*neurons.shape, len(layer.bias)).scatter_(-1, neurons[..., None], sides[..., None])
    return pass_back(layer, rows, {})
everything = all_unstable  # TEMP
LayerBounds.by_intervals = LayerBounds.ibp  # TEMP
