"""What every renderer says about a report, as plain text that the renderer still has to escape.

Numbers are formatted in `formatting`, and Theorem 1 is put into words in `theorem_text`.
"""

from __future__ import annotations

from advaudit.gates.advice import independent_samples, more_data  # noqa: F401
from advaudit.report.warnings import left_open, near_chance, rounded_class  # noqa: F401
from advaudit.results.formatting import NORM_NAMES, confidence, count, number, percent
from advaudit.results.report import (
    Check,
    DataInfo,
    Gate,
    LipschitzBounds,
    ModelInfo,
    Report,
    Run,
    ThreatInfo,
)

MEANINGS = {
    "certified": "proven correct under every allowed change",
    "attacked": "an allowed change makes the model err",
    "misclassified": "wrong with no change at all",
    "undecided": "neither a proof nor an attack was found",
}
_KINDS = {
    "linear": "linear model",
    "mlp": "dense network",
    "cnn": "convolutional network",
    "residual": "residual network",
    "rbf_svm": "RBF SVM",
}
_STOPS = {
    "interrupted": "Interrupted: the bounds hold, but the samples not yet reached count as undecided.",
    "timeout": "Stopped at --timeout: the bounds hold, but what was left open counts as undecided.",
    "settled": "Stopped early, once the gate's outcome was certain: what was left open counts as undecided.",
}


def threat(info: ThreatInfo) -> str:
    """Such as "ℓ2 changes up to ε = 0.1"."""
    scaled = f" (times each feature's {_feature_scale(info)})" if info.feature_scale else ""
    return f"{NORM_NAMES[info.norm]} changes up to ε = {number(info.eps)}{scaled}"


def _feature_scale(info: ThreatInfo) -> str:
    return {"std": "standard deviation", "range": "range"}.get(info.feature_scale or "", "scale")


def risk_range(report: Report) -> str:
    """The figures in the answer, for a renderer to stress."""
    if (risk := report.adversarial_risk) is not None:
        return f"between {percent(risk.lower, 'down')} and {percent(risk.upper, 'up')}"
    counts = report.samples
    known = counts.misclassified + counts.attacked
    return (
        f"between {number(known)} and {number(known + counts.undecided)}"
        if counts.undecided
        else f"{known:,}"
    )


def answer(report: Report) -> str:
    attack = f"an adversary making {threat(report.threat)} can get"
    if report.adversarial_risk is None:
        return (
            f"On this data, {attack} {risk_range(report)} of {count(report.data.n)} misclassified. "
            "The model saw the data in training, so that says nothing about new inputs."
        )
    return (
        f"With {confidence(report.delta)} confidence, {attack} {risk_range(report)} of inputs misclassified."
    )


def shift(report: Report) -> str | None:
    if report.shift_risk is None:
        return None
    upper, premise = report.shift_risk.upper, "The shift risk, for inputs that move by ε only on average,"
    if upper == 1:
        return f"{premise} has no bound below 100% here. `advaudit curve` may find one."
    return (
        f"{premise} is at most {percent(upper, 'up')}, with {confidence(report.delta)} confidence by itself."
    )


def model_summary(model: ModelInfo) -> str:
    shape = "×".join(map(str, model.input_shape))
    return f"{_KINDS.get(model.kind, model.kind)}, {shape} inputs, {len(model.classes):,} classes"


def data_summary(data: DataInfo, run: Run) -> str:
    drawn = f", drawn with seed {run.seed}" if data.subsampled else ""
    distinct = f", {number(data.independent)} of them distinct" if data.independent < data.n else ""
    return count(data.n, "held-out sample" if data.held_out else "training sample") + distinct + drawn


def decided_by(report: Report, verdict: str) -> str:
    """Such as "lipschitz 12, relaxation 340". Nothing for the misclassified, which take no method."""
    found = (one for one in report.methods if one.verdict == verdict != "misclassified")
    return ", ".join(f"{one.method} {number(one.count)}" for one in found)


def bracket(lower: float | None, upper: float | None) -> str:
    """A missing upper bound is one that overflowed."""
    if upper is None:
        found = "" if lower is None else f"at least {number(lower, 'down')}, and "
        return f"{found}not bounded within the range of float64"
    if lower is None:
        return f"at most {number(upper, 'up')}"
    return f"between {number(lower, 'down')} and {number(upper, 'up')}"


def lipschitz(bounds: LipschitzBounds) -> str:
    found = f"The margin's Lipschitz constant L_m is {bracket(bounds.lower, bounds.upper)} ({bounds.method})."
    if bounds.product is None:
        return found
    return f"{found} The layers' product Π ρ‖A‖σ is {number(bounds.product, 'up')}."


def stopped(run: Run) -> str | None:
    return _STOPS.get(run.stopped or "")


def gate_headline(gate: Gate) -> str:
    failed = sum(not check.passed for check in gate.checks)
    tally = f" ({failed} of {len(gate.checks)} checks)" if failed and len(gate.checks) > 1 else ""
    return "Gate passed" if gate.passed else f"Gate failed{tally}"


def in_brief(report: Report) -> str:
    """The answer and the gate on one line, for the end of a log."""
    figures, seen = risk_range(report), count(report.data.n, "training sample")
    found = f"adversarial risk {figures}" if report.adversarial_risk else f"errors on {figures} of {seen}"
    if report.gate is None:
        return f"Result: {found}{', interrupted' if report.run.interrupted else ''}."
    kinds = ", ".join(dict.fromkeys(check.failure for check in report.gate.checks if check.failure))
    return f"Result: {found}. {gate_headline(report.gate)}{kinds and f': {kinds}'}."


def check_title(check: Check) -> str:
    """The option that asked for it."""
    return (
        f"--require '{check.name}'" if check.relation in check.name else f"--{check.name} {check.limit:.12g}"
    )


def check_outcome(check: Check) -> str:
    """The kind of failure, if any. `check.explanation` says the rest."""
    return check.failure or "passed"
