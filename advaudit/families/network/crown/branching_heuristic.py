"""Which neuron to split next.

Like BaBSR, the heuristic estimates from the backward pass's coefficients how much
of the bound each relaxation loses. It measures that loss between the chosen line and the activation, at
the worst perturbation and at the branching point, so it serves every activation and needs no trial splits.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.core.floats import clamp
from advaudit.families.network.crown.backward import RelaxedNetwork
from advaudit.families.network.crown.optimise import Optimised
from advaudit.families.network.model import Layer, MaxPool
from advaudit.families.network.relaxation import NeuronBounds, branching_point, looseness


class SplitScores(NamedTuple):
    """Each is (subproblems, 1, neurons), with all layers side by side."""

    score: Tensor  # 0 where a split gains nothing
    point: Tensor  # where to split
    unit: Tensor  # the size of a useful multiplier


def score_splits(
    relaxed: RelaxedNetwork, layer_bounds: Sequence[NeuronBounds], optimised: Optimised
) -> SplitScores:
    layers = [relaxed.layer(index) for index in relaxed.relaxations]
    coefficients = optimised.coefficients.split([layer.out_size for layer in layers], -1)
    slopes = optimised.slopes.split(relaxed.slope_counts, -1)
    changes = optimised.changes.split([len(layer.bias) for layer in layers], -1)
    found = []
    for index, (layer, bounds) in enumerate(zip(layers, layer_bounds, strict=True)):
        relaxation, rows = relaxed.relaxations[index], coefficients[index]
        lines, output = relaxation.choose(rows, slopes[index]), layer.activate(bounds.centre)
        worst = clamp(bounds.centre + changes[index], bounds.lower, bounds.upper)
        point = branching_point(layer.nonlinearity, bounds)
        loss_at_worst, loss_at_point = (
            (layer.activate(z) - output - relaxation.forward_along(z - bounds.centre, lines)) * rows
            for z in (worst, point)
        )
        loss, unit = (loss_at_worst + 2 * loss_at_point).clamp_(min=0), rows.abs()
        if isinstance(layer.nonlinearity, MaxPool):  # share both out among each window's entries
            loss, unit = (relaxation.backward_along(each, lines)[0] for each in (loss, unit))
        found.append(scored(layer, bounds, loss, point, unit))
    return side_by_side(found)


def scored(layer: Layer, bounds: NeuronBounds, loss: Tensor, point: Tensor, unit: Tensor) -> SplitScores:
    """One layer's scores, from what each neuron loses and the size of its coefficient."""
    unit = unit + unit.mean(-1, keepdim=True) / 4 + 1e-12
    # Only a neuron that is loose beyond rounding may be split, and each of those scores above 0.
    loose = (looseness(layer.nonlinearity, bounds) - 4 * bounds.rounding_error).clamp_(min=0)
    return SplitScores(loss.mul_(loose.sign()).addcmul_(loose, unit, value=1e-3).nan_to_num_(0), point, unit)


def side_by_side(layers: Sequence[SplitScores]) -> SplitScores:
    return SplitScores(*(torch.cat(parts, -1) for parts in zip(*layers, strict=True)))
