"""Branch and bound on the input. It suits few features, and any model that can bound its margins.

Where a feature holds whole numbers, a split leaves out the gap between two of them.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.engine.branch_budget import BranchBudget
from advaudit.threats.region import Region

_MEMORY = 2**24  # numbers in waiting boxes, past which the search goes depth first
_FRACTIONAL = 16  # the preference for a whole-number feature whose worst value lies between two steps


class BoxBounds(NamedTuple):
    """What one pass of a prover says about each box."""

    proven: Tensor
    bound: Tensor  # of the weakest margin row
    coefficients: Tensor  # (boxes, 1, features): that row's linear lower bound


class _Boxes(NamedTuple):
    """Unproven boxes, each with the feature along which to split it, and where."""

    sample: Tensor
    bound: Tensor
    low: Tensor
    high: Tensor
    feature: Tensor
    cut: Tensor

    def pick(self, index: Tensor) -> _Boxes:
        return _Boxes(*(part[index] for part in self))

    def halves(self, region: Region) -> Region:
        """All the lower halves, then all the upper ones. `region` is that of the samples."""
        below = above = self.cut
        if region.steps is not None:
            step = region.steps[self.feature]
            below, above = (end.where(step > 0, self.cut) for end in _steps_around(self.cut, step))
        low = torch.cat([self.low, self.low.scatter(-1, self.feature, above)])
        high = torch.cat([self.high.scatter(-1, self.feature, below), self.high])
        return replace(region, low=low, high=high, eps=region.eps[self.sample.repeat(2)])


def split_inputs(
    bound_boxes: Callable[[Tensor, Region], BoxBounds],
    region: Region,
    influence: Tensor,
    budget: BranchBudget,
    size: int,
) -> None:
    """Halve boxes until the budget has no active sample, `size` boxes at a time.

    `bound_boxes(samples, boxes)` bounds the margins. `influence` is how far each feature can move the model.
    """
    queue: deque[_Boxes] = deque()

    def examine(sample: Tensor, boxes: Region) -> Tensor:
        """Bound the boxes, try the worst corners of the unproven ones, and queue those."""
        proven, bound, coefficients = bound_boxes(sample, boxes)
        bound = bound.clamp(max=0).masked_fill_(proven | boxes.is_empty, 1)
        unproven = (bound <= 0).nonzero()[:, 0]
        sample, boxes = sample[unproven], boxes[unproven]
        coefficients = coefficients[unproven].nan_to_num(0, 0, 0)
        worst = boxes.minimise(coefficients)[1]
        budget.probe(sample, worst)
        scores, cuts = _split_scores(boxes, coefficients, influence), (boxes.low + boxes.high) / 2
        if boxes.steps is not None:
            scores, cuts = _on_grid(boxes, boxes.steps, worst, scores, cuts)
        score, feature = scores.max(-1, keepdim=True)
        budget.stuck(sample[score.flatten() <= 0])
        queue.append(
            _Boxes(sample, bound[unproven], boxes.low, boxes.high, feature, cuts.gather(-1, feature))
        )
        return bound

    samples = torch.arange(len(region), device=region.eps.device)
    budget.opened(samples, examine(samples, region))
    while queue:
        parents = _dequeue(queue, budget.active, size)
        if len(parents.sample):
            bound = examine(parents.sample.repeat(2), parents.halves(region))
            budget.split(parents.sample, parents.bound, bound.view(2, -1))


def _split_scores(boxes: Region, coefficients: Tensor, influence: Tensor) -> Tensor:
    """Each feature's width, weighted by its coefficient and its influence. It is 0 if too narrow to halve."""
    sizes = coefficients.abs()
    weight = sizes / sizes.amax(-1, keepdim=True).clamp(min=1e-30)
    weight = weight + influence / influence.max().clamp(min=1e-30)
    width = boxes.high - boxes.low
    too_narrow = width <= 16 * torch.finfo(width.dtype).eps * boxes.eps
    return weight * width.masked_fill_(too_narrow, 0)


def _on_grid(
    boxes: Region, steps: Tensor, worst: Tensor, scores: Tensor, cuts: Tensor
) -> tuple[Tensor, Tensor]:
    """Cut whole-number features between two steps: those around the worst point, or else the middle ones."""
    whole, position = steps > 0, worst / steps
    first, last = (boxes.low / steps).round(), (boxes.high / steps).round()
    fractional = whole & ((position - position.round()).abs() > 0.01) & (first < position) & (position < last)
    between = (position.where(fractional, (first + last) / 2).floor() + 0.5) * steps
    scores = scores.where(~fractional, scores * _FRACTIONAL).masked_fill_(whole & (first >= last), 0)
    return scores, between.to(cuts.dtype).where(whole, cuts)


def _steps_around(cut: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
    """The multiples of `step` just below and just above the cut, each rounded towards the other."""
    count = (cut / step).floor()
    pad = step * (2.0**-30 + 4 * torch.finfo(cut.dtype).eps * (count.abs() + 1))
    return (count * step + pad).to(cut.dtype), ((count + 1) * step - pad).to(cut.dtype)


def _dequeue(queue: deque[_Boxes], active: Tensor, size: int) -> _Boxes:
    """Up to `size` boxes of active samples: the oldest, or the newest if memory is short."""
    if sum(part.low.numel() for part in queue) > _MEMORY:
        take, put_back = queue.pop, queue.append
    else:
        take, put_back = queue.popleft, queue.appendleft
    taken = [take()]
    while queue and sum(len(part.sample) for part in taken) < size:
        taken.append(take())
    boxes = _Boxes(*map(torch.cat, zip(*taken, strict=True)))
    wanted = active[boxes.sample].nonzero()[:, 0]
    if len(wanted) > size:
        put_back(boxes.pick(wanted[size:]))
    return boxes.pick(wanted[:size])
