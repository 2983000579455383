"""Apply an audit's conditions to its report. Some numbers have a closer diagnosis than `AuditCase` gives."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

from advaudit.bounds.holdout.confidence import interval, samples_needed
from advaudit.bounds.registry import bound_at
from advaudit.gates import advice
from advaudit.gates.audit import AuditCase
from advaudit.gates.conditions import NAMED_GATES, RISK, Condition
from advaudit.gates.diagnosis import REFUTED, UNPROVEN, gate_of
from advaudit.results.counts import Counts
from advaudit.results.formatting import count, number, percent
from advaudit.results.gate import Gate
from advaudit.results.report import Report


def judge(conditions: Sequence[Condition], report: Report) -> Gate | None:
    """Return the gate's outcome, or None if there is no condition."""
    return gate_of(_case(condition, report) for condition in conditions) if conditions else None


def _case(condition: Condition, report: Report) -> AuditCase:
    general = AuditCase(condition, report)
    bound = bound_at(condition.path)
    is_named_gate = condition.relation == "<=" and condition.path in NAMED_GATES.values()
    if bound is None or not is_named_gate or general.value is None or general.holds():
        return general
    if shortfall := bound.shortfall(report, condition.limit):
        return BoundCase(condition, report, shortfall)
    return RiskCase(condition, report) if condition.path == RISK else general


class RiskCase(AuditCase):
    """A limit on the upper end of the Clopper-Pearson interval for the adversarial risk."""

    def refuted(self) -> str | None:
        report, counts, limit = self.report, self.report.samples, self.condition.limit
        lower = interval(counts, report.delta, report.distinct_samples).lower
        if lower <= limit:
            return None
        return (
            f"Even the lower limit, {percent(lower, 'down')}, is too high: the model errs on "
            f"{number(counts.misclassified + counts.attacked)} of {count(report.data.n)} "
            f"({number(counts.misclassified)} with no attack at all). "
            f"More effort or data will not help. {advice.better_model(report, limit)}"
        )

    def unproven(self) -> str | None:
        report, undecided = self.report, self.report.samples.undecided
        if self._passes_with(self._provable):
            enough = bisect_left(range(self._provable), True, key=self._passes_with)
            about = "about " if report.data.independent < report.data.n else ""
            cause = (
                f"With {count(undecided)} undecided, certifying {about}{number(enough)} of them would pass."
            )
            return f"{cause} {advice.more_effort(report)}"
        if self._passes_with(undecided):
            cause = (
                f"Rounding or saturation keeps {count(report.open_by.total)} from the proofs that it takes."
            )
            return f"{cause} {advice.better_arithmetic(report.open_by)}"
        return None

    def too_little_data(self) -> str:
        report, data, limit = self.report, self.report.data, self.condition.limit
        provable = self._provable
        best = min(self._with_certified(provable), key=lambda counts: counts.certified / sum(counts))
        if (needed := samples_needed(best, report.delta, limit)) is not None:
            proviso = f", even if all {number(provable)} undecided were certified" if provable else ""
            return (
                f"At this error rate the limit needs about {advice.independent_samples(needed, data)}, "
                f"not {number(data.independent)}{proviso}. {advice.more_data(data)}."
            )
        if limit == 0:
            return "No number of samples can prove a risk of 0. Raise the limit."
        return (
            f"{advice.independent_samples(data.independent, data)} can neither prove nor refute it, but the "
            f"{percent(1 - best.certified / sum(best))} that already fail are not below the limit, so more "
            f"data would probably refute it. {advice.better_model(report, limit)}"
        )

    @property
    def _provable(self) -> int:
        """The undecided samples that the runtime's arithmetic does not keep from a certificate."""
        return self.report.samples.undecided - self.report.open_by.total

    def _with_certified(self, more: int) -> tuple[Counts, Counts]:
        """Count all rows and the distinct ones, if `more` rows and a like share of the latter had proofs."""
        counts = self.report.samples
        distinct = self.report.distinct_samples or counts
        more_distinct = more * distinct.undecided // max(1, counts.undecided)
        return _certify(counts, more), _certify(distinct, more_distinct)

    def _passes_with(self, more: int) -> bool:
        counts, distinct = self._with_certified(more)
        return self.condition.accepts(interval(counts, self.report.delta, distinct).upper)


def _certify(counts: Counts, more: int) -> Counts:
    return counts._replace(certified=counts.certified + more, undecided=counts.undecided - more)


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
