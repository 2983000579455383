"""Turn a proposed step into a witness, or reject it."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from advaudit.attacks.certain import surely_wrong
from advaudit.core.classifier import Classifier
from advaudit.threats.region import rounding
from advaudit.threats.threat import Threat

# Shares of the step to try. The first leaves room for anybody else's rounding of the distance.
_SHARES = (1 - 2**-15, 1 - 2**-40, 1 - 2**-10, 1 - 2**-5)


class Confirmed(NamedTuple):
    """One entry a sample."""

    found: Tensor
    examples: Tensor
    predictions: Tensor
    unprovable: Tensor  # it has no witness, but other rounding would have made one, so no proof exists


def confirm(model: Classifier, threat: Threat, x: Tensor, y: Tensor, eps: Tensor, steps: Tensor) -> Confirmed:
    """Look for a witness near each x + step.

    A witness is a vector of the model's dtype, inside the allowed set, on which the model's own runtime
    errs, whatever the real-valued function says. All tensors are on the CPU, and x and eps are float64.
    """
    shape, scale = type(threat.region(x[:0], eps[:0], torch.float64)), 1.0 if threat.scale is None else threat.scale
    steps = steps.double()
    steps = steps * (eps[:, None] / shape.norm(steps)).nan_to_num_(1).clamp_(max=1) * scale
    examples, predictions = x.clone(), y.clone()
    left, unprovable = torch.arange(len(x)), torch.zeros_like(y, dtype=torch.bool)
    for share in _SHARES:
        start = x[left]
        point = _representable(start, start + share * steps[left], threat, model.dtype)
        moved = point - start if threat.scale is None else ((point - start) / scale).where(point != start, 0)
        inside = shape.norm(moved)[:, 0] * (1 + rounding(threat.dim, torch.float64)) <= eps[left]
        if threat.clip is not None:  # the box may hold no number of the dtype
            inside &= (point == point.clamp(*threat.clip)).all(1)
        predicted = y[left]
        if inside.any():
            predicted[inside] = _predict(model, point[inside], predicted[inside])
        wrong = predicted != y[left]
        if share == _SHARES[1] and (missed := inside & ~wrong).any():  # the longest step
            answers = model.rule.answer(model.function.forward(point[missed]))
            unprovable[left[missed]] = answers != y[left[missed]]
        examples[left[wrong]], predictions[left[wrong]] = point[wrong], predicted[wrong]
        if not len(left := left[~wrong]):
            break
    found = predictions != y
    return Confirmed(found, examples, predictions, unprovable & ~found)


def _predict(model: Classifier, x: Tensor, y: Tensor) -> Tensor:
    """The class that the model gives as it runs, or y where an error is not certain."""
    if model.runtime is not None:
        return torch.from_numpy(model.runtime.predict(x.numpy(), None))
    scores = model.function.forward(x)
    return model.rule.predict(scores).where(surely_wrong(model, x, scores, y), y)


def example_dtype(model: Classifier, threat: Threat) -> np.dtype[Any]:
    """The narrowest type that holds a witness exactly. A frozen feature keeps the data's own value."""
    return np.dtype(np.float64) if threat.scale is not None and not threat.scale.all() else model.dtype


def _representable(start: Tensor, point: Tensor, threat: Threat, dtype: np.dtype[Any]) -> Tensor:
    """`point` inside the box and rounded to `dtype`, towards `start` where that has a choice."""
    if dtype != np.float64:
        point = torch.from_numpy(_rounded_towards(point.numpy(), start.numpy(), dtype))
    if threat.clip is not None:
        ends = np.array(threat.clip, np.float64)
        point = point.clamp(*_rounded_towards(ends, ends[::-1], dtype).tolist())
    return point if threat.scale is None else point.where(threat.scale > 0, start)


def _rounded_towards(values: NDArray[Any], goal: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[np.float64]:
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = values.astype(dtype)
        wanted = goal - values
        away = (nearest - values) * wanted < 0
        nearest[away] = np.nextafter(nearest[away], np.copysign(np.inf, wanted[away]).astype(dtype))
    return nearest.astype(np.float64)
