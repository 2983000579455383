"""Turn what an attack proposes into a witness, or reject it.

A witness is an allowed point of the model's dtype on which the model's own runtime errs, whatever the
real-valued function says. All tensors here are on the CPU, and x and eps are float64.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.threats.threat import Threat

# Shares of a perturbation to try. The first leaves room for anybody else's rounding of the distance.
_LONGEST = 1 - 2**-40
_SHARES = (1 - 2**-15, _LONGEST, 1 - 2**-10, 1 - 2**-5)
_ROUND_UP_FROM = (0.5, 0.01, 0.25, 0.99)  # with each share, the fraction that takes a whole number a step on


class Confirmed(NamedTuple):
    """One entry for each sample. Without a witness, the example is x and the prediction is y."""

    found: Tensor
    examples: Tensor
    predictions: Tensor
    unprovable: Tensor  # it has no witness, but other rounding would have made one, so no proof exists


def confirm(
    model: Classifier,
    threat: Threat,
    x: Tensor,
    y: Tensor,
    eps: Tensor,
    perturbations: Tensor,
    find_unprovable: bool = True,
) -> Confirmed:
    """Look for a witness at or just short of each perturbation.

    Only `find_unprovable` costs a float64 pass of a model that has a runtime. It is of use only to provers.
    """
    found, unprovable = torch.zeros(2, len(x), dtype=torch.bool)
    examples, predictions, left = x.clone(), y.clone(), torch.arange(len(x))
    for share, round_up_from in zip(_SHARES, _ROUND_UP_FROM, strict=True):
        start, labels, budgets = x[left], y[left], eps[left]
        proposed = perturbations[left].double()
        points = threat.nearest_allowed(start, proposed, budgets, model.dtype, share, round_up_from)
        allowed = threat.allows(start, points, budgets)
        predicted = _predict(model, threat, points, labels, allowed)
        is_error = threat.is_error(predicted, labels)
        if find_unprovable and share == _LONGEST and (missed := allowed & ~is_error).any():
            answers = model.rule.answer(model.function.forward(points[missed]))
            unprovable[left[missed]] = threat.is_error(answers, labels[missed])
        hits, left = left[is_error], left[~is_error]
        found[hits], examples[hits], predictions[hits] = True, points[is_error], predicted[is_error]
        if not len(left):
            break
    return Confirmed(found, examples, predictions, unprovable & ~found)


def confirm_points(
    model: Classifier, threat: Threat, x: Tensor, y: Tensor, eps: Tensor, points: Tensor
) -> Confirmed:
    """Check points that must not be shortened, such as those just past a tree's thresholds.

    A point is changed only where it leaves the valid range, moves a frozen feature or is no number of the
    model's dtype. A model that has a runtime is evaluated by that alone.
    """
    points = threat.representable(x, points.double(), model.dtype)
    predicted = _predict(model, threat, points, y, threat.allows(x, points, eps))
    found = threat.is_error(predicted, y)
    return Confirmed(
        found, points.where(found[:, None], x), predicted.where(found, y), torch.zeros_like(found)
    )


def surely_wrong(model: Classifier, threat: Threat, x: Tensor, scores: Tensor, y: Tensor) -> Tensor:
    """Return the errors of a model without a runtime that no rounding in its own library could undo.

    `scores` are our float64 scores at x.
    """
    wrong = scores.isfinite().all(1) & threat.is_error(model.rule.predict(scores), y)
    if wrong.any():
        x, scores, y = x[wrong], scores[wrong], y[wrong]
        error = model.score_error(x)
        wrong[wrong.clone()] = threat.is_certain_error(model.rule, scores - error, scores + error, y)
    return wrong


def judge(model: Classifier, threat: Threat, points: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Return where the model as it runs certainly errs, and where it certainly does not.

    Without a runtime, a point whose class depends on the library's rounding is neither.
    """
    if model.runtime is not None:
        predicted = torch.from_numpy(model.runtime.predict(points.numpy(), None))
        is_error, answers = threat.is_error(predicted, y), predicted >= 0
        return is_error & answers, ~is_error & answers
    scores = model.function.forward(points)
    error = model.function.score_error(points) + scores.abs() * 2.0**-50

    def lowest(at: Tensor | slice, rows: Tensor) -> Tensor:
        return (rows @ scores[at, :, None] - rows.abs() @ error[at, :, None])[..., 0]

    is_safe = model.rule.proves(lowest, lowest(slice(None), model.rule.rows(y)), y)
    return surely_wrong(model, threat, points, scores, y), is_safe


def _predict(model: Classifier, threat: Threat, points: Tensor, y: Tensor, allowed: Tensor) -> Tensor:
    """Return the class that the model gives as it runs, or y where a point or its error is in doubt."""
    predicted = y.clone()
    if allowed.any():
        points, y = points[allowed], y[allowed]
        if model.runtime is not None:
            answers = torch.from_numpy(model.runtime.predict(points.numpy(), None))
            predicted[allowed] = answers.where(answers >= 0, y)
        else:
            scores = model.function.forward(points)
            certain = surely_wrong(model, threat, points, scores, y)
            predicted[allowed] = model.rule.predict(scores).where(certain, y)
    return predicted
