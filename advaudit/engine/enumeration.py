"""Decide small grids of whole numbers by running the model on every point. This serves every family."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from advaudit.attacks.confirm import judge
from advaudit.core.verdicts import Method
from advaudit.core.work import batch_size
from advaudit.engine.batch import Batch
from advaudit.engine.stage import Stage, StagePlan
from advaudit.threats.grid import Grid, small_grids

_LEVELS = {"fast": 1, "standard": 2, "thorough": 3}
_MOST_POINTS, _MOST_WORK = 2**12, 2**32  # for each sample at the first level; each next has 16 times both
_LEAST_POINT_WORK = 10**5  # what listing and judging a point costs, however small the model


def with_enumeration(stages: Iterator[Stage], plan: StagePlan) -> Iterator[Stage]:
    """Return a family's stages, with enumerations among them if the threat has whole numbers.

    The family's cheap proofs on the continuous hull come first. Small grids are enumerated before its first
    expensive stage, and larger ones before each round of its last resort.
    """
    levels = _LEVELS.get(plan.effort, 0) if plan.context.threat.has_whole_numbers else 0
    level = 0
    for number, stage in enumerate(stages):
        is_cheap = not number or stage.bisects or stage.exhaustive
        if levels and not level and not is_cheap:
            yield _stage(plan, level)
            level += 1
        if 0 < level < levels and stage.last_resort:
            yield _stage(plan, level)
            level += 1
        yield stage
    yield from (_stage(plan, later) for later in range(level, levels))


def _stage(plan: StagePlan, level: int) -> Stage:
    work = max(plan.context.work, _LEAST_POINT_WORK)
    most = max(1, min(_MOST_POINTS, _MOST_WORK // work)) * 16**level
    return Stage(
        Method.ENUMERATION,
        partial(enumerate_grids, most=most),
        plan.task_size(most * work // 16),
        bisects=True,
    )


def enumerate_grids(batch: Batch, most: int) -> None:
    """Decide each open sample that has at most `most` allowed points."""
    samples = batch.open
    x, eps = batch.x[samples].cpu(), batch.eps[samples].cpu()
    for grid in small_grids(batch.context.threat.feature_box(x, eps), x, eps, most):
        _decide(batch, samples, grid, x, eps)


def _decide(batch: Batch, samples: Tensor, grid: Grid, x: Tensor, eps: Tensor) -> None:
    model, threat, y = batch.context.model, batch.context.threat, batch.y[samples].cpu()
    safe = torch.zeros(len(x), dtype=torch.bool).index_fill_(0, grid.sample, True)
    size = batch_size(model.function.width + len(model.rule.classes) ** 2, "cpu")
    for index in torch.arange(len(grid.sample)).split(size):
        batch.context.check()
        index = index[batch.still_open(samples).cpu()[grid.sample[index]]]
        if not len(index):
            continue
        at, points = grid.sample[index], grid.points(x, index)
        is_error, is_safe = judge(model, threat, points, y[at])
        doubtful = (~is_safe).nonzero()[:, 0]
        doubtful = doubtful[threat.allows(x[at[doubtful]], points[doubtful], eps[at[doubtful]])]
        safe[at[doubtful]] = False
        errors = doubtful[is_error[doubtful]]
        nearest = _first_of_each(at[errors], threat.distance(x[at[errors]], points[errors]))
        batch.offer_points(samples[at[errors[nearest]]], points[errors[nearest]], Method.ENUMERATION)
    batch.certify(samples[safe.to(samples.device)], Method.ENUMERATION)


def _first_of_each(groups: Tensor, keys: Tensor) -> Tensor:
    """Return the position of the smallest key in each group."""
    order = keys.argsort(stable=True)
    order = order[groups[order].argsort(stable=True)]
    sizes = groups[order].unique_consecutive(return_counts=True)[1]
    return order[sizes.cumsum(0) - sizes]
