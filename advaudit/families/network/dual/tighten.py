"""Intermediate bounds by the separable dual."""

from collections.abc import Sequence

import torch

from advaudit.core.floats import sum_error
from advaudit.families.network.activations import Activation
from advaudit.families.network.crown.branch import Specifications
from advaudit.families.network.crown.layer_bounds import LayerBounds
from advaudit.families.network.dual.ascent import Schedule, ascended_bounds
from advaudit.families.network.dual.balls import Ball
from advaudit.families.network.relaxation import looseness

_SCHEDULE = Schedule(steps=3, slope_rate=0.12, decay=0.85, gives_up=False)
_MOST_NEURONS = 256  # in the layer, since each takes a dual of its own


def tighten_last_layer(bounds: LayerBounds, balls: Sequence[Ball]) -> None:
    """For each unstable neuron of a small last hidden layer, tighten the bound that could prove it stable."""
    graph, index = bounds.graph, len(balls) - 1
    layer, box = graph.layers[index], bounds.neurons[index]
    function = layer.nonlinearity
    rectifies = isinstance(function, Activation) and function.kinks == (0,)
    if not (rectifies and 0 < len(graph.ancestors[index]) == index and len(layer.bias) <= _MOST_NEURONS):
        return
    sample, _, neuron = at = (looseness(function, box) > 0).nonzero(as_tuple=True)
    if not len(sample):
        return
    centre = box.centre[at]
    side = torch.ones_like(centre).masked_fill_(centre < 0, -1)  # 1: the lower bound, −1: the upper
    rows = centre.new_zeros(len(sample), 1, len(layer.bias)).scatter_(
        -1, neuron[:, None, None], side[:, None, None]
    )
    offset = (side * centre - box.rounding_error[at])[:, None]
    found = ascended_bounds(
        bounds, balls[:index], Specifications(sample, layer.pass_back(rows, {}), offset), _SCHEDULE
    )
    limit = (found - found.abs() * sum_error(0, centre.dtype)).to(centre.dtype)
    box.lower[at] = torch.fmax(box.lower[at], limit.masked_fill(side < 0, -torch.inf))
    box.upper[at] = torch.fmin(box.upper[at], (-limit).masked_fill(side > 0, torch.inf))
