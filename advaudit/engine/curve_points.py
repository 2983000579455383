"""Choose the values of ε for a curve. These are estimates, and enter no bound."""

import math
from contextlib import suppress

import torch
from torch import Tensor

from advaudit.attacks.pgd import descend
from advaudit.core.dataset import Dataset
from advaudit.core.verdicts import CleanPass
from advaudit.engine.context import Expired, StageContext
from advaudit.engine.family import Family

_POINTS = 10
_SPACINGS = (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10)  # times a power of ten
_FEWEST_SAMPLES, _MOST_SAMPLES, _WORK = 4, 64, 10**10
_STEPS = 4
_BROKEN = 0.75  # the share of samples that a short attack should break at the last point


def sensible_points(family: Family, context: StageContext, data: Dataset, clean: CleanPass) -> list[float]:
    """Return ten round, evenly spaced values, up to where a short attack breaks most samples.

    A model without gradients gets them up to most samples' certified radii, or else across the data.
    """
    threat = context.threat
    across = ((clean.high - clean.low) or 1.0) * (threat.reach > 0).double()
    top = float(threat.distance(torch.zeros_like(across), across)) or 1.0
    if context.gradients is not None:
        distances = _attack_distances(context, data, clean, top)
    elif (own := family.typical_distances(context, *_some_correct(context, data, clean), top)) is not None:
        distances = own[own > 0]
    else:
        distances = clean.radius[clean.radius > 0]
    if distances.isfinite().any():
        top = float(distances[distances.isfinite()][: 2**24].quantile(_BROKEN))  # torch's limit on the size
    power = math.floor(math.log10(top / _POINTS))
    spacing = next(size for size in _SPACINGS if size * 10.0**power * _POINTS >= top * 0.95)
    return [float(f"{spacing * number}e{power}") for number in range(1, _POINTS + 1)]


def _some_correct(context: StageContext, data: Dataset, clean: CleanPass) -> tuple[Tensor, Tensor]:
    """Return a few samples that the model gets right, and their labels."""
    correct = (clean.margin > 0).nonzero()[:, 0]
    count = max(_FEWEST_SAMPLES, min(_MOST_SAMPLES, _WORK // context.work))
    index = correct[torch.randperm(len(correct), generator=torch.Generator().manual_seed(0))[:count]]
    return data.take(index), data.y[index]


def _attack_distances(context: StageContext, data: Dataset, clean: CleanPass, largest: float) -> Tensor:
    """Estimate the least ε ≤ `largest` at which PGD breaks each of a few correct samples, or return ∞."""
    model = context.attack_model
    x, y = (part.to(model.device) for part in _some_correct(context, data, clean))
    if not len(x):
        return torch.zeros(0)

    def breaks(samples: Tensor, eps: Tensor) -> Tensor:
        region = context.threat.region(x[samples], eps, model.dtype)
        start = torch.zeros_like(region.low)
        found = descend(model, x[samples].to(model.dtype), y[samples], region, start, _STEPS)
        return found.margin == -torch.inf

    # Go upwards from small values, since a model may be flat far from the data. Then bisect on log ε.
    distances = x.new_full((len(x),), torch.inf)
    with suppress(Expired):
        for octave in range(-16, 1, 2):
            if len(unbroken := distances.isinf().nonzero()[:, 0]):
                eps = x.new_full((len(unbroken),), largest * 2.0**octave)
                distances[unbroken] = eps.where(breaks(unbroken, eps), torch.inf)
        if len(broken := distances.isfinite().nonzero()[:, 0]):
            for factor in (2, 2**0.5, 2**0.25):
                smaller = distances[broken] / factor
                distances[broken] = smaller.where(breaks(broken, smaller), distances[broken])
    return distances
