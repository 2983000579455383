"""Lower bounds on λ⁺ and L_m: slopes between real points of the domain, from a short gradient search."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from advaudit.bounds.minimax.domain import InputBall
from advaudit.bounds.minimax.losses import Loss
from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset
from advaudit.core.function import DifferentiableFunction

MOST_STARTS = 64
WORK = 2**26  # multiplications in one pass over the starts
NUMBERS = 2**21  # held in one pass
STEP_SIZES = (1e-3, 0.1, 0.4, 1.0, 1.0, 1.0, 1.0)  # shares of the Newton step to the worst margin
CHORDS = (1e-2, 1e-5)  # chord lengths, as shares of the domain's radius
SHORTEST = 1e-7  # over a shorter chord, a slope could be mostly rounding
ROUNDING = 1e-12  # a margin's rounding, relative to the size of its terms


class Slopes(NamedTuple):
    loss: float  # at most λ⁺
    margin: float  # at most L_m


class _Points(NamedTuple):
    x: Tensor
    margin: Tensor
    gradient: Tensor
    rounding_error: Tensor  # of the margin


def steepest(
    model: Classifier, data: Dataset, margin: Tensor, loss: Loss, domain: InputBall, seed: int
) -> Slopes:
    """Find steep slopes by relabelling every sample, and by gradient descent on the margins of a few."""
    loss_slope, margin_slope = float(loss.relabelling(margin).max()), 0.0
    if not isinstance(model.function, DifferentiableFunction):
        return Slopes(loss_slope, margin_slope)
    index = _starts(model, margin, seed)
    y = data.y[index]
    start = here = sharpest = _evaluate(model, data.take(index), y)
    for step_size in STEP_SIZES if model.function.cost <= 4 * WORK else STEP_SIZES[:1]:
        change = _newton_step(here, loss.worst_margin, domain)
        before, here = here, _evaluate(model, domain.move(here.x, step_size * change), y)
        rise = loss(here.margin + here.rounding_error) - loss(start.margin - start.rounding_error)
        loss_slope = max(loss_slope, _slope(rise, start, here, domain))
        margin_slope = max(margin_slope, _margin_slope(before, here, domain))
        if here.gradient.norm(dim=1).max() > sharpest.gradient.norm(dim=1).max():
            sharpest = here

    # A gradient at a kink need not be a slope that the function has, so measure a short chord along it.
    best = sharpest.gradient.norm(dim=1).topk(min(4, len(y))).indices
    direction = torch.nn.functional.normalize(sharpest.gradient[best], eps=1e-300)
    for share in CHORDS if model.function.cost <= 4 * WORK else ():
        change = share * domain.radius * direction
        low = _evaluate(model, domain.move(sharpest.x[best], -change), y[best])
        high = _evaluate(model, domain.move(low.x, change), y[best])
        margin_slope = max(margin_slope, _margin_slope(low, high, domain))
    return Slopes(loss_slope, margin_slope)


def _starts(model: Classifier, margin: Tensor, seed: int) -> Tensor:
    """Pick the correct samples with the smallest margins, where the loss rises at once, and random ones."""
    count = max(
        1, min(MOST_STARTS, WORK // model.function.cost, NUMBERS // model.function.width, len(margin))
    )
    close = torch.where(margin > 0, margin, torch.inf).topk((count + 1) // 2, largest=False).indices
    others = np.random.default_rng(seed).choice(len(margin), count // 2, replace=False)
    return torch.cat([close, torch.from_numpy(others)])


def _evaluate(model: Classifier, x: Tensor, y: Tensor) -> _Points:
    assert isinstance(model.function, DifferentiableFunction)
    scores, pullback = model.function.linearise(x)
    margin, which = model.rule.margins(scores, y).min(1)
    gradient = pullback(model.rule.row(y, which)).nan_to_num(0, 0, 0)
    return _Points(x, margin, gradient, ROUNDING * (scores.abs().amax(1) + (gradient * x).abs().sum(1)))


def _newton_step(points: _Points, target: float, domain: InputBall) -> Tensor:
    """Return the change that would move the margin to `target`, along the features that have room."""
    gradient = points.gradient * domain.threat.has_room(points.x, -points.gradient)
    size: Tensor = gradient.norm(dim=1, keepdim=True)
    length = ((points.margin[:, None] - target).abs() / size).clamp(max=2 * domain.radius)
    return (-gradient / size * length).nan_to_num(0, 0, 0)


def _slope(rise: Tensor, start: _Points, end: _Points, domain: InputBall) -> float:
    length = (end.x - start.x).norm(dim=1)
    slopes = torch.where(length > SHORTEST * domain.radius, rise / length, 0).nan_to_num(0, 0, 0)
    return max(0.0, float(slopes.max()) * (1 - ROUNDING))


def _margin_slope(start: _Points, end: _Points, domain: InputBall) -> float:
    return _slope(
        (end.margin - start.margin).abs() - end.rounding_error - start.rounding_error, start, end, domain
    )
