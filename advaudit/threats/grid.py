"""List the allowed points of samples whose features all move by whole numbers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.threats.threat import FeatureBox

_POINTS_AT_ONCE = 2**22  # times the features that move
_SLACK = 1 + 2.0**-36  # covers the rounding of a sum of costs, so that no allowed point is lost


class Grid(NamedTuple):
    """All allowed points of some samples, and perhaps a few that are beyond ε by a rounding error."""

    sample: Tensor  # (points,) ascending
    features: Tensor  # those that move
    values: Tensor  # (points, features that move)

    def points(self, x: Tensor, index: Tensor) -> Tensor:
        """Return these points as whole inputs."""
        return x[self.sample[index]].index_copy_(1, self.features, self.values[index])


def small_grids(box: FeatureBox, x: Tensor, eps: Tensor, most: int) -> Iterator[Grid]:
    """Yield the grids of the samples that have at most `most` points and no continuous feature to move."""
    moves = box.lower < box.upper
    features = (moves & box.whole).any(0).nonzero()[:, 0]
    first, here, last = (
        (end[:, features] * box.steps_per_unit).round_() for end in (box.lower, x, box.upper)
    )
    down, up = (here - first).nan_to_num_(0), (last - here).nan_to_num_(0)
    sizes = (down + up + 1).prod(1)
    possible = ~(moves & ~box.whole).any(1) & ((down + up).sum(1) < most)
    if math.isinf(box.order):
        possible &= sizes <= most
    samples = possible.nonzero()[:, 0]
    costs = box.costs[features] / box.steps_per_unit
    groups = sizes[samples].clamp(max=most).cumsum(0) * max(1, len(features)) // _POINTS_AT_ONCE
    for group in samples.split(groups.unique_consecutive(return_counts=True)[1].tolist()):
        at, steps = _expand(down[group], up[group], costs, eps[group], box.order, most)
        yield Grid(group[at], features, (here[group[at]] + steps) / box.steps_per_unit)


def _expand(
    down: Tensor, up: Tensor, costs: Tensor, eps: Tensor, order: float, most: int
) -> tuple[Tensor, Tensor]:
    """Return each point's sample and steps. Feature by feature, each point takes all steps that ε leaves it.

    No point is ever removed, as it can stay where it is. So a sample is dropped once it has too many.
    """
    sample = torch.arange(len(eps))
    left = (eps * _SLACK) ** order  # unused under ℓ∞, where the box says it all
    levels = []
    for feature, cost in enumerate(costs.tolist()):
        below, above = down[sample, feature], up[sample, feature]
        if not math.isinf(order):
            affordable = (left.clamp(min=0) ** (1 / order) / cost).floor_()
            below, above = below.minimum(affordable), above.minimum(affordable)
        choices = (below + above + 1).long()
        totals = choices.new_zeros(len(eps)).index_add_(0, sample, choices)
        choices *= totals[sample] <= most
        parent = torch.repeat_interleave(choices)
        step = torch.arange(len(parent)) - (choices.cumsum(0) - choices + below)[parent]
        sample, left = sample[parent], left[parent] - (step.abs() * cost) ** order
        levels.append((parent, step))

    steps, index = eps.new_empty(len(sample), len(costs)), torch.arange(len(sample))
    for feature, (parent, step) in reversed(list(enumerate(levels))):
        steps[:, feature], index = step[index], parent[index]
    return sample, steps
