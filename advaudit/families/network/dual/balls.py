"""How long the change of each layer can be, and the boxes that follow from that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.core.floats import length, sum_error
from advaudit.core.linear_maps import Chain, Conv, Dense, Linear
from advaudit.core.norms import norms
from advaudit.engine.context import StageContext
from advaudit.families.network.activations import Activation
from advaudit.families.network.crown.backward import finite
from advaudit.families.network.crown.graph import BoundGraph
from advaudit.families.network.crown.layer_bounds import LayerBounds
from advaudit.families.network.model import Layer
from advaudit.families.network.relaxation import NeuronBounds, output_range
from advaudit.families.network.tools import bound_graph
from advaudit.threats.input_map import InputMap
from advaudit.threats.region import Region

_UNDERFLOW = 1e-150  # a length that lost squares can hide
_MOST_BLOCK_WORK = 2**25  # multiplications for the norm of one sample's live block of a matrix
_MOST_KEPT_BLOCKS = 2**12


@dataclass(frozen=True, eq=False)
class MapNorms:
    """The sizes of one linear map, in float64 on the CPU."""

    op: Linear
    _blocks: dict[bytes, float] = field(default_factory=dict)

    @cached_property
    def spectral(self) -> float:
        return norms(self.op).spectral

    @cached_property
    def rows(self) -> Tensor:
        return line_lengths(self.op, rows=True).clamp(max=self.spectral)

    @cached_property
    def columns(self) -> Tensor:
        return line_lengths(self.op, rows=False).clamp(max=self.spectral)

    def of_blocks(self, rows: Tensor, columns: Tensor) -> Tensor:
        """For each sample, a bound on the norm of the block that two masks (samples, size) select.

        A convolution only loses whole channels, and a map that is too large keeps its own norm.
        """
        op, found = self.op, torch.full((len(rows),), self.spectral, dtype=torch.float64)
        if isinstance(op, Conv) and op.groups == 1:
            rows = rows.unflatten(1, (op.out_shape[0], -1)).any(2)
            columns = columns.unflatten(1, (op.in_shape[0], -1)).any(2)
        elif not isinstance(op, Dense):
            return found
        if op.cost * min(op.weight.shape[:2]) <= _MOST_BLOCK_WORK:
            for at in (~(rows.all(1) & columns.all(1))).nonzero()[:, 0].tolist():
                found[at] = min(self.spectral, self._block(op, rows[at], columns[at]))
        return found

    def _block(self, op: Conv | Dense, rows: Tensor, columns: Tensor) -> float:
        key = torch.cat([rows, columns]).numpy().tobytes()
        if (norm := self._blocks.get(key)) is None:
            weight = op.weight[rows][:, columns]
            block: Linear = Dense(weight)
            if isinstance(op, Conv):
                block = replace(op, weight=weight, in_shape=(weight.shape[1], *op.in_shape[1:]))
            norm = norms(block).spectral if weight.any() else 0.0
            if len(self._blocks) < _MOST_KEPT_BLOCKS:
                self._blocks[key] = norm
        return norm


def line_lengths(op: Linear, rows: bool) -> Tensor:
    """The length of each row or column of a float64 map, up to rounding. It is ∞ for a chain."""
    if isinstance(op, Chain):
        return torch.full((op.out_size if rows else op.in_size,), torch.inf, dtype=torch.float64)
    squares, ones = op.map(torch.square), torch.ones(op.in_size if rows else op.out_size, dtype=torch.float64)
    return (squares.forward(ones) if rows else squares.backward(ones)).sqrt() + _UNDERFLOW


def map_norms(context: StageContext) -> list[list[MapNorms]]:
    """By hidden layer of the bound graph, the norms of each term's map."""
    return norms_of_layers(bound_graph(context, torch.float32), context.threat.input_map)


def norms_of_layers(graph: BoundGraph, input_map: InputMap) -> list[list[MapNorms]]:
    """The maps that read the input take a perturbation."""
    layers = graph.exact.to(torch.float64, "cpu").layers[:-1]
    return [
        [MapNorms(op if source else input_map.then(op)) for source, op in layer.terms] for layer in layers
    ]


class Ball(NamedTuple):
    """A bound on the change a of a layer's live pre-activations: ‖a‖² ≤ constant + Σ gain · ‖h‖².

    The sum is over the layer's terms that read a hidden layer, and h is the change of that one's outputs.
    """

    live: Tensor  # (samples, 1, neurons): 0 for a neuron whose output cannot change, and else 1
    constant: Tensor  # (samples, 1, 1)
    gains: Tensor  # (samples, 1, terms)
    radius: Tensor  # (samples, 1, 1): a bound on ‖a‖ itself
    output_radius: Tensor  # and one on the change of the layer's outputs

    def pick(self, index: Tensor | slice) -> Ball:
        return Ball(*(part[index] for part in self))


