"""The one step that would most tighten an audit's result."""

from advaudit.gates.advice import RETRAIN, better_model, independent_samples, more_data, more_effort
from advaudit.gates.conditions import RISK
from advaudit.gates.diagnosis import REFUTED, UNPROVEN
from advaudit.report.warnings import near_chance
from advaudit.results.gate import Check
from advaudit.results.report import Report


def next_step(report: Report) -> str:
    counts, risk, n = report.samples, report.adversarial_risk, report.data.n
    if report.run.interrupted:
        return "Run the audit again and let it finish, or bound its time with --timeout."
    if near_chance([row.n for row in report.per_class], [row.misclassified for row in report.per_class]):
        return "Find out why the model is wrong on unchanged data. Until then these figures say little."
    if risk is None:
        return "Audit on data that the model has not seen: that gives a risk interval to gate on."
    width, open_share = risk.upper - risk.lower, counts.undecided / n
    failed = {check.failure: check.limit for check in risk_checks(report) if not check.passed}
    real = "The errors found are real, so no tighter proof can remove them."
    if REFUTED in failed:
        return f"{real} {better_model(report, failed[REFUTED])}"
    if UNPROVEN in failed:
        return f"Undecided samples keep the gate from passing. {more_effort(report)}"
    if counts.attacked / n > width and not (failed or (report.gate and report.gate.passed)):
        return f"{real} {RETRAIN}"
    if open_share > width / 2:
        return f"Undecided samples make up most of the interval's width. {more_effort(report)}"
    return (
        f"Sampling error makes up most of the interval's width. {more_data(report.data)}: "
        f"{independent_samples(4 * report.data.independent, report.data)} would about halve that error."
    )


def risk_checks(report: Report) -> list[Check]:
    """Return the checks that limit the risk's upper limit from above."""
    checks = report.gate.checks if report.gate else ()
    return [check for check in checks if (check.path, check.relation) == (RISK, "<=")]
