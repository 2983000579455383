"""The stages that look for witnesses."""

import torch
from torch import Tensor

from advaudit.attacks.edges import corners, shaken
from advaudit.attacks.search import search
from advaudit.core.verdicts import Method
from advaudit.core.work import batch_size
from advaudit.engine.batch import Batch

_NEAR = 0.1  # a near miss leaves at most this share of the clean lead
_DEEPENING = 8  # steps of descent from a near miss
_MOST_SHAKES, _SHAKING_WORK = 40, 2 * 10**8  # tries around a near miss, and the work that a batch's may take


def _size(batch: Batch) -> int:
    return batch_size(batch.context.model.function.width, batch.x.device)


def short_attack(batch: Batch, steps: int) -> None:
    """A few steps from each sample, against the nearest rival."""
    follow(batch, batch.open, None, None, steps, Method.SHORT_ATTACK)


def follow(
    batch: Batch, samples: Tensor, starts: Tensor | None, which: Tensor | None, steps: int, method: str
) -> None:
    """Descend on margin rows `which` from `starts`, the corners that a relaxation points at."""
    target = batch.context.target
    for first in range(0, len(samples), _size(batch)):
        part = slice(first, first + _size(batch))
        region = batch.region(samples[part], target.dtype)
        start = (
            torch.zeros_like(region.low) if starts is None else region.project(starts[part].to(target.dtype))
        )
        x, y = batch.x[samples[part]].to(target.dtype), batch.y[samples[part]]
        found = target.descend(x, y, region, start, steps, None if which is None else which[part], 1.0)
        batch.offer(samples[part][found.worth_a_try], found.step[found.worth_a_try], method)


def full_attack(batch: Batch, passes: int) -> None:
    """Each rival in turn, with restarts."""
    target, samples = batch.context.target, batch.open
    x, region = batch.x[samples].to(target.dtype), batch.region(samples, target.dtype)
    y = batch.y[samples]

    def report(owners: Tensor, steps: Tensor) -> None:
        batch.offer(samples[owners], steps, Method.FULL_ATTACK)

    best = search(target, x, y, region, passes, batch.generator, _size(batch), report)
    for part in batch.still_open(samples).nonzero()[:, 0].split(_size(batch)):
        if len(part):
            lead, clean = (target.lead(x[part], y[part], steps) for steps in (best[part], 0 * best[part]))
            near = part[
                (lead <= _NEAR * clean.abs() + target.rule.head.gap) | batch.obstructed[samples[part]]
            ]
            _press(batch, samples[near], best[near], Method.FULL_ATTACK)


def linear_edges(batch: Batch) -> None:
    """For what an exact closed form leaves open, where only rounding and saturation can cause an error."""
    target = batch.context.target
    for samples in batch.open.split(_size(batch)) if len(batch.open) else ():
        x, y, region = (
            batch.x[samples].to(target.dtype),
            batch.y[samples],
            batch.region(samples, target.dtype),
        )
        best, lowest = torch.zeros_like(region.low), x.new_full((len(x),), torch.inf)
        for steps in corners(target, x, y, region):
            lead = target.lead(x, y, steps)
            better = lead < lowest
            best[better], lowest[better] = steps[better], lead[better]
        _press(batch, samples, best, Method.CLOSED_FORM_ATTACK)


def _press(batch: Batch, samples: Tensor, steps: Tensor, method: str) -> None:
    """Take near misses as far as they go, and let the runtime judge them and their neighbours."""
    if not len(samples):
        return
    target = batch.context.target.persistent
    x, region = batch.x[samples].to(target.dtype), batch.region(samples, target.dtype)
    steps = target.descend(x, batch.y[samples], region, steps, _DEEPENING, stride=0.25).step
    batch.offer(samples, steps, method)
    shakes = min(_MOST_SHAKES, 1 + _SHAKING_WORK // (len(samples) * batch.context.work))
    for number in range(shakes if batch.context.model.runtime else 0):
        batch.context.check()
        left = batch.still_open(samples)
        batch.offer(samples[left], shaken(steps[left], number, batch.generator), method)
