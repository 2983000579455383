"""The pass over the unperturbed data."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from advaudit.cascade.outcome import Clean
from advaudit.dataset import Dataset
from advaudit.errors import InputError
from advaudit.model import ArgMax, Model
from advaudit.region import rounding
from advaudit.threat import Threat


def screen(model: Model, data: Dataset, row_constants: Tensor) -> Clean:
    """Evaluate every sample, and hold the result against the original file.

    `row_constants` is (classes, rivals): a proven ℓ2 Lipschitz constant of each margin row.
    """
    prediction = torch.empty(len(data), dtype=torch.long)
    agreed = torch.ones(len(data), dtype=torch.bool)
    margin, spread, length, radius = torch.empty(4, len(data), dtype=torch.float64)
    error = 16 * rounding(model.function.width, torch.float64)
    low, high = torch.inf, -torch.inf
    for part in data.batches(model.function.width):
        x, y = data.take(part), data.y[part]
        scores = model.function.forward(x)
        if not scores.isfinite().all():
            row = data.rows[part][int(scores.isfinite().all(1).int().argmin())]
            raise InputError(f"The model's scores overflow on row {row} of the data. Check its scale.")
        prediction[part] = model.rule.predict(scores)
        if model.original is not None:
            theirs = model.original.predict(x.numpy(), scores.numpy())
            agreed[part] = torch.from_numpy(theirs) == prediction[part]
        margins = model.rule.margins(scores, y)
        margin[part] = margins.amin(1)
        spread[part] = (
            scores.amax(1) - scores.amin(1) if isinstance(model.rule, ArgMax) else scores.abs().amax(1)
        )
        length[part] = x.norm(dim=1)
        # The float64 margin is itself rounded, by about this much of the terms that went into it.
        doubt = error * (
            scores.abs().amax(1, keepdim=True) + row_constants[y] * length[part, None]
        ).nan_to_num(0)
        radius[part] = ((margins - doubt) / row_constants[y]).nan_to_num(0, torch.inf).amin(1).clamp(min=0)
        low, high = min(low, float(x.min())), max(high, float(x.max()))
    return Clean(prediction, agreed, margin, spread, length, radius, low, high)


def misclassified(clean: Clean, data: Dataset) -> NDArray[np.bool_]:
    """An error counts only if the real-valued function and the original file both make it."""
    return (clean.agreed & (clean.prediction != data.y)).numpy()


def proven_radius(clean: Clean, data: Dataset, threat: Threat) -> NDArray[np.float64]:
    """The Lipschitz certificate in the units of ε: there is no error at any smaller ε."""
    radius = (clean.radius / threat.stretch).nan_to_num(0, torch.inf) * (
        1 - rounding(threat.dim, torch.float64)
    )
    return radius.where(clean.agreed & (clean.prediction == data.y), 0).numpy()
