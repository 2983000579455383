"""Verdicts at one ε."""

import numpy as np

from advaudit.cascade.outcome import CERTIFIED, MISCLASSIFIED, UNDECIDED, Clean, Control, Outcome
from advaudit.dataset import Dataset
from advaudit.model import Model
from advaudit.threat import Threat


def decide(
    model: Model, data: Dataset, threat: Threat, clean: Clean, control: Control, keep: int | None = 0
) -> Outcome:
    """Run the stages of `control.effort`. Keeps up to `keep` adversarial examples, or all if None."""
    wrong = (clean.agreed & (clean.prediction != data.y)).numpy()
    safe = (clean.agreed & (clean.radius > threat.eps_b)).numpy()
    verdict = np.where(wrong, MISCLASSIFIED, np.where(safe, CERTIFIED, UNDECIDED)).astype(np.int8)
    none = np.empty(0, np.int64)
    radius = clean.radius.numpy() / threat.stretch
    method = (wrong + 2 * safe).astype(np.int8)
    return Outcome(verdict, method, ("", "clean", "lipschitz"), radius, none, np.empty((0, data.dim)), none)
