"""Apply an audit's conditions to its report. Some numbers have a closer diagnosis than `AuditCase` gives."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence

from advaudit.bounds.holdout.confidence import interval, samples_needed
from advaudit.core.verdicts import Counts
from advaudit.gates import advice
from advaudit.gates.audit import AuditCase
from advaudit.gates.conditions import BOUND, RISK, Condition
from advaudit.gates.diagnosis import gate_of
from advaudit.results.formatting import count, number, percent
from advaudit.results.report import Gate, Report


def judge(conditions: Sequence[Condition], report: Report) -> Gate | None:
    """Return the gate's outcome, or None if there is no condition."""
    cases = [_CASES.get((one.path, one.relation), AuditCase)(one, report) for one in conditions]
    return gate_of(cases) if cases else None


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


class MinimaxCase(AuditCase):
    """A limit on Theorem 1's rigorous total. Its terms after T1 and T2 shrink like 1/√n."""

    ALTERNATIVE = "On held-out data, gate on --max-risk instead."

    def refuted(self) -> str | None:
        if self._floor < self.condition.limit:
            return None
        return (
            f"T1 + T2 alone are {number(self._floor)}, and more data does not shrink them. {self.ALTERNATIVE}"
        )

    def unproven(self) -> None:
        """The theorem does not depend on any sample's verdict."""

    def too_little_data(self) -> str:
        draws = self.report.data.independent
        ratio = ((self.value or math.inf) - self._floor) / (self.condition.limit - self._floor)
        needed = draws * ratio * ratio
        if needed > 1e300:
            return f"No practical amount of data would do. {self.ALTERNATIVE}"
        cause = f"The limit needs about {number(needed, 'up', 2)} samples, not {number(draws)}."
        return f"{cause} {self.ALTERNATIVE}"

    @property
    def _floor(self) -> float:
        terms = self.report.theorem1.terms
        return terms.empirical_risk + (terms.adversary or 0)


_CASES: dict[tuple[str, str], type[AuditCase]] = {(RISK, "<="): RiskCase, (BOUND, "<="): MinimaxCase}
