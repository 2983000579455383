"""The stages that decide a tree ensemble: at one ε, or by finding each sample's distance to an error."""

import numpy as np
import torch
from torch import Tensor

from advaudit.core.verdicts import Method, Obstacle
from advaudit.engine.batch import Batch
from advaudit.engine.context import StageContext
from advaudit.families.trees.layout import to_float32
from advaudit.families.trees.search import ERROR, UNFINISHED
from advaudit.families.trees.solver import Answers, ensemble_of, radii_in_domain, solve

_WHOLE_SPACE = 1e150  # an ε whose square is still finite
_PRECISION = 2.0**-36  # relative, of an exact distance
_TINY = 1e-30  # LightGBM's thresholds beside zero are smaller, and zero itself is the plainer witness
_ROUNDS = 200


def decide(batch: Batch, allowance: float, proves: bool = True) -> None:
    """Certify or attack each sample at its ε, unless its search takes more than `allowance`."""
    samples, context = batch.open, batch.context
    answers = solve(context, batch.x[samples], batch.y[samples], batch.eps[samples], allowance)
    if proves:
        defined = radii_in_domain(context, batch.x[samples], batch.eps[samples]).isinf()
        batch.certify(samples[answers.safe & defined], Method.BRANCHING)
    samples = samples[answers.found]
    _offer(batch, samples, answers.points[answers.found])
    if len(samples := samples[batch.still_open(samples)]):
        # The point was allowed only by rounding outwards, or the model takes no such number. Look inside.
        narrow = _takes_float32(context)
        for shrink in (0, 2.0**-18) if narrow else (2.0**-40,):
            eps = batch.eps[samples] * (1 - shrink)
            again = solve(context, batch.x[samples], batch.y[samples], eps, allowance, narrow)
            _offer(batch, samples[again.found], again.points[again.found])
            samples = samples[batch.still_open(samples)]
        batch.obstruct(samples, Obstacle.SATURATION if context.model.rule.saturates else Obstacle.ROUNDING)
    context.check()


def _takes_float32(context: StageContext) -> bool:
    return context.model.dtype != np.float64 or ensemble_of(context).float32_data


def _witness_forms(context: StageContext, x: Tensor, points: Tensor) -> list[Tensor]:
    """The points with their moves lengthened to float32 numbers, and as they are if the model takes that.

    The first form stays an error when it is stored or parsed with less precision.
    """
    start, end = x.numpy(), points.numpy()
    moved, rounded = (end != start) & (start == start), end.copy()
    rounded[moved] = to_float32(end[moved], end[moved] - start[moved])
    rounded[moved & (np.abs(end) < _TINY) & (end * start > 0)] = 0
    return [torch.from_numpy(rounded)] + ([] if _takes_float32(context) else [points])


def _offer(batch: Batch, samples: Tensor, points: Tensor) -> None:
    for form in _witness_forms(batch.context, batch.x[samples].cpu(), points):
        left = batch.still_open(samples)
        batch.offer_points(samples[left], form[left.cpu()], Method.BRANCHING_ATTACK)


def measure(batch: Batch, allowance: float) -> None:
    """Record each sample's distance to an error, or the bracket on it that `allowance` affords."""
    context, samples = batch.context, batch.open
    x, y = batch.x[samples].cpu(), batch.y[samples].cpu()
    radii, nearest = distances(context, x, y, batch.eps[samples].cpu(), allowance)
    radii = radii.minimum(radii_in_domain(context, x, radii.clamp(max=_WHOLE_SPACE)))
    batch.certify_radii(samples, radii, Method.BRANCHING)
    samples, x = samples[nearest.found], x[nearest.found]
    for form in _witness_forms(context, x, nearest.points[nearest.found]):
        points = context.threat.representable(x, form, context.model.dtype)
        eps = context.threat.distance(x, points)
        for room in (1, 1 + _PRECISION):  # the computed distance may be a little short
            batch.offer_points(samples, points, Method.BRANCHING_ATTACK, eps * room)
    context.check()


def distances(
    context: StageContext, x: Tensor, y: Tensor, start: Tensor, allowance: float
) -> tuple[Tensor, Answers]:
    """Radii below which there is no error, and the nearest errors that were found.

    ε grows from `start` until there is an error. Then bisection alternates with a search just inside the
    nearest error so far, which proves that one to be the nearest of all as soon as it is.
    """
    safe, limit = torch.full_like(start, -1.0), torch.full_like(start, torch.inf)
    result, points = torch.full_like(y, UNFINISHED, dtype=torch.int8), x.clone()
    eps, left = start.clamp(min=2.0**-60), torch.arange(len(x))
    is_tight = torch.zeros_like(y, dtype=torch.bool)  # the limit is a point's distance, not a failed search
    for turn in range(_ROUNDS):
        if not len(left) or context.closed or context.control.expired:
            break
        answers = solve(context, x[left], y[left], eps[left], allowance)
        distance = context.threat.distance(x[left], answers.points).where(answers.found, torch.inf)
        safe[left] = eps[left].where(answers.safe, safe[left])
        limit[left] = torch.fmin(distance, eps[left]).where(~answers.safe, limit[left])
        is_tight[left] = answers.found | (answers.safe & is_tight[left])
        better = answers.found & ((answers.result == ERROR) | (result[left] != ERROR))
        result[left[better]], points[left[better]] = answers.result[better], answers.points[better]

        inside, low = limit * (1 - _PRECISION), safe.clamp(min=0)
        growing = low * 2 if turn < 12 else low * 2.0**16 if turn < 16 else torch.full_like(low, _WHOLE_SPACE)
        middle = torch.where(limit > 16 * low, limit / 4, (low + limit) / 2)
        eps = torch.where(
            limit.isinf(), growing.clamp(max=_WHOLE_SPACE), inside.where(is_tight & bool(turn % 2), middle)
        )
        left = ((low < inside.where(is_tight, limit * 0.9)) & (safe < _WHOLE_SPACE)).nonzero()[:, 0]
    radii = safe.nextafter(torch.full_like(safe, torch.inf)).clamp_(min=0)
    return radii.masked_fill_(safe >= _WHOLE_SPACE, torch.inf), Answers(result, points)
