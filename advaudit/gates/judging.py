"""Apply an audit's conditions to its report. Some numbers have a closer diagnosis than `AuditCase` gives."""

from __future__ import annotations

from collections.abc import Sequence

from advaudit.bounds.registry import bound_at
from advaudit.gates.audit import AuditCase
from advaudit.gates.classes import class_guard
from advaudit.gates.conditions import ATTACK_RISK, CLASS_RISK, MAX_RISK, NAMED_GATES, RISK, Condition
from advaudit.gates.diagnosis import REFUTED, UNPROVEN
from advaudit.gates.risk import AttackRiskCase, GuardedRiskCase, RiskCase, check_classes
from advaudit.results.gate import Check, Gate
from advaudit.results.report import Report


def judge(conditions: Sequence[Condition], report: Report) -> Gate | None:
    """Return the gate's outcome, or None if there is no condition."""
    guard = class_guard(conditions, report.per_class, report.delta)

    def check(condition: Condition) -> Check:
        if condition.path == CLASS_RISK:
            return check_classes(condition, report)
        if guard and condition.name == MAX_RISK:
            return GuardedRiskCase(condition, report, guard).check()
        return _case(condition, report).check()

    return Gate.of(*map(check, conditions)) if conditions else None


def _case(condition: Condition, report: Report) -> AuditCase:
    general = AuditCase(condition, report)
    bound = bound_at(condition.path)
    if bound is None or condition.relation != "<=" or condition.path not in NAMED_GATES.values():
        return general
    if condition.path in (RISK, ATTACK_RISK):
        return (RiskCase if condition.path == RISK else AttackRiskCase)(condition, report)
    if general.value is None or general.holds():
        return general
    shortfall = bound.shortfall(report, condition.limit)
    return BoundCase(condition, report, shortfall) if shortfall else general


class BoundCase(AuditCase):
    """A limit on a bound that explains its own shortfall, since it does not follow from the verdicts."""

    def __init__(self, condition: Condition, report: Report, shortfall: tuple[str, str]) -> None:
        super().__init__(condition, report)
        self.failure, self.cause = shortfall

    def refuted(self) -> str | None:
        return self.cause if self.failure == REFUTED else None

    def unproven(self) -> str | None:
        return self.cause if self.failure == UNPROVEN else None

    def too_little_data(self) -> str:
        return self.cause