def propagate_balls(bounds: LayerBounds, sizes: list[list[MapNorms]], blocks: bool) -> list[Ball]:
    """One ball for each hidden layer. It also tightens the boxes of `bounds`, or gives it its first ones.

    No neuron takes a backward pass: it moves by at most its row's length times its source's radius.
    With `blocks`, each sample's spectral norms leave out its dead neurons.
    """
    graph, region, known = bounds.graph, bounds.region, bounds.neurons
    upwards = 1 + 2 * sum_error(graph.working.width, torch.float64) + 2 * sum_error(0, graph.dtype)
    ranges, radii = [(region.low, region.high)], [region.radius.double()]
    moving = [(region.low != 0) | (region.high != 0)]
    bounds.neurons, balls = [], []
    for index, (layer, terms) in enumerate(zip(graph.layers, sizes, strict=False)):
        graph.check()
        sources = [source for source, _ in layer.terms]
        reach = sum(term.rows.to(radii[0]) * radii[at] for at, term in zip(sources, terms, strict=True))
        neurons = _within(bounds.interval_step(index, ranges), torch.as_tensor(reach * upwards))
        if known:
            neurons = neurons._replace(
                lower=torch.fmax(neurons.lower, known[index].lower),
                upper=torch.fmin(neurons.upper, known[index].upper),
            )
        bounds.neurons.append(neurons)
        live = layer.live(torch.maximum(neurons.upper, neurons.centre)).expand_as(neurons.centre)

        # ‖a‖ is at most a fixed length, of the rounding and the input's terms, plus Σ norm · ‖h‖.
        fixed = length((neurons.rounding_error * live).double()) + _UNDERFLOW
        radius, gains = torch.zeros_like(fixed), [fixed[..., :0]]
        for source, term in zip(sources, terms, strict=True):
            norm = torch.full_like(fixed, term.spectral)
            if blocks:
                norm = term.of_blocks(live[:, 0].cpu() > 0, moving[source][:, 0].cpu()).to(norm).view_as(norm)
            if source:
                radius += norm * radii[source]
                gains.append(norm / radii[source])
            else:
                fixed += torch.fmin(norm * radii[0], longest_image(region, term.columns))
        radius = (radius + fixed) * upwards

        ranges.append(output_range(layer.nonlinearity, neurons))
        moving.append(layer.spread(live) != 0)
        corner = length((torch.maximum(ranges[-1][1], -ranges[-1][0]) * moving[-1]).double())
        drift = length((output_drift(layer, neurons.centre) * moving[-1]).double())
        radii.append(torch.fmin(layer.lipschitz * radius, corner).add(drift).add(_UNDERFLOW) * upwards)
        # By Cauchy–Schwarz, (Σ x)² ≤ (Σ p) · Σ x² / p for any positive p, here the bounds on each x.
        parts = radius * fixed, radius * torch.cat(gains, -1), radius, radii[-1]
        tiny = torch.finfo(graph.dtype).tiny
        balls.append(Ball(live, *((part * upwards + tiny).to(graph.dtype) for part in parts)))
    bounds.neurons.append(bounds.interval_step(len(sizes), ranges))
    return balls


def squared_radii(layers: Sequence[Layer], balls: Sequence[Ball]) -> list[Tensor]:
    """The most that each ‖a‖² can be by the balls alone, which is what their multipliers pay for."""
    squares: list[Tensor] = []
    for layer, ball in zip(layers, balls, strict=False):
        earlier = (layers[at - 1].lipschitz ** 2 * squares[at - 1] for at, _ in layer.terms if at)
        squares.append(sum(map(torch.mul, ball.gains.split(1, -1), earlier), ball.constant))
    return squares


def output_drift(layer: Layer, centre: Tensor) -> Tensor:
    """How far the outputs at the sample can be from those in float64, from which changes are measured."""
    # torch computes some curves by cancellation against 1, so their error is not relative.
    curved = isinstance(layer.nonlinearity, Activation) and layer.nonlinearity.is_smooth
    size = layer.activate(centre).abs() + layer.spread(centre.abs()) + float(curved)
    return size * (2 * sum_error(0, centre.dtype))


def _within(neurons: NeuronBounds, reach: Tensor) -> NeuronBounds:
    """The boxes, cut to `reach` and the rounding error on either side of their centres."""
    centre, lower, upper, error = neurons
    reach = (reach.to(centre.dtype) + 2 * error) * (1 + sum_error(0, centre.dtype))
    return NeuronBounds(centre, torch.fmax(lower, centre - reach), torch.fmin(upper, centre + reach), error)


def longest_image(region: Region, columns: Tensor) -> Tensor:
    """The most that Σ |u| · (its column's length) can be. Under ℓ1 that beats the spectral norm."""
    extent = torch.maximum(region.high, -region.low).double()
    mirrored = replace(region, low=-extent, high=extent, eps=region.eps.double())
    return -finite(mirrored.lowest(columns.to(extent).expand_as(extent)))[..., None]
