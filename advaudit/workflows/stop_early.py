"""The test by which --stop-early ends an audit."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from advaudit.bounds.bound import AuditInputs
from advaudit.bounds.holdout.confidence import interval_range
from advaudit.gates.conditions import Condition, extremes, settled
from advaudit.results.counts import Counts
from advaudit.results.document import document


def settled_by_counts(
    gate: Sequence[Condition], inputs: AuditInputs, known: Mapping[str, Any]
) -> Callable[[Counts], bool]:
    """A function that tells from the counts so far whether the gate's outcome is certain.

    `known` holds the report's fields that do not depend on the verdicts.
    """
    fixed, data = document(**known), inputs.data

    def is_settled(counts: Counts) -> bool:
        reports = [
            fixed | document(samples=end, adversarial_risk=risk if data.held_out else None)
            for end in extremes(counts)
            for risk in interval_range(end, inputs.options.delta, data.independent)
        ]
        return settled(gate, reports)

    return is_settled
