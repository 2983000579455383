"""Errors of a model that has no runtime here. They count only if no rounding could undo them."""

from torch import Tensor

from advaudit.core.classifier import Classifier


def surely_wrong(model: Classifier, x: Tensor, scores: Tensor, y: Tensor) -> Tensor:
    """Where the model's own library would not answer y for the float64 inputs x, whose `scores` are ours."""
    wrong = scores.isfinite().all(1) & (model.rule.predict(scores) != y)
    if wrong.any():
        x, scores, y = x[wrong], scores[wrong], y[wrong]
        error = model.score_error(x)
        wrong[wrong.clone()] = model.rule.loses(scores - error, scores + error, y)
    return wrong
