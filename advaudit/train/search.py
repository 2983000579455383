"""Choose η, γ and the penalty by certified risk on a validation split, or by the uniform bound."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from advaudit.results.uniform import UniformRisk
from advaudit.train.mlp import MLP
from advaudit.train.objective import Objective
from advaudit.train.settings import GIVEN_UP_BELOW, PENALTIES, TrainingSettings, Trial

ETAS = (0.0, 0.01, 0.03, 0.1, 0.3, 1.0)
GAMMAS = (10.0, 1.0, 100.0)  # η is searched at the first


class Candidate(NamedTuple):
    objective: Objective
    net: MLP
    trial: Trial
    bound: UniformRisk | None = None  # if it is what the model is chosen by

    @property
    def accuracies(self) -> tuple[float, float]:
        """The certified and the clean accuracy, with the classes weighted as in the objective."""
        trial = self.trial
        if self.objective.balanced:
            return trial.mean_certified_accuracy, trial.mean_clean_accuracy
        return trial.certified_accuracy, trial.clean_accuracy

    @property
    def ranking(self) -> tuple[float, ...]:
        """The key to sort by, where larger is better. Between equally accurate models, T1 + T2 decides."""
        trial = self.trial
        measured = *self.accuracies, -(math.inf if trial.t1_plus_t2 is None else trial.t1_plus_t2)
        if trial.uniform_bound is None:
            return measured
        # The bound is on the risk of all rows, which a model lowers by giving up a rare class.
        keeps_classes = all(own.clean_accuracy >= GIVEN_UP_BELOW for own in trial.per_class)
        return keeps_classes or not self.objective.balanced, -trial.uniform_bound, *measured


def search(
    settings: TrainingSettings, base: Objective, has_gamma: bool, fit: Callable[[Objective, float], Candidate]
) -> list[Candidate]:
    """Sweep η with each penalty, try the midpoints beside the best, then sweep γ there and at η = 0.

    `fit` fits and validates one objective, and is told the share of the search that is done.
    """
    etas, gammas, penalties = _values_to_try(settings, base.threat.eps_b, has_gamma)
    grid = [
        replace(base, eta=eta, gamma=gammas[0], penalty=penalty)
        for eta in etas
        for penalty in (penalties if eta else penalties[:1])
    ]
    midpoint_fits = 2 if len(etas) > 1 else 0
    gamma_fits = min(2, len(etas)) * (len(gammas) - 1)
    most_fits = len(grid) + midpoint_fits + gamma_fits
    found: dict[Objective, Candidate] = {}

    def best_after(objectives: list[Objective]) -> Objective:
        for objective in objectives:
            if objective not in found:
                found[objective] = fit(objective, len(found) / most_fits)
        return max(found.values(), key=lambda candidate: candidate.ranking).objective

    best = best_after(grid)
    at = etas.index(best.eta)
    neighbours = (*etas[max(0, at - 1) : at], *etas[at + 1 : at + 2])
    midpoints = [math.sqrt(best.eta * neighbour) for neighbour in neighbours]
    best = best_after([replace(best, eta=float(f"{eta:.2g}")) for eta in midpoints if eta])
    best_after([replace(settled, gamma=gamma) for settled in (best, grid[0]) for gamma in gammas])
    return sorted(found.values(), key=lambda c: (c.objective.eta, c.objective.penalty, c.objective.gamma))


def _values_to_try(
    settings: TrainingSettings, eps_b: float, has_gamma: bool
) -> tuple[Sequence[float], Sequence[float], Sequence[str]]:
    """Return the values of η, γ and the penalty. One that the user gave is not searched."""
    etas: Sequence[float] = ETAS if eps_b else [0.0]
    gammas: Sequence[float] = GAMMAS if has_gamma else [1.0]
    penalties: Sequence[str] = PENALTIES
    if settings.eta is not None:
        etas, penalties = [settings.eta], PENALTIES[:1]
    if settings.gamma is not None and has_gamma:
        gammas = [settings.gamma]
    if settings.penalty is not None:
        penalties = [settings.penalty]
    return etas, gammas, penalties
