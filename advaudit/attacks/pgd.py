"""Projected gradient descent (PGD, Madry et al.) on the margin, for many samples and rivals at once.

As in APGD (Croce and Hein), steps have momentum, each run adapts its own step size, and its best point is
kept. Here the step size shrinks whenever the margin rises, on top of a cosine schedule.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.attacks.model import AttackModel
from advaudit.threats.region import Region

_MOMENTUM = 0.25
_SHRINK, _GROW = 0.75, 1.1  # factors on the step size after the margin has risen, or has not
_LAST_STEP = 0.03  # where the schedule ends, as a share of the first step size
_VERTEX_STEP = 3  # under ℓ1, in units of the step size
_ERROR = 2.0**60  # the loss of any error is at most −_ERROR, which ranks it below every margin
_COMPACT = 0.8  # finished runs leave the batch when no more than this share is still going


class BestPoints(NamedTuple):
    """The best point of each run."""

    perturbation: Tensor  # (runs, 1, features)
    margin: Tensor  # of the row that was attacked; −∞ where the prediction is an error
    promising: Tensor  # it is an error, or so nearly that the runtime's rounding may make it one


class _Runs(NamedTuple):
    """The state of the runs that are in the batch, one row each."""

    number: Tensor  # among all runs
    group: Tensor
    x: Tensor
    y: Tensor
    rivals: Tensor  # which margin rows count
    point: Tensor
    velocity: Tensor
    damping: Tensor  # the adaptive factor on the step size, at most 1
    last_margin: Tensor
    best_point: Tensor
    best_loss: Tensor


def descend(
    model: AttackModel,
    x: Tensor,
    y: Tensor,
    region: Region,
    start: Tensor,
    steps: int,
    which: Tensor | None = None,
    step_size: Tensor | float = 1.5,
    groups: Tensor | None = None,
) -> BestPoints:
    """Lower margin row `which`, or whichever is lowest. `step_size` is the first one, in units of ε.

    A run ends when it finds a clear error, and so do the other runs with the same number in `groups`.
    """
    gradients, rule = model.gradients, model.rule
    points, losses = start.clone(), x.new_full((len(x),), torch.inf)
    numbers, step_sizes = torch.arange(len(x), device=x.device), x.new_ones(len(x)) * step_size
    runs = _Runs(
        number=numbers,
        group=numbers if groups is None else groups,
        x=x,
        y=y,
        rivals=model.threat.rivals(rule, y),
        point=start,
        velocity=torch.zeros_like(start),
        damping=x.new_ones(len(x)),
        last_margin=losses.clone(),
        best_point=start.clone(),
        best_loss=losses.clone(),
    )
    for step in range(steps + 1):
        model.check()
        scores, pullback = gradients.linearise_logits(model.perturb(runs.x, runs.point))
        margins = rule.leads(scores, runs.y).where(runs.rivals, torch.inf)
        row = margins.argmin(1) if which is None else which
        margin = margins.gather(1, row[:, None])[:, 0].nan_to_num_(torch.inf)
        rounding_error = model.resolution * scores.abs().amax(1)
        if step == 0:
            near_zero = rounding_error + rule.head.gap
        is_error = model.threat.is_error(rule.answer(gradients.to_scores(scores)), runs.y)
        loss = torch.where(is_error, (margin.clamp(max=0) - 1) * _ERROR, margin)
        loss.masked_fill_(is_error & (margins.amin(1) < -rounding_error), -torch.inf)
        _keep_best(runs, loss)

        going = ~torch.isin(runs.group, runs.group[runs.best_loss == -torch.inf])
        if step == steps or not going.any():
            break
        gradient = model.gradient(pullback, rule.pressure(scores, runs.y, row))
        schedule = _LAST_STEP + math.cos(math.pi / 2 * step / steps) ** 2
        if region.is_sparse:  # a step that is spread out never reaches the vertex where the lowest point is
            direction = _VERTEX_STEP * region.minimise(gradient)[1]
        else:
            direction = region.steepest_descent(gradient, runs.point)
        runs = _advance(runs, region, direction, margin, step_sizes[runs.number] * schedule)

        if int(going.sum()) <= _COMPACT * len(going):
            points[runs.number], losses[runs.number] = runs.best_point, runs.best_loss
            kept = going.nonzero()[:, 0]
            runs, region = _Runs(*(part[kept] for part in runs)), region[kept]
            which = None if which is None else which[kept]
    points[runs.number], losses[runs.number] = runs.best_point, runs.best_loss
    is_error = losses <= -_ERROR
    promising = is_error | (losses.abs() <= near_zero)
    return BestPoints(points, losses.masked_fill_(is_error, -torch.inf), promising)


def descend_in_parts(
    model: AttackModel,
    x: Tensor,
    y: Tensor,
    region: Region,
    start: Tensor,
    steps: int,
    which: Tensor,
    step_sizes: Tensor,
    groups: Tensor,
    size: int,
) -> BestPoints:
    """`descend` with at most `size` runs in memory. Later runs of a group that has an error are left out."""
    found = BestPoints(start.clone(), x.new_full((len(x),), torch.inf), torch.zeros_like(y, dtype=torch.bool))
    for at in torch.arange(len(x), device=x.device).split(size):
        if len(at := at[~torch.isin(groups[at], groups[found.margin == -torch.inf])]):
            part = descend(
                model, x[at], y[at], region[at], start[at], steps, which[at], step_sizes[at], groups[at]
            )
            found.perturbation[at], found.margin[at], found.promising[at] = part
    return found


def rescored(
    model: AttackModel, x: Tensor, y: Tensor, which: Tensor, found: BestPoints, size: int
) -> BestPoints:
    """Judge in the model's own precision the errors that a coarser copy of it has found."""
    margin = found.margin.clone()
    for at in (margin == -torch.inf).nonzero()[:, 0].split(size):
        if len(at):
            start = found.perturbation[at]
            logits = model.gradients.linearise_logits(model.perturb(x[at], start))[0]
            is_error = model.threat.is_error(model.rule.answer(model.gradients.to_scores(logits)), y[at])
            lead = model.margins(logits, y[at]).gather(1, which[at, None])[:, 0]
            margin[at] = lead.nan_to_num(torch.inf).masked_fill(is_error, -torch.inf)
    return found._replace(margin=margin)


def _keep_best(runs: _Runs, loss: Tensor) -> None:
    better = (loss < runs.best_loss).to(loss.dtype)
    runs.best_point.lerp_(runs.point, better[:, None, None])  # a faster `where`, since the weight is 0 or 1
    torch.minimum(runs.best_loss, loss, out=runs.best_loss)


def _advance(runs: _Runs, region: Region, direction: Tensor, margin: Tensor, step_sizes: Tensor) -> _Runs:
    """Take one step with momentum, and project it back into the region."""
    damping = (runs.damping * torch.where(margin > runs.last_margin, _SHRINK, _GROW)).clamp_(max=1)
    point = torch.addcmul(runs.point, direction, (damping * step_sizes)[:, None, None])
    point = region.project(point.add_(runs.velocity, alpha=_MOMENTUM))
    return runs._replace(point=point, velocity=point - runs.point, damping=damping, last_margin=margin)
