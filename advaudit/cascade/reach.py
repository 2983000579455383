"""Choose the values of ε for a curve. These are estimates, and enter no bound."""

import math

import torch

from advaudit.cascade.bench import Bench, Expired
from advaudit.cascade.outcome import Clean, Control
from advaudit.dataset import Dataset
from advaudit.model import Model
from advaudit.region import Region
from advaudit.threat import Threat

_POINTS = 10
_SAMPLES = 64
_BROKEN = 0.9  # the share of samples that a short attack should break at the last point


def sensible_points(
    model: Model, data: Dataset, threat: Threat, clean: Clean, control: Control
) -> list[float]:
    """Ten round, evenly spaced values, up to where most samples fall to a short attack."""
    bench = Bench(model, threat, control)
    correct = (clean.margin > 0).nonzero()[:, 0]
    count = max(4, min(_SAMPLES, 10**10 // bench.work))
    index = correct[torch.randperm(len(correct), generator=torch.Generator().manual_seed(0))[:count]]
    # No sensible ε carries a sample further than across the data.
    across = torch.full((threat.dim,), (clean.high - clean.low) or 1.0, dtype=torch.float64)
    if threat.scale is not None:
        across = (across / threat.scale).nan_to_num(0, 0)
    top = float(Region.shape(threat).norm(across)) or 1.0
    if len(index):
        target, x, y = bench.target, data.take(index).to(control.device), data.y[index].to(control.device)
        high = x.new_full((len(x),), math.log2(top))
        try:
            for step in (8, 4, 2, 1, 0.5, 0.25, 0.125):
                region = Region.around(x, (high - step).exp2(), threat, target.dtype)
                found = target.descend(x.to(target.dtype), y, region, torch.zeros_like(region.low), 5)
                high -= step * (found.margin == -torch.inf)
        except Expired:
            pass
        top = float(high.quantile(_BROKEN).exp2())
    power = math.floor(math.log10(top / _POINTS))
    spacing = next(
        size for size in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10) if size * 10.0**power * _POINTS >= top * 0.95
    )
    return [float(f"{spacing * number}e{power}") for number in range(1, _POINTS + 1)]
