"""The one step that would most tighten an audit's result."""

from advaudit.gates.advice import (
    CLASS_GATES,
    GATE_ON_ATTACKS,
    better_model,
    independent_samples,
    more_data,
    more_effort,
    retrain,
)
from advaudit.gates.conditions import ATTACK_RISK, RISK
from advaudit.gates.diagnosis import REFUTED, UNINFORMATIVE, UNPROVEN
from advaudit.report.warnings import NEAR_CHANCE
from advaudit.results.gate import Check
from advaudit.results.report import Report
from advaudit.results.run import only_attacks


def next_step(report: Report) -> str:
    counts, risk, n = report.samples, report.adversarial_risk, report.data.n
    if report.run.interrupted:
        return "Run the audit again and let it finish, or bound its time with --timeout."
    failures = {check.failure for check in report.gate.checks} if report.gate else set()
    if UNINFORMATIVE in failures:
        return f"The risk of the whole hides a class that the model fails. {CLASS_GATES}"
    if any(warning.startswith(NEAR_CHANCE) for warning in report.warnings):
        return "Find out why the model is wrong on unchanged data. Until then these figures say little."
    if risk is None and not report.uniform_bound.vacuous:
        return "Audit on data that the model has not seen: that usually gives a much tighter limit."
    if risk is None:
        return "Audit on data that the model has not seen: that gives a risk interval to gate on."
    width, open_share = risk.upper - risk.lower, counts.undecided / n
    failed = {check.failure: check.limit for check in risk_checks(report) if not check.passed}
    real = "The errors found are real, so no tighter proof can remove them."
    if REFUTED in failed:
        return f"{real} {better_model(report, failed[REFUTED])}"
    for check in report.gate.checks if report.gate else ():
        if check.path == ATTACK_RISK and check.failure == REFUTED and check.relation == "<=":
            return f"The errors found are real. {better_model(report, check.limit)}"
        if check.name == "max-class-risk" and check.failure == REFUTED:
            return f"{real} Use a model, or a threshold, that does better on the class that fails the gate."
    if only_attacks(report.model, report.run):
        return _without_proofs(report)
    if UNPROVEN in failed:
        return f"Undecided samples keep the gate from passing. {more_effort(report)}"
    if counts.attacked / n > width and not (failed or (report.gate and report.gate.passed)):
        return f"{real} {retrain(report)}"
    if open_share > width / 2:
        return f"Undecided samples make up most of the interval's width. {more_effort(report)}"
    return (
        f"Sampling error makes up most of the interval's width. {more_data(report.data)}: "
        f"{independent_samples(4 * report.data.independent, report.data)} would about halve that error."
    )


def _without_proofs(report: Report) -> str:
    if report.attack_risk is None:
        return f"The full attack did not run on every undecided sample. {more_effort(report)}"
    if report.run.next_effort == "standard":
        return f"To try proofs as well, run with --effort standard. {_gate_on_attacks(report)}".strip()
    if report.samples.attacked / report.data.n > report.attack_risk.upper - report.attack_risk.lower:
        return f"The errors found are real. {retrain(report)}"
    return f"{more_data(report.data)} to narrow the attack's interval. {_gate_on_attacks(report)}".strip()


def _gate_on_attacks(report: Report) -> str:
    gated = report.gate and any(check.path == ATTACK_RISK for check in report.gate.checks)
    return "" if gated else GATE_ON_ATTACKS


def risk_checks(report: Report) -> list[Check]:
    """Return the checks that limit the risk's upper limit from above."""
    checks = report.gate.checks if report.gate else ()
    return [check for check in checks if (check.path, check.relation) == (RISK, "<=")]
