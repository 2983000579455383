"""A condition on any number of an audit's report."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from advaudit.bounds.holdout.confidence import attack_interval, band_width, interval
from advaudit.bounds.registry import bound_at, with_verdicts
from advaudit.gates import advice
from advaudit.gates.conditions import ATTACK_RISK, RISK, Condition
from advaudit.gates.diagnosis import GateCase
from advaudit.gates.paths import section_of
from advaudit.results.counts import ClassCounts
from advaudit.results.document import document
from advaudit.results.formatting import count, exact_percent, number, percent
from advaudit.results.report import Report


class AuditCase(GateCase):
    """Diagnoses by recomputing the report as if the undecided samples had been decided."""

    subject = "The risk's upper limit"

    def __init__(self, condition: Condition, report: Report) -> None:
        super().__init__(condition, condition.value(report.to_dict()))
        self.report = report

    def summary(self, value: float) -> str:
        """Show as many digits as it takes for the value to be seen on its side of the limit."""
        path, limit = self.condition.path, self.condition.limit
        if self.condition.relation == "<=":
            side = "within" if self.condition.accepts(value) else "above"
        else:
            side = "not below" if self.condition.accepts(value) else "below"
        digits = next((d for d in range(4, 17) if number(value, digits=d) != number(limit, digits=d)), 4)
        if (path == RISK or (path, self.condition.relation) == (ATTACK_RISK, "<=")) and 0 <= limit <= 1:
            shown = percent(value, "up")
            if (float(shown.removesuffix("%")) <= limit * 100) != (value <= limit):
                shown = f"{number(value * 100, digits=digits)}%"
            return f"{self.subject} is {shown}, {side} the limit of {exact_percent(limit)}."
        return f"{path} is {number(value, digits=digits)}, {side} the limit of {limit:.12g}."

    def remark(self) -> str:
        return f"{self._left_out()}." if self._attacks_could_break() else ""

    def interrupted(self) -> str | None:
        return "An interrupted audit passes no gate. Run it again." if self.report.run.interrupted else None

    def missing(self) -> str:
        path = self.condition.path
        bound = bound_at(RISK if ".risk." in path and not self.report.data.held_out else path)
        cause = bound.why_missing(self.report) if bound else None
        cause = cause or "It does not apply to this audit, or is beyond float64. Gate on another number."
        return f"{path} has no value, and a gate without its number never passes. {cause}"

    def incomplete_search(self) -> str | None:
        """Without this, a slow machine would pass where a fast one fails."""
        if not self._attacks_could_break():
            return None
        if self.report.run.stopped:
            cause = "and the search for attacks was cut short"
        elif not self.report.searched:
            cause = "on which no attack was tried"
        else:
            return None
        return f"{self._left_out()}, {cause}. {advice.more_effort(self.report)}"

    def refuted(self) -> str | None:
        if self._asks_for_samples() or self.unproven():
            return None
        return "More effort will not bring it there. Change what is audited, or the limit."

    def unproven(self) -> str | None:
        report, condition = self.report, self.condition
        counts, section = report.samples, section_of(condition.path)
        if (section, condition.relation) == ("shift_risk", "<="):
            known_errors = (counts.misclassified + counts.attacked) / report.data.n
            if known_errors + band_width(report.data.independent, report.delta) < condition.limit:
                return "It rests on each sample's proven radius, which `advaudit curve` tightens."
        extremes = (self._if_all(verdict) for verdict in ("attacked", "certified"))
        if counts.undecided and (
            section in ("methods", "disagreements") or any(map(condition.holds, extremes))
        ):
            cause = f"With {count(counts.undecided)} undecided, it could still change."
            return f"{cause} {advice.more_effort(report)}"
        return None

    def too_little_data(self) -> str:
        return f"{advice.more_data(self.report.data)}."

    def _asks_for_samples(self) -> bool:
        return self.condition.path in ("data.n", "data.independent") and self.condition.relation == ">="

    def _left_out(self) -> str:
        return f"But it leaves out {count(self.report.samples.undecided, 'undecided sample')}"

    def _attacks_could_break(self) -> bool:
        """Tell whether a limit that holds would fail if the undecided samples turned out to have attacks."""
        condition, undecided = self.condition, self.report.samples.undecided
        if condition.relation != "<=" or not undecided:
            return False
        section = section_of(condition.path)
        if section == "methods":  # More work adds to these counts, and moves them in the list.
            return condition.limit < max(method.count for method in self.report.methods) + undecided
        if section == "open_by":  # An obstacle shows only once a proof has been tried.
            return condition.limit < undecided
        return not condition.holds(self._if_all("attacked"))

    def _if_all(self, verdict: str) -> dict[str, Any]:
        """Return the JSON report as it would be if every undecided sample got this verdict."""
        report = self.report
        counts = report.samples.all_decided(verdict)
        distinct = report.distinct_samples and report.distinct_samples.all_decided(verdict)
        return report.to_dict() | document(
            samples=counts,
            distinct_samples=distinct,
            adversarial_risk=report.adversarial_risk and interval(counts, report.delta, distinct),
            attack_risk=report.attack_risk and attack_interval(counts, report.delta, distinct),
            per_class=[_class_decided(row, verdict, report.delta) for row in report.per_class],
            **with_verdicts(vars(report), counts, distinct),
        )


def _class_decided(row: ClassCounts, verdict: str, delta: float) -> ClassCounts:
    counts = row.counts.all_decided(verdict)
    distinct = row.distinct_samples and row.distinct_samples.all_decided(verdict)
    risk = row.risk and interval(counts, delta, distinct)
    return replace(row, **counts._asdict(), distinct_samples=distinct, risk=risk)
