"""The stages that look for witnesses."""

import torch
from torch import Tensor

from advaudit.attack.search import search
from advaudit.cascade.bench import Batch
from advaudit.outcome import Method
from advaudit.work import batch_size


def _size(batch: Batch) -> int:
    return batch_size(batch.bench.model.function.width, batch.x.device)


def short_attack(batch: Batch, steps: int) -> None:
    """A few steps from each sample, against the nearest rival."""
    follow(batch, batch.open, None, None, steps, Method.SHORT_ATTACK)


def follow(
    batch: Batch, samples: Tensor, starts: Tensor | None, which: Tensor | None, steps: int, method: str
) -> None:
    """Descend on margin rows `which` from `starts`, the corners that a relaxation points at."""
    target = batch.bench.target
    for first in range(0, len(samples), _size(batch)):
        part = slice(first, first + _size(batch))
        region = batch.region(samples[part], target.dtype)
        start = (
            torch.zeros_like(region.low) if starts is None else region.project(starts[part].to(target.dtype))
        )
        x, y = batch.x[samples[part]].to(target.dtype), batch.y[samples[part]]
        found = target.descend(x, y, region, start, steps, None if which is None else which[part], 1.0)
        wrong = found.margin == -torch.inf
        batch.offer(samples[part][wrong], found.step[wrong], method)


def full_attack(batch: Batch, passes: int) -> None:
    """Each rival in turn, with restarts."""
    target, samples = batch.bench.target, batch.open
    x, region = batch.x[samples].to(target.dtype), batch.region(samples, target.dtype)
    for owners, steps in search(target, x, batch.y[samples], region, passes, batch.generator, _size(batch)):
        batch.offer(samples[owners], steps, Method.FULL_ATTACK)
