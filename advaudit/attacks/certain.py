"""Errors of a model that has no runtime here. They count only if no rounding could undo them."""

import numpy as np
import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.families.network.estimator import Estimator
from advaudit.families.network.model import Network
from advaudit.families.network.score_error import score_error


def surely_wrong(model: Classifier, x: Tensor, scores: Tensor, y: Tensor) -> Tensor:
    """Where the model's own library would not answer y for the float64 inputs x, whose `scores` are ours."""
    wrong = scores.isfinite().all(1) & (model.rule.predict(scores) != y)
    if wrong.any():
        function = (model.given(np.dtype(np.float64)) if isinstance(model, Estimator) else model).function
        x, scores, y = x[wrong], scores[wrong], y[wrong]
        if isinstance(function, Network):
            error = 2 * score_error(function, x)  # our own float64 scores are no further off than theirs
        else:
            error = function.score_error(x, torch.zeros_like(x))
        wrong[wrong.clone()] = model.rule.loses(scores - error, scores + error, y)
    return wrong
