"""Intermediate bounds: those on every pre-activation, by IBP and then CROWN or α-CROWN."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from advaudit.core.floats import dot, lowest_in_box
from advaudit.core.linear_maps import Dense
from advaudit.core.work import batch_size
from advaudit.families.network.activations import Activation
from advaudit.families.network.crown.backward import LinearForm, RelaxedNetwork, finite
from advaudit.families.network.crown.graph import BoundGraph
from advaudit.families.network.crown.intervals import WIDE, IntervalStep, Ranges
from advaudit.families.network.crown.optimise import AdamSchedule, crown_bound
from advaudit.families.network.model import Layer, MaxPool
from advaudit.families.network.relaxation import NeuronBounds, Relaxation, looseness, output_range, relax
from advaudit.threats.region import Region

# Takes a layer's number and its neurons' looseness, and gives a mask of the neurons to tighten.
Selector = Callable[[int, Tensor], Tensor]

_GUESSED_FROM = 16  # neurons of each layer


def all_unstable(index: int, loose: Tensor) -> Tensor:
    return loose > 0


@dataclass(eq=False)
class LayerBounds:
    """The intermediate bounds and relaxations of a network, for a batch of samples."""

    graph: BoundGraph
    region: Region
    values: list[Tensor]  # (samples, 1, size): the samples and each layer's outputs, in the working precision
    centres: list[Tensor]  # every layer's pre-activations at the samples
    neurons: list[NeuronBounds] = field(default_factory=list)
    relaxations: dict[int, Relaxation] = field(default_factory=dict)

    @staticmethod
    def around(graph: BoundGraph, x: Tensor, region: Region) -> LayerBounds:
        """Run the float64 samples x through the network. `propagate` or `ibp` then gives the bounds."""
        values, centres = [x[:, None]], []
        for layer in graph.exact.layers:
            z = layer.linear(values).add_(layer.bias)
            centres.append(z.to(graph.dtype))
            values.append(layer.activate(z))
        return LayerBounds(graph, region, [value.to(graph.dtype) for value in values], centres)

    def __len__(self) -> int:
        return len(self.region)

    def __getitem__(self, index: Tensor | slice) -> LayerBounds:
        return LayerBounds(
            self.graph,
            self.region[index],
            [value[index] for value in self.values],
            [centre[index] for centre in self.centres],
            [bounds.pick(index) for bounds in self.neurons],
            self.relaxed[index].relaxations,
        )

    @property
    def relaxed(self) -> RelaxedNetwork:
        return RelaxedNetwork(self.graph.layers, self.relaxations, self.region, self.graph.check)

    def propagate(
        self, select: Selector | None = all_unstable, schedule: AdamSchedule | None = None
    ) -> Ranges:
        """Bound each layer in turn: an IBP step, then CROWN for the selected neurons.

        A schedule makes that α-CROWN. Bounds only tighten, so this may be called again with more effort.
        Returns the range of the change of each source.
        """
        known, self.neurons, self.relaxations = self.neurons, [], {}
        ranges = [(self.region.low, self.region.high)]
        for index, layer in enumerate(self.graph.layers):
            bounds = self.interval_step(index, ranges)
            if known:
                torch.fmax(bounds.lower, known[index].lower, out=bounds.lower)
                torch.fmin(bounds.upper, known[index].upper, out=bounds.upper)
            self.neurons.append(bounds)
            if index + 1 == len(self.graph.layers):
                break
            if select is not None and self.graph.can_tighten(index):
                self._tighten(index, select(index, self._looseness(index)), schedule)
            self.relaxations[index] = relax(layer.nonlinearity, bounds)
            ranges.append(output_range(layer.nonlinearity, bounds))
        return ranges

    def guessed(self, schedule: AdamSchedule | None) -> LayerBounds:
        """About what `propagate` would find, at a small part of its cost. These bounds prove nothing.

        CROWN bounds a few neurons of each layer, and all its intervals shrink as much as theirs did.
        """
        guess = replace(self, neurons=[], relaxations={})
        ranges, generator = [(self.region.low, self.region.high)], torch.Generator().manual_seed(0)
        for index, layer in enumerate(self.graph.layers):
            guess.neurons.append(bounds := guess.interval_step(index, ranges, rough=True))
            if index + 1 == len(self.graph.layers):
                break
            if self.graph.can_tighten(index):
                centre, lower, upper, _ = bounds
                chosen = torch.randperm(centre.shape[-1], generator=generator)[:_GUESSED_FROM].to(
                    centre.device
                )
                wanted = torch.zeros_like(centre, dtype=torch.bool).index_fill_(-1, chosen, True)
                for side, end in ((1, lower), (-1, upper)):
                    reach = end - centre
                    guess._tighten_side(index, wanted, torch.full_like(centre, side), schedule)
                    share = (end - centre)[..., chosen].sum(-1) / reach[..., chosen].sum(-1)
                    torch.addcmul(centre, reach, share[..., None], out=end)
            guess.relaxations[index] = relax(layer.nonlinearity, bounds)
            ranges.append(output_range(layer.nonlinearity, bounds))
        return guess

    def ibp(self) -> Callable[..., Tensor]:
        """Interval bound propagation. The function returned is `lowest_in_ranges` on its ranges."""
        self.neurons, ranges = [], [(self.region.low, self.region.high)]
        for index, layer in enumerate(self.graph.layers):
            self.neurons.append(self.interval_step(index, ranges, rough=True))
            ranges.append(output_range(layer.nonlinearity, self.neurons[-1]))
        return partial(self.lowest_in_ranges, ranges)

    def lowest_in_ranges(self, ranges: Ranges, rows: Tensor, enough: Tensor | None = None) -> Tensor:
        """Lower bounds on rows·scores, from the ranges of the last layer's sources alone.

        Behind a wide layer, a row that the scores' own intervals put above `enough` keeps that cheaper bound.
        """

        def merged(rows: Tensor, samples: Tensor | slice) -> Tensor:
            form, offset = self.objective(rows, samples)
            boxes = (lowest_in_box(part, *(end[samples] for end in ranges[at])) for at, part in form.items())
            return finite(sum(boxes, offset))

        width = sum(op.in_size for _, op in self.graph.layers[-1].terms)
        if enough is None or width < WIDE:
            return merged(rows, slice(None))
        rows, scores = rows.to(self.graph.dtype), self.neurons[-1]
        found = finite(
            lowest_in_box(rows, scores.lower - scores.rounding_error, scores.upper + scores.rounding_error)
        )
        for at, which in row_batches(found <= enough, batch_size(4 * width, rows.device)):
            found[at[:, None], which] = merged(rows[at[:, None], which], at)
        return found

    def objective(self, rows: Tensor, samples: Tensor | slice = slice(None)) -> tuple[LinearForm, Tensor]:
        """Write rows·scores as a form in the changes, and a lower bound on its value at the sample."""
        rows, bounds = rows.to(self.graph.dtype), self.neurons[-1].pick(samples)
        offset = dot(rows, bounds.centre) - dot(rows.abs(), bounds.rounding_error)
        return self.graph.layers[-1].pass_back(rows, {}), offset

    def interval_step(self, index: int, ranges: Ranges, rough: bool = False) -> NeuronBounds:
        """IBP through a layer's affine map, given the range of the change of each source."""
        step = IntervalStep(self.graph, index, self.centres[index], self.values, ranges, self.neurons, rough)
        return step.bounds(self.region)

    def _looseness(self, index: int) -> Tensor:
        function = self.graph.layers[index].nonlinearity
        return looseness(function, self.neurons[index], rectified=index in self.graph.rectified)

    def _tighten(self, index: int, wanted: Tensor, schedule: AdamSchedule | None) -> None:
        """Tighten the bound that could prove each neuron stable, then the other for those still unstable."""
        function, bounds = self.graph.layers[index].nonlinearity, self.neurons[index]
        kink = function.kinks[0] if isinstance(function, Activation) and function.kinks else -torch.inf
        is_high = bounds.centre >= kink
        if isinstance(function, MaxPool):  # the leading entry has to stay above the others
            outputs = self.values[index + 1]
            live = outputs > 0 if index in self.graph.rectified else torch.ones_like(outputs)
            is_high = function.pullback(bounds.centre, live.to(outputs.dtype)) > 0
        side = is_high.to(bounds.centre.dtype) * 2 - 1  # 1: the lower bound, −1: the upper
        self._tighten_side(index, wanted, side, schedule)
        self._tighten_side(index, wanted & (self._looseness(index) > 0), -side, schedule)

    def _relaxed_ancestors(self, index: int, groups: Tensor, optimisable: bool) -> RelaxedNetwork:
        """The layers before one. Groups are samples or, if it has a window, pairs of sample and position."""
        graph, window = self.graph, self.graph.windows[index]
        parts = {at: self.relaxations[at] for at in sorted(graph.ancestors[index])}
        if window is None:
            return replace(self.relaxed, relaxations=parts).picked(groups, optimisable)
        where = groups // window.positions, groups % window.positions
        relaxed = RelaxedNetwork(
            window.layers, parts, self.region.cropped(window.crop(0, *where), where[0]), graph.check
        )
        parts = {
            at: part.cropped(window.crop(at + 1, *where), relaxed.layer(at), optimisable)
            for at, part in parts.items()
        }
        return replace(relaxed, relaxations=parts)

    def _tighten_side(self, index: int, wanted: Tensor, side: Tensor, schedule: AdamSchedule | None) -> None:
        """Raise the lower bound of side·z for the wanted neurons."""
        graph, bounds, window = self.graph, self.neurons[index], self.graph.windows[index]
        positions = window.positions if window else 1

        def grouped(values: Tensor) -> Tensor:
            """Rearrange (samples, 1, neurons) into (pairs of sample and position, channels)."""
            return values.view(len(self), -1, positions).mT.flatten(0, 1)

        sides = grouped(side)
        found = torch.full_like(sides, -torch.inf)
        size = graph.batch_rows(index, optimised=schedule is not None)
        for groups, neurons in row_batches(grouped(wanted), size):
            relaxed = self._relaxed_ancestors(index, groups, optimisable=schedule is not None)
            form = _neuron_form(relaxed.layer(index), neurons, sides[groups].gather(1, neurons))
            found[groups[:, None], neurons] = crown_bound(relaxed, form, schedule)
        found = found.view(len(self), positions, -1).mT.reshape_as(side).masked_fill(~wanted, -torch.inf)
        limit = finite(side * bounds.centre + (found - bounds.rounding_error))
        torch.fmax(bounds.lower, limit.masked_fill(side < 0, -torch.inf), out=bounds.lower)
        torch.fmin(bounds.upper, (-limit).masked_fill(side > 0, torch.inf), out=bounds.upper)


