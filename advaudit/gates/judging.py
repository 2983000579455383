"""Hold a report to its gates, and say of each failure which kind it is."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from advaudit.bounds.holdout.confidence import band_width, interval, samples_needed
from advaudit.core.verdicts import Counts
from advaudit.gates.conditions import BOUND, RISK, Condition, all_decided
from advaudit.report.sentences import (
    better_arithmetic,
    better_model,
    independent_samples,
    more_data,
    more_effort,
)
from advaudit.results.formatting import count, exact_percent, number, percent
from advaudit.results.report import Check, ClassCounts, Gate, Report, document

_Failure = tuple[str, str]  # its kind, and the explanation
_SIDES = {"<=": ("within", "above"), ">=": ("not below", "below")}  # of the limit: passed, failed


def judge(conditions: Sequence[Condition], report: Report) -> Gate | None:
    checks = tuple(_check(condition, report) for condition in conditions)
    return Gate(all(check.passed for check in checks), checks) if checks else None


def _check(condition: Condition, report: Report) -> Check:
    content = report.to_dict()
    value, failure = condition.value(content), None
    if report.run.interrupted:
        failure, explanation = "interrupted", "An interrupted audit passes no gate. Run it again."
    elif value is None:
        failure, explanation = "missing", _missing(condition, report)
    elif condition.holds(content):
        explanation = _comparison(condition, value, passed=True)
        if _attacks_could_break(condition, report):
            explanation += f" But it leaves out {count(report.samples.undecided, 'undecided sample')}"
            if report.run.stopped:  # or else a slow machine would pass where a fast one fails
                failure = "unproven"
                explanation += f", and the search for attacks was cut short. {more_effort(report)}"
            elif not report.searched:
                failure = "unproven"
                explanation += f", on which no attack was tried. {more_effort(report)}"
            else:
                explanation += "."
    else:
        diagnose = {(RISK, "<="): _risk, (BOUND, "<="): _bound}.get(
            (condition.path, condition.relation), _other
        )
        failure, cause = diagnose(condition, report)
        explanation = f"{_comparison(condition, value, passed=False)} {cause}"
    name, path, relation, limit = condition.name, condition.path, condition.relation, condition.limit
    return Check(name, path, relation, value, limit, failure is None, failure, explanation)


def _attacks_could_break(condition: Condition, report: Report) -> bool:
    """Whether a limit that holds would fail if the undecided samples turned out to have attacks."""
    if condition.relation != "<=" or not report.samples.undecided:
        return False
    if condition.path.startswith("methods."):  # more work adds to these counts, and moves them in the list
        return condition.limit < max(one.count for one in report.methods) + report.samples.undecided
    if condition.path.startswith("open_by."):  # an obstacle shows only once a proof has been tried
        return condition.limit < report.samples.undecided
    return not condition.holds(_if_all(report, "attacked"))


def _comparison(condition: Condition, value: float, passed: bool) -> str:
    """With as many digits as it takes for the number to be seen on its side of the limit."""
    side = _SIDES[condition.relation][not passed]
    limit = condition.limit
    digits = next((d for d in range(4, 17) if number(value, digits=d) != number(limit, digits=d)), 4)
    if condition.path == RISK and 0 <= limit <= 1:
        shown = percent(value, "up")
        if (float(shown[:-1]) <= limit * 100) != (value <= limit):
            shown = f"{number(value * 100, digits=digits)}%"
        return f"The risk's upper limit is {shown}, {side} the limit of {exact_percent(limit)}."
    return f"{condition.path} is {number(value, digits=digits)}, {side} the limit of {limit:.12g}."


def _missing(condition: Condition, report: Report) -> str:
    section = condition.path.split(".")[0]
    if section in ("adversarial_risk", "shift_risk"):
        cause = "The data is not held out. Audit on data that the model has not seen."
    elif section == "theorem1" and report.theorem1.reason:
        cause = f"{report.theorem1.reason} Gate on --max-risk instead."
    else:
        cause = "It does not apply to this audit, or is beyond float64. Gate on another number."
    return f"{condition.path} has no value, and a gate without its number never passes. {cause}"


def _risk(condition: Condition, report: Report) -> _Failure:
    counts, limit, n = report.samples, condition.limit, report.data.n
    errors = counts.misclassified + counts.attacked
    distinct, draws = report.distinct_samples or counts, report.data.independent
    lower = interval(counts, report.delta, distinct).lower
    if lower > limit:
        cause = (
            f"Even the lower limit, {percent(lower, 'down')}, is too high: the model errs on "
            f"{number(errors)} of {count(n)} ({number(counts.misclassified)} with no attack at all)."
        )
        return "refuted", f"{cause} More effort or data will not help. {better_model(report, limit)}"

    def with_certified(more: int) -> tuple[Counts, Counts]:
        """All rows and the distinct ones, if so many more rows, and as large a part of those, had proofs."""
        part = more * distinct.undecided // max(1, counts.undecided)
        return _certify(counts, more), _certify(distinct, part)

    def upper_with(more: int) -> float:
        better, better_distinct = with_certified(more)
        return interval(better, report.delta, better_distinct).upper

    provable = counts.undecided - report.open_by.total
    if upper_with(provable) <= limit:
        enough = bisect_left(range(provable), True, key=lambda more: upper_with(more) <= limit)
        some = f"{'about ' if draws < n else ''}{number(enough)}"
        cause = f"With {count(counts.undecided)} undecided, certifying {some} of them would pass."
        return "unproven", f"{cause} {more_effort(report)}"

    if upper_with(counts.undecided) <= limit:
        cause = f"Rounding or saturation keeps {count(report.open_by.total)} from the proofs that it takes."
        return "unproven", f"{cause} {better_arithmetic(report.open_by)}"

    best = min(with_certified(provable), key=lambda view: view.certified / sum(view))
    proviso = f", even if all {number(provable)} undecided were certified" if provable else ""
    if (needed := samples_needed(best, report.delta, limit)) is not None:
        samples = independent_samples(needed, report.data)
        cause = f"At this error rate the limit needs about {samples}, not {number(draws)}{proviso}."
        return "too little data", f"{cause} {more_data(report.data)}."
    if limit == 0:
        return "too little data", "No number of samples can prove a risk of 0. Raise the limit."
    return "too little data", (
        f"{independent_samples(draws, report.data)} can neither prove nor refute it, but the "
        f"{percent(1 - best.certified / sum(best))} that already fail are not below the limit, so more data "
        f"would probably refute it. {better_model(report, limit)}"
    )


def _certify(counts: Counts, more: int) -> Counts:
    return counts._replace(certified=counts.certified + more, undecided=counts.undecided - more)


def _bound(condition: Condition, report: Report) -> _Failure:
    terms, total = report.theorem1.terms, report.theorem1.rigorous_total or math.inf
    floor = terms.empirical_risk + (terms.adversary or 0)
    advice = "On held-out data, gate on --max-risk instead."
    if floor >= condition.limit:
        return "refuted", f"T1 + T2 alone are {number(floor)}, and more data does not shrink them. {advice}"
    ratio = (total - floor) / (condition.limit - floor)
    if (needed := report.data.independent * ratio * ratio) > 1e300:
        return "too little data", f"No practical amount of data would do. {advice}"
    cause = f"The limit needs about {number(needed, 'up', 2)} samples, not {number(report.data.independent)}."
    return "too little data", f"{cause} {advice}"


def _other(condition: Condition, report: Report) -> _Failure:
    counts, n, section = report.samples, report.data.n, condition.path.partition(".")[0]
    if condition.path in ("data.n", "data.independent") and condition.relation == ">=":
        return "too little data", f"{more_data(report.data)}."
    least = (counts.misclassified + counts.attacked) / n + band_width(report.data.independent, report.delta)
    if (section, condition.relation) == ("shift_risk", "<=") and least < condition.limit:
        return "unproven", "It rests on each sample's proven radius, which `advaudit curve` tightens."
    ends = (_if_all(report, verdict) for verdict in ("attacked", "certified"))
    if counts.undecided and (section in ("methods", "disagreements") or any(map(condition.holds, ends))):
        cause = f"With {count(counts.undecided)} undecided, it could still change."
        return "unproven", f"{cause} {more_effort(report)}"
    return "refuted", "More effort will not bring it there. Change what is audited, or the limit."


def _counts(row: ClassCounts) -> Counts:
    return Counts(row.misclassified, row.attacked, row.certified, row.undecided)


def _if_all(report: Report, verdict: str) -> dict[str, Any]:
    """The JSON report with the counts and the interval that it would have if every open sample got this."""
    counts = all_decided(report.samples, verdict)
    distinct = report.distinct_samples and all_decided(report.distinct_samples, verdict)
    return report.to_dict() | document(
        samples=counts,
        distinct_samples=distinct,
        adversarial_risk=report.adversarial_risk and interval(counts, report.delta, distinct),
        per_class=[replace(row, **all_decided(_counts(row), verdict)._asdict()) for row in report.per_class],
    )
