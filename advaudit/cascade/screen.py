"""The pass over the unperturbed data."""

from dataclasses import replace

import torch
from torch import Tensor

from advaudit.attack.confirm import surely_wrong
from advaudit.dataset import Dataset
from advaudit.errors import InputError
from advaudit.model import Model, Network
from advaudit.outcome import Clean
from advaudit.region import Region, rounding
from advaudit.theory.results import Lipschitz
from advaudit.threat import Threat

_MOST_ROW_ENTRIES = 2**22


def screen(model: Model, data: Dataset, threat: Threat, lipschitz: Lipschitz) -> Clean:
    """Evaluate every sample, hold the result against the original file, and apply the Lipschitz bound."""
    prediction = torch.empty(len(data), dtype=torch.long)
    agreed, wrong = torch.ones(2, len(data), dtype=torch.bool)
    margin, spread, length, radius = torch.empty(4, len(data), dtype=torch.float64)
    falls, rule = _falls(model, threat, lipschitz), model.rule
    low, high = torch.inf, -torch.inf
    for part in data.batches(model.function.width):
        x, y = data.take(part), data.y[part]
        scores = model.function.forward(x)
        if not scores.isfinite().all():
            row = data.rows[part][int(scores.isfinite().all(1).int().argmin())]
            raise InputError(f"The model's scores overflow on row {row} of the data. Check its scale.")
        prediction[part] = rule.predict(scores)
        if model.original is None:
            wrong[part] = surely_wrong(model, x, scores, y)
        else:
            theirs = torch.from_numpy(model.original.predict(x.numpy(), scores.numpy()))
            agreed[part] = theirs == prediction[part]
            prediction[part], wrong[part] = theirs, theirs != y
        margins = rule.margins(scores, y)
        margin[part] = margins.amin(1)
        spread[part] = rule.spread(scores)
        length[part] = x.norm(dim=1)
        doubt = lipschitz.doubt[0] + lipschitz.doubt[1] * length[part, None]
        radius[part] = ((margins - doubt) / falls[y]).nan_to_num(0, torch.inf).amin(1).clamp(min=0)
        low, high = min(low, float(x.min())), max(high, float(x.max()))
    radius.masked_fill_(wrong | ~agreed, 0)
    return Clean(prediction, wrong, agreed, margin, spread, length, radius, low, high)


def _falls(model: Model, threat: Threat, lipschitz: Lipschitz) -> Tensor:
    """(classes, rivals): the most that each margin row can fall for each unit of ε, whatever the box."""
    function, raised = model.function, 1 + rounding(threat.dim, torch.float64)
    falls = lipschitz.rows * (threat.stretch * raised) if threat.stretch else torch.zeros_like(lipschitz.rows)
    linear = isinstance(function, Network) and len(function.layers) == 1
    if linear and falls.numel() * max(threat.dim, function.out_size) <= _MOST_ROW_ENTRIES:
        origin = torch.zeros(1, threat.dim, dtype=torch.float64)
        slopes = function.linearise(origin)[1](model.rule.rows(torch.arange(len(falls))).flatten(0, 1))
        unit = Region.around(origin, origin.new_ones(1), replace(threat, clip=None), torch.float64)
        dual = -unit.lowest((slopes if threat.scale is None else slopes * threat.scale)[None])
        falls = torch.fmin(falls, dual.view_as(falls).abs() * raised + lipschitz.doubt[1] * threat.stretch)
    return falls
