"""Choose the values of ε for a curve. These are estimates, and enter no bound."""

import math
from contextlib import suppress

import torch
from torch import Tensor

from advaudit.core.dataset import Dataset
from advaudit.core.verdicts import CleanPass
from advaudit.engine.context import Expired, StageContext

_POINTS = 10
_SAMPLES = 64
_BROKEN = 0.75  # the share of samples that a short attack should break at the last point


def sensible_points(context: StageContext, data: Dataset, clean: CleanPass) -> list[float]:
    """Ten round, evenly spaced values, up to where most samples fall to a short attack."""
    threat, control = context.threat, context.control
    correct = (clean.margin > 0).nonzero()[:, 0]
    count = max(4, min(_SAMPLES, 10**10 // context.work))
    index = correct[torch.randperm(len(correct), generator=torch.Generator().manual_seed(0))[:count]]
    # No sensible ε carries a sample further than across the data.
    across = ((clean.high - clean.low) or 1.0) * (threat.reach > 0).double()
    top = float(threat.distance(torch.zeros_like(across), across)) or 1.0
    if len(index):
        target, x, y = context.target, data.take(index).to(control.device), data.y[index].to(control.device)

        def falls(samples: Tensor, eps: Tensor) -> Tensor:
            region = threat.region(x[samples], eps, target.dtype)
            start = torch.zeros_like(region.low)
            return (
                target.descend(x[samples].to(target.dtype), y[samples], region, start, 4).margin == -torch.inf
            )

        # Upwards from small values, since a model may be flat far from the data. Then bisect.
        reach = x.new_full((len(x),), torch.inf)
        with suppress(Expired):
            for octave in range(-16, 1, 2):
                if len(left := reach.isinf().nonzero()[:, 0]):
                    eps = x.new_full((len(left),), top * 2.0**octave)
                    reach[left] = eps.where(falls(left, eps), torch.inf)
            for factor in (2, 2**0.5, 2**0.25) if len(fallen := reach.isfinite().nonzero()[:, 0]) else ():
                reach[fallen] /= factor ** falls(fallen, reach[fallen] / factor).double()
        if reach.isfinite().any():
            top = float(reach[reach.isfinite()].quantile(_BROKEN))
    power = math.floor(math.log10(top / _POINTS))
    spacing = next(
        size for size in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10) if size * 10.0**power * _POINTS >= top * 0.95
    )
    return [float(f"{spacing * number}e{power}") for number in range(1, _POINTS + 1)]