def row_batches(wanted: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Cut a mask (groups, neurons) into batches of about `size` rows: groups, and as many neurons for each.

    Groups with similar counts go together, since the smaller ones are padded with unwanted neurons.
    """
    counts, order = wanted.sum(1).sort(descending=True, stable=True)
    listed, start = counts.tolist(), 0
    end = len(listed) - listed.count(0)
    ranked = wanted[order[:end]].to(torch.uint8).argsort(dim=1, descending=True, stable=True)
    while start < end:
        most = listed[start]
        stop = min(end, start + max(1, size // most))
        # Shrink a large batch until its last group wants three quarters as many as its first.
        while 4 * listed[stop - 1] < 3 * most and (stop - start) * most > size // 4:
            stop -= max(1, (stop - start) // 8)
        for neurons in ranked[start:stop, :most].tensor_split(math.ceil(most / size), 1):
            yield order[start:stop], neurons
        start = stop


def _neuron_form(layer: Layer, neurons: Tensor, sides: Tensor) -> LinearForm:
    """Write sides · z[neurons] as a form on the layer's sources."""
    form: LinearForm = {}
    for source, op in layer.terms:
        if isinstance(op, Dense):
            part = (
                op.weight.index_select(0, neurons.flatten()).view(*neurons.shape, -1).mul_(sides[..., None])
            )
        else:
            rows = sides.new_zeros(*neurons.shape, len(layer.bias))
            part = op.backward(rows.scatter_(-1, neurons[..., None], sides[..., None]))
        form[source] = form[source] + part if source in form else part
    return form
