"""When a limit on the whole risk says nothing, because a model can meet it by ignoring a class."""

from __future__ import annotations

from collections.abc import Sequence

from advaudit.bounds.holdout.classes import LOST_CLASS
from advaudit.bounds.holdout.confidence import interval
from advaudit.gates.conditions import CLASS_RISK, MAX_RISK, Condition
from advaudit.gates.paths import section_of
from advaudit.results.counts import ClassCounts, Counts


def class_guard(gate: Sequence[Condition], classes: Sequence[ClassCounts], delta: float) -> Condition | None:
    """Return what the classes must also meet for --max-risk to pass, or None if the limit is enough.

    It is enough if the constant answer would fail it, or if the user has said which classes matter.
    """
    limit = next((condition.limit for condition in gate if condition.name == MAX_RISK), None)
    if limit is None or any(row.excluded for row in classes) or any(map(_limits_a_class, gate)):
        return None
    if interval(*_constant_answer(classes, delta)).upper > limit:
        return None
    return Condition(MAX_RISK, CLASS_RISK.replace("upper", "lower"), "<=", LOST_CLASS)


def commonest(classes: Sequence[ClassCounts]) -> ClassCounts:
    return max(classes, key=lambda row: row.n)


def _constant_answer(classes: Sequence[ClassCounts], delta: float) -> tuple[Counts, float, Counts]:
    """The arguments of `interval` for a model that always answers with the commonest class."""
    answer = commonest(classes)

    def counts(sizes: list[int], correct: int) -> Counts:
        return Counts(sum(sizes) - correct, 0, correct, 0)

    every = counts([row.n for row in classes], answer.n)
    return every, delta, counts([row.independent for row in classes], answer.independent)


def _limits_a_class(condition: Condition) -> bool:
    ending = ".risk.upper" if condition.relation == "<=" else ".certified"
    return section_of(condition.path) == "per_class" and condition.path.endswith(ending)
