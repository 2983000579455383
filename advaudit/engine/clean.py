"""The pass over the unperturbed data."""

import torch

from advaudit.attacks.certain import surely_wrong
from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset
from advaudit.core.verdicts import CleanPass
from advaudit.errors import InputError
from advaudit.families.network.lipschitz.certificate import RadiusProver
from advaudit.results.theorem import Lipschitz
from advaudit.threats.threat import Threat


def evaluate_clean(model: Classifier, data: Dataset, threat: Threat, lipschitz: Lipschitz) -> CleanPass:
    """Evaluate every sample, hold the result against the original file, and apply the Lipschitz bound."""
    prediction = torch.empty(len(data), dtype=torch.long)
    agreed, wrong = torch.ones(2, len(data), dtype=torch.bool)
    margin, spread, length, radius = torch.empty(4, len(data), dtype=torch.float64)
    prover, rule = RadiusProver(model, threat, lipschitz), model.rule
    low, high = torch.inf, -torch.inf
    for part in data.batches(model.function.width):
        x, y = data.take(part), data.y[part]
        values = lipschitz.sensitivity.values(x)
        scores = values[-1]
        if not scores.isfinite().all():
            row = data.rows[part][int(scores.isfinite().all(1).int().argmin())]
            raise InputError(f"The model's scores overflow on row {row} of the data. Check its scale.")
        prediction[part] = rule.predict(scores)
        if model.runtime is None:
            wrong[part] = surely_wrong(model, x, scores, y)
        else:
            theirs = torch.from_numpy(model.runtime.predict(x.numpy(), scores.numpy()))
            agreed[part] = theirs == prediction[part]
            prediction[part], wrong[part] = theirs, theirs != y
        margin[part] = rule.margin(scores, y)
        spread[part] = rule.spread(scores)
        length[part] = x.norm(dim=1)
        radius[part] = prover.radii(values, y)
        low, high = min(low, float(x.min())), max(high, float(x.max()))
    radius.masked_fill_(wrong | ~agreed, 0)
    return CleanPass(prediction, wrong, agreed, margin, spread, length, radius, low, high)
