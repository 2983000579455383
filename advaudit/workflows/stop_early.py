"""The test by which --stop-early ends an audit."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.bounds.bound import AuditInputs
from advaudit.bounds.holdout.confidence import interval
from advaudit.bounds.holdout.draws import distinct_rows
from advaudit.bounds.registry import with_verdicts
from advaudit.core.verdicts import ATTACKED, CERTIFIED, UNDECIDED, count_verdicts
from advaudit.gates.classes import class_guard
from advaudit.gates.conditions import Condition, settled
from advaudit.gates.paths import section_of
from advaudit.results.document import document
from advaudit.workflows.tallies import class_tally


def settled_by_verdicts(
    gate: Sequence[Condition], inputs: AuditInputs, known: Mapping[str, Any]
) -> Callable[[NDArray[np.int8]], bool]:
    """A function that tells from the verdicts so far whether the gate's outcome is certain.

    `known` holds the report's fields that do not depend on the verdicts.
    """
    fixed, data, delta = document(**known), inputs.data, inputs.options.delta
    by_class, distinct = class_tally(inputs), distinct_rows(data)
    if guard := class_guard(gate, by_class(np.full(len(data), UNDECIDED, np.int8)), delta):
        gate = [*gate, guard]
    reads_classes = any(section_of(condition.path) == "per_class" for condition in gate)

    def partial_report(verdict: NDArray[np.int8]) -> dict[str, Any]:
        counts, draws = count_verdicts(verdict), count_verdicts(verdict[distinct])
        risk = interval(counts, delta, draws) if data.held_out else None
        classes = {"per_class": by_class(verdict)} if reads_classes else {}
        bounds = with_verdicts(known, counts, draws)
        return fixed | document(samples=counts, adversarial_risk=risk, **classes, **bounds)

    def is_settled(verdict: NDArray[np.int8]) -> bool:
        # Each count, and each limit of a risk, is monotone in the verdicts, so it ends between these.
        ends = (np.where(verdict == UNDECIDED, rest, verdict) for rest in (UNDECIDED, ATTACKED, CERTIFIED))
        return settled(gate, [partial_report(end) for end in ends])

    return is_settled
