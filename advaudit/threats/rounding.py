"""Round a proposed point to the numbers that a feature can hold."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_SLACK = 1 + 2.0**-46  # a move of exactly ε must fit here. `Threat.allows` has the last word.


def rounded_towards(values: Tensor, goal: Tensor, dtype: np.dtype[Any]) -> Tensor:
    """Round each value to its neighbour in `dtype` on the side of `goal`."""
    if dtype == np.float64:
        return values
    exact: NDArray[Any] = values.numpy()
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = exact.astype(dtype)
        wanted = goal.numpy() - exact
        away = (nearest - exact) * wanted < 0
        nearest[away] = np.nextafter(nearest[away], np.copysign(np.inf, wanted[away]).astype(dtype))
    return torch.from_numpy(nearest.astype(np.float64))


def whole_steps(wanted: Tensor, cost: Tensor, eps: Tensor, order: float, round_up_from: float) -> Tensor:
    """Round numbers of steps (samples, features), of which each takes `cost` of the ε of its sample.

    All are rounded towards 0. Then those with a fraction of at least `round_up_from` get one more step, the
    largest fractions first, for as long as ε allows.
    """
    size, limit = wanted.abs(), eps[:, None] * _SLACK
    steps = size.floor()
    fraction = size - steps
    more = (fraction >= round_up_from) & ((steps + 1) * cost <= limit)
    if not math.isinf(order):
        spent = (steps * cost) ** order
        left = limit**order - spent.sum(1, keepdim=True)
        extra = ((steps + 1) * cost) ** order - spent
        more &= extra <= left
        ranking = fraction.argsort(dim=1, descending=True, stable=True)
        fits = extra.where(more, 0).gather(1, ranking).cumsum(1) <= left
        more &= torch.zeros_like(more).scatter_(1, ranking, fits)
    return (steps + more) * wanted.sign()
