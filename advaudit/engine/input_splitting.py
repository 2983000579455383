"""Branch and bound on the input. It suits few features, and any model that can bound its margins."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.engine.branch_budget import BranchBudget
from advaudit.threats.region import Region

_MEMORY = 2**24  # numbers in waiting boxes, past which the search goes depth first


class BoxBounds(NamedTuple):
    proven: Tensor
    bound: Tensor  # of the weakest margin row
    slopes: Tensor  # (boxes, 1, features): that row's relaxation


def split_inputs(
    judge: Callable[[Tensor, Region], BoxBounds],
    region: Region,
    influence: Tensor,
    ledger: BranchBudget,
    size: int,
) -> None:
    """Halve boxes until the ledger has no sample left open, `size` boxes at a time.

    `judge(samples, boxes)` bounds the margins; `influence` says how much each feature can move the model.
    """
    queue: list[tuple[Tensor, ...]] = []

    def examine(sample: Tensor, boxes: Region) -> tuple[Tensor, tuple[Tensor, ...]]:
        proven, bound, slopes = judge(sample, boxes)
        bound = bound.clamp(max=0).masked_fill_(proven | boxes.is_empty, 1)
        left = (bound <= 0).nonzero()[:, 0]
        sample, boxes, slopes = sample[left], boxes[left], slopes[left].nan_to_num(0, 0, 0)
        ledger.probe(sample, boxes.minimise(slopes)[1])
        pull = slopes.abs()
        weight = pull / pull.amax(-1, keepdim=True).clamp(min=1e-30) + influence / influence.max().clamp(
            min=1e-30
        )
        width = boxes.high - boxes.low
        width *= width > 16 * torch.finfo(width.dtype).eps * boxes.eps
        score, feature = (weight * width).max(-1, keepdim=True)
        ledger.stuck(sample[score.flatten() <= 0])
        return bound, (sample, bound[left], boxes.low, boxes.high, feature)

    samples = torch.arange(len(region), device=region.eps.device)
    bound, waiting = examine(samples, region)
    ledger.opened(samples, bound)
    queue.append(waiting)
    while queue:
        deep = sum(part[2].numel() for part in queue) > _MEMORY
        taken = [queue.pop(-deep)]
        while queue and sum(len(part[0]) for part in taken) < size:
            taken.append(queue.pop(-deep))
        boxes = [torch.cat(parts) for parts in zip(*taken, strict=True)]
        order = ledger.alive[boxes[0]].nonzero()[:, 0]
        if len(order) > size:
            queue.insert(len(queue) * deep, tuple(part[order[size:]] for part in boxes))
        if len(order):
            sample, parents, low, high, feature = (part[order[:size]] for part in boxes)
            middle = ((low + high) / 2).gather(-1, feature)
            low, high = (
                torch.cat([low, low.scatter(-1, feature, middle)]),
                torch.cat([high.scatter(-1, feature, middle), high]),
            )
            halves = replace(region, low=low, high=high, eps=region.eps[sample.repeat(2)])
            bound, waiting = examine(sample.repeat(2), halves)
            ledger.split(sample, parents, bound.view(2, -1))
            queue.append(waiting)
Judged = BoxBounds  # TEMP
