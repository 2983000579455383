"""Branch and bound with the separable dual. A split only narrows a box, so the root's balls still hold."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from advaudit.core.floats import clamp
from advaudit.engine.branch_budget import BranchBudget
from advaudit.families.network.crown.branch import Bounded, BranchAndBound, Specifications, Subproblems
from advaudit.families.network.crown.branching_heuristic import SplitScores, scored, side_by_side
from advaudit.families.network.crown.layer_bounds import LayerBounds
from advaudit.families.network.dual.ascent import Ascended, Dual, Schedule, ascend, batch_problems, problems
from advaudit.families.network.dual.balls import Ball
from advaudit.families.network.model import MaxPool
from advaudit.families.network.relaxation import NeuronBounds, branching_point

_ROOT = Schedule(steps=30, gives_up=False)
_CHILD = Schedule(steps=6, slope_rate=0.02, ball_rate=0.1, split_rate=0.12, decay=0.8, gives_up=False)


class DualBranching(BranchAndBound):
    def __init__(
        self, root: LayerBounds, balls: list[Ball], specifications: Specifications, budget: BranchBudget
    ) -> None:
        super().__init__(root, specifications, budget)
        self.balls = balls

    @property
    def batch_size(self) -> int:
        return max(2, batch_problems(self.root.graph))

    def search(self) -> None:
        """Work until the budget has no active sample."""
        self._search(self._bound_roots)

    def _bound_roots(self, part: Tensor) -> Bounded:
        dual = problems(self.root, self.balls, self.specifications, part)
        boxes = self._by_layer(self.neurons.pick(self.specifications.sample[part]))
        bounded = _bounded(dual, boxes, ascend(dual, dual.start(), _ROOT))
        scores = bounded.scores()  # now, so that only these are kept while the other roots are bounded
        return bounded._replace(scores=lambda: scores)

    def _bound(self, subproblems: Subproblems) -> Bounded:
        neurons, constraints = self._restricted(subproblems)
        boxes = self._by_layer(neurons)
        dual = problems(
            self.root, self.balls, self.specifications, subproblems.specification, boxes, constraints
        )
        start = torch.cat([subproblems.start.to(dual.offset.dtype), subproblems.splits.multiplier], 1)
        return _bounded(dual, boxes, ascend(dual, start[:, None], _CHILD))


def _bounded(dual: Dual, boxes: list[NeuronBounds], found: Ascended) -> Bounded:
    start, multipliers = found.point[:, 0].tensor_split([found.changes.shape[-1] + len(boxes)], -1)
    packed = start.clamp(-1000, 1000).half()
    return Bounded(found.bound, found.perturbation, multipliers, packed, partial(_scores, dual, boxes, found))


def _scores(dual: Dual, boxes: list[NeuronBounds], found: Ascended) -> SplitScores:
    """A neuron's loss is how far its term, at the worst perturbation, lies above its minimum."""
    layers = []
    changes = found.changes.split([len(layer.bias) for layer in dual.layers], -1)
    for index, layer in enumerate(dual.layers):
        box, (w, g, ball, later) = boxes[index].pick(found.remaining), found.multipliers[index]
        worst, output = clamp(box.centre + changes[index], box.lower, box.upper), layer.activate(box.centre)
        point = branching_point(layer.nonlinearity, box)
        if isinstance(layer.nonlinearity, MaxPool):  # the bound is exact for a window, given its multipliers
            unit = g.abs()
            loss = unit * (worst - box.centre - found.minima[index].inputs).abs()
        else:
            unit, moved = w.abs(), torch.stack([worst, point])
            a, h = moved - box.centre, layer.activate(moved) - output
            at_worst, at_point = (w - later / 2 * h) * h + (ball / 2 * a - g) * a - found.minima[index].values
            # The term's height at the branching point counts only if the worst perturbation comes near it.
            loss = at_worst + 2 * torch.minimum(at_point, 4 * at_worst)
        layers.append(scored(layer, box, loss.clamp_(min=0), point, unit))
    remaining = side_by_side(layers)
    everyone = (part.new_zeros(len(found.bound), *part.shape[1:]) for part in remaining)
    return SplitScores(
        *(full.index_copy_(0, found.remaining, part) for full, part in zip(everyone, remaining, strict=True))
    )
