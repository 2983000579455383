"""The pass over the unperturbed data."""

import torch

from advaudit.attacks.confirm import surely_wrong
from advaudit.core.dataset import Dataset
from advaudit.core.verdicts import CleanPass
from advaudit.engine.family import Family
from advaudit.errors import InputError
from advaudit.threats.threat import Threat

_MOST_SCORES_KEPT = 2**24


def evaluate_clean(family: Family, data: Dataset, threat: Threat) -> CleanPass:
    """Evaluate every sample, compare with the model's own runtime, and take the family's certified radii."""
    model = family.model
    prediction = torch.empty(len(data), dtype=torch.long)
    agreed, wrong = torch.ones(2, len(data), dtype=torch.bool)
    margin, spread, length, radius = torch.empty(4, len(data), dtype=torch.float64)
    evaluate, rule = family.clean_evaluator(threat), model.rule
    low, high = torch.inf, -torch.inf
    shape = len(data), model.function.out_size
    kept = torch.empty(shape, dtype=torch.float64) if shape[0] * shape[1] <= _MOST_SCORES_KEPT else None
    for part in data.batches(model.function.width):
        x, y = data.take(part), data.y[part]
        defended = y
        if threat.targets is not None:
            defended = threat.defended(rule.predict(model.function.forward(x)), y)
        scores, radius[part] = evaluate(x, defended)
        if not scores.isfinite().all():
            row = data.rows[part][int(scores.isfinite().all(1).int().argmin())]
            raise InputError(
                f"The model's scores overflow on row {row} of the data, or have no value there. Check its "
                "scale, and that each cell is in the domain of any step such as a logarithm."
            )
        if kept is not None:
            kept[part] = scores
        prediction[part] = rule.predict(scores)
        if model.runtime is None:
            wrong[part] = surely_wrong(model, threat, x, scores, y)
        else:
            theirs = torch.from_numpy(model.runtime.predict(x.numpy(), scores.numpy()))
            agreed[part] = theirs == prediction[part]
            prediction[part], wrong[part] = theirs, threat.is_error(theirs, y)
        margin[part] = rule.margin(scores, y)
        spread[part] = rule.spread(scores)
        if x.sum().isnan() and (missing := x.isnan()).any():  # some families take missing cells
            length[part], x = x.masked_fill(missing, 0).norm(dim=1), x[~missing]
        else:
            length[part] = x.norm(dim=1)
        if x.numel():
            low, high = min(low, float(x.min())), max(high, float(x.max()))
    if low > high:  # every cell is missing
        low = high = 0.0
    radius.masked_fill_(wrong | ~agreed, 0)
    return CleanPass(prediction, wrong, agreed, margin, spread, length, radius, low, high, kept)
