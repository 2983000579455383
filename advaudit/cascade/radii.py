"""Radii for a whole curve, sharing work across ε."""

import numpy as np

from advaudit.cascade.outcome import Clean, Control, Radii
from advaudit.dataset import Dataset
from advaudit.model import Model
from advaudit.threat import Threat


def bracket(
    model: Model, data: Dataset, threat: Threat, clean: Clean, control: Control, points: list[float] | None
) -> Radii:
    """Bracket each sample's radius at `points`, or at ten chosen from the data. `threat.eps` is ignored."""
    wrong = (clean.agreed & (clean.prediction != data.y)).numpy()
    lower = clean.radius.numpy() / threat.stretch
    points = points or np.linspace(0, lower.max(), 11)[1:].tolist()
    return Radii(tuple(sorted(points)), lower, np.where(wrong, 0, np.inf), wrong)
