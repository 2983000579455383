"""The verdicts, counted in each of the ways that a report shows."""

from typing import Any

import numpy as np

from advaudit.bounds.bound import AuditInputs
from advaudit.bounds.holdout.classes import ClassTally
from advaudit.bounds.holdout.draws import distinct_counts
from advaudit.core.verdicts import UNDECIDED, VERDICTS, Obstacle, Outcome, Radii
from advaudit.results.counts import MethodCount, Obstacles


def tally(inputs: AuditInputs, outcome: Outcome) -> dict[str, Any]:
    """The report's fields that count verdicts."""
    disagreeing = ~inputs.clean.agreed.numpy() & (outcome.verdict == UNDECIDED)
    return {
        "samples": outcome.counts,
        "distinct_samples": distinct_counts(inputs.data, outcome),
        "disagreements": int(np.count_nonzero(disagreeing)),
        "open_by": obstacles(outcome),
        "searched": outcome.searched,
        "methods": _by_method(outcome),
        "per_class": class_tally(inputs)(outcome.verdict),
    }


def class_tally(inputs: AuditInputs) -> ClassTally:
    delta = inputs.options.delta if inputs.data.held_out else None
    return ClassTally(inputs.data, inputs.family.model.rule.classes, inputs.excluded, delta)


def obstacles(result: Outcome | Radii) -> Obstacles:
    return Obstacles(result.open_by(Obstacle.ROUNDING), result.open_by(Obstacle.SATURATION))


def _by_method(outcome: Outcome) -> tuple[MethodCount, ...]:
    return tuple(
        MethodCount(outcome.methods[method], VERDICTS[verdict], decided)
        for verdict in range(UNDECIDED)
        for method, decided in enumerate(np.bincount(outcome.method[outcome.verdict == verdict]).tolist())
        if decided
    )
