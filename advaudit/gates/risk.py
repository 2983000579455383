"""The diagnosis of a limit on a risk: of the whole, of each class, or of what the attack found."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import replace

from advaudit.bounds.holdout.confidence import interval, samples_needed
from advaudit.gates import advice
from advaudit.gates.audit import AuditCase
from advaudit.gates.classes import commonest
from advaudit.gates.conditions import RISK, Condition
from advaudit.gates.diagnosis import REFUTED, UNPROVEN
from advaudit.results.counts import ClassCounts, Counts, Obstacles
from advaudit.results.formatting import count, listed, number, percent
from advaudit.results.gate import Check
from advaudit.results.report import Report


class RiskCase(AuditCase):
    """A limit on the upper end of the Clopper-Pearson interval for the adversarial risk."""

    def holds(self) -> bool:
        return super().holds() and not self.report.model.why_no_proofs

    def refuted(self) -> str | None:
        cause = self._too_many_errors()
        if cause and self.report.model.why_no_proofs:
            return f"{cause} {advice.NO_PROOFS}"
        return cause

    def _too_many_errors(self) -> str | None:
        report, counts, limit = self.report, self.report.samples, self.condition.limit
        lower = interval(counts, report.delta, report.distinct_samples).lower
        if lower <= limit:
            return None
        return (
            f"Even the lower limit, {percent(lower, 'down')}, is too high: the model errs on "
            f"{number(counts.errors)} of {count(report.data.n)} "
            f"({number(counts.misclassified)} with no attack at all). "
            f"More effort or data will not help. {advice.better_model(report, limit)}"
        )

    def unproven(self) -> str | None:
        report, undecided = self.report, self.report.samples.undecided
        if report.model.why_no_proofs:
            return f"{report.model.why_no_proofs} {advice.NO_PROOFS}"
        if report.run.effort == "attack":
            return f"--effort attack proves nothing. {advice.more_effort(report)} {advice.GATE_ON_ATTACKS}"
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
        provable = self._provable
        proviso = f", even if all {number(provable)} undecided were certified" if provable else ""
        return self._samples_needed(provable, proviso)

    def _samples_needed(self, correct: int, proviso: str) -> str:
        """Say how much data the limit takes, if so many of the undecided samples count as correct."""
        report, data, limit = self.report, self.report.data, self.condition.limit
        best = min(self._with_certified(correct), key=lambda counts: counts.certified / sum(counts))
        if (needed := samples_needed(best, report.delta, limit)) is not None:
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


class AttackRiskCase(RiskCase):
    """A limit on the errors that the full attack found. The undecided samples count as correct."""

    subject = "The upper limit on what the attack finds"

    def remark(self) -> str:
        if not (undecided := self.report.samples.undecided):
            return "No sample is undecided, so this equals the limit on the risk."
        left = count(undecided, "undecided sample")
        return f"This is evidence and no proof: a stronger attack may break the {left}."

    def holds(self) -> bool:
        return self.condition.accepts(self.value)

    def refuted(self) -> str | None:
        return self._too_many_errors()

    def unproven(self) -> None:
        """More effort can only add to the errors that were found."""

    def too_little_data(self) -> str:
        return self._samples_needed(self.report.samples.undecided, "")


class ClassRiskCase(RiskCase):
    """A limit on one class's interval. It is judged as an audit of that class's rows alone."""

    def __init__(self, condition: Condition, report: Report, position: int) -> None:
        row = report.per_class[position]
        super().__init__(replace(condition, path=RISK), _restricted(report, row))
        self.row, self.path = row, condition.path.replace("*", str(position))
        self.subject = f"The upper limit for class {row.label}"

    def check(self) -> Check:
        return replace(super().check(), path=self.path)

    def refuted(self) -> str | None:
        return super().refuted() if self.row.n else None

    def unproven(self) -> str | None:
        return super().unproven() if self.row.n else None

    def too_little_data(self) -> str:
        if self.row.n:
            return super().too_little_data()
        return (
            f"It has no samples. {advice.more_data(self.report.data)}, or name the classes that matter with "
            "--source."
        )


def check_classes(condition: Condition, report: Report) -> Check:
    """Hold every audited class to the limit. Return the check of the one that is hardest to put right."""
    checks = {
        at: ClassRiskCase(condition, report, at).check()
        for at, row in enumerate(report.per_class)
        if not row.excluded
    }

    def severity(at: int) -> tuple[bool, bool, bool, float]:
        check = checks[at]
        return not check.passed, check.failure == REFUTED, check.failure != UNPROVEN, check.value or 0

    position = max(checks, key=severity)
    worst = checks[position]
    others = [
        report.per_class[at].label for at, check in checks.items() if not check.passed and at != position
    ]
    if worst.passed:
        return replace(worst, explanation=f"{worst.explanation} No class has a higher one.")
    if others and worst.value is not None and not report.run.interrupted:
        return replace(worst, explanation=f"{worst.explanation} The gate also fails for {listed(others)}.")
    return worst


def _restricted(report: Report, row: ClassCounts) -> Report:
    """The report of one class. Obstacles are not counted by class, so it gets those that must fall in it."""
    elsewhere = report.samples.undecided - row.undecided
    rounding, saturation = report.open_by.rounding, report.open_by.saturation
    return replace(
        report,
        data=replace(report.data, n=row.n, independent=row.independent),
        samples=row.counts,
        distinct_samples=row.distinct_samples,
        open_by=Obstacles(max(0, rounding - elsewhere), max(0, saturation - elsewhere)),
        per_class=(),
        adversarial_risk=row.risk,
    )


class GuardedRiskCase(RiskCase):
    """--max-risk at a limit that the constant answer meets. `guard` is what the classes must meet too."""

    def __init__(self, condition: Condition, report: Report, guard: Condition) -> None:
        super().__init__(condition, report)
        self.guard = guard

    def uninformative(self) -> str | None:
        classes = self.report.per_class
        lower, at = max((row.risk.lower if row.risk else 0, at) for at, row in enumerate(classes))
        if self.guard.accepts(lower):
            return None
        row = classes[at]
        return (
            f"But always answering {commonest(classes).label} would pass too, and the risk for class "
            f"{row.label} is at least {percent(lower, 'down')}: the model errs on "
            f"{number(row.counts.errors)} of its {count(row.n)}. {advice.CLASS_GATES}"
        )

    def incomplete_search(self) -> str | None:
        """Without this, a run that --timeout ended would pass where a finished one is uninformative."""
        report = self.report
        finished = report.searched and report.run.stopped is None
        if finished or self.guard.holds(self._if_all("attacked")):
            return None
        return (
            f"But always answering {commonest(report.per_class).label} would pass too, and attacks on the "
            f"undecided samples could still break most of a class. {advice.more_effort(report)}"
        )
