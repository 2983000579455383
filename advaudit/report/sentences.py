"""What every renderer says about a report, as plain text that the renderer still has to escape.

Numbers are formatted in `formatting`, and Theorem 1 is put into words in `theorem_text`.
"""

from __future__ import annotations

from collections.abc import Sequence

from advaudit.options import CHOICES
from advaudit.report.formatting import NORM_NAMES, confidence, count, number, percent
from advaudit.report.report import Check, Gate, LipschitzBounds, ModelInfo, Report, Run, ThreatInfo

MEANINGS = {
    "certified": "proven correct under every allowed change",
    "attacked": "an allowed change makes the model err",
    "misclassified": "wrong with no change at all",
    "undecided": "neither a proof nor an attack was found",
}
RETRAIN = "Use a more robust model (`advaudit train` fits one), or see which ε holds with `advaudit curve`."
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


def data_summary(report: Report) -> str:
    data = report.data
    drawn = f", drawn with seed {report.run.seed}" if data.subsampled else ""
    return count(data.n, "held-out sample" if data.held_out else "training sample") + drawn


def decided_by(report: Report, verdict: str) -> str:
    """Such as "lipschitz 12, crown 340"."""
    return ", ".join(f"{one.method} {number(one.count)}" for one in report.methods if one.verdict == verdict)


def lipschitz(bounds: LipschitzBounds) -> str:
    lower = "" if bounds.lower is None else f"at least {number(bounds.lower, 'down')} and "
    upper = "too large for float64" if bounds.upper is None else f"at most {number(bounds.upper, 'up')}"
    product = (
        "" if bounds.product is None else f" The layers' product Π ρ‖A‖σ is {number(bounds.product, 'up')}."
    )
    return f"The margin's Lipschitz constant L_m is {lower}{upper} ({bounds.method}).{product}"


def stopped(run: Run) -> str | None:
    return _STOPS.get(run.stopped or "")


def notes(report: Report) -> tuple[str, ...]:
    """How the files were read, and what work was skipped."""
    return report.model.notes + report.data.notes + report.run.skipped


def gate_headline(gate: Gate) -> str:
    failed = sum(not check.passed for check in gate.checks)
    tally = f" ({failed} of {len(gate.checks)} checks)" if failed and len(gate.checks) > 1 else ""
    return "Gate passed" if gate.passed else f"Gate failed{tally}"


def in_brief(report: Report) -> str:
    """The answer and the gate on one line, for the end of a log."""
    figures = risk_range(report)
    found = f"adversarial risk {figures}" if report.adversarial_risk else f"errors on {figures} samples"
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
    """ "passed" or the kind of failure. `check.explanation` says the rest."""
    return check.failure or "passed"


def more_effort(report: Report) -> str:
    """How to decide more samples."""
    run, efforts = report.run, CHOICES["effort"]
    if run.stopped == "timeout":
        return "Raise --timeout."
    if run.stopped == "settled":
        return "Run without --stop-early."
    if run.effort == efforts[-1]:
        return "No method decides them at this ε: see which ε holds with `advaudit curve`."
    following = efforts[max(efforts.index(run.effort) + 1, efforts.index("standard"))]
    return f"Run with --effort {following}{' and a --timeout' if following == efforts[-1] else ''}."


def next_step(report: Report) -> str:
    """The one step that would most tighten the result."""
    counts, risk, n = report.samples, report.adversarial_risk, report.data.n
    if report.run.interrupted:
        return "Run the audit again and let it finish, or bound its time with --timeout."
    if near_chance([row.n for row in report.per_class], [row.misclassified for row in report.per_class]):
        return "Find out why the model is wrong on unchanged data. Until then these figures say little."
    if risk is None:
        return "Audit on data that the model has not seen: that gives a risk interval to gate on."
    width, open_share = risk.upper - risk.lower, (counts.undecided - report.disagreements) / n
    refuted = report.gate and any(c.failure == "refuted" and c.name == "max-risk" for c in report.gate.checks)
    if refuted or (counts.attacked / n > width and not (report.gate and report.gate.passed)):
        return f"The errors found are real, so no tighter proof can remove them. {RETRAIN}"
    if open_share > width / 2:
        return f"Undecided samples make up most of the interval's width. {more_effort(report)}"
    source = "Raise or drop --limit" if report.data.subsampled else "Audit on more held-out data"
    return (
        f"Sampling error makes up most of the interval's width. {source}: "
        f"{count(4 * n)} would about halve that error."
    )


def near_chance(sizes: Sequence[int], errors: Sequence[int]) -> str | None:
    """A warning if accuracy is less than a fifth of the way from a blind guess to a perfect score.

    Takes each class's samples and clean errors. Always answering with the commonest class is a guess too.
    """
    recalls = [1 - wrong / size for size, wrong in zip(sizes, errors, strict=True) if size]
    accuracy, balanced, chance = 1 - sum(errors) / sum(sizes), sum(recalls) / len(recalls), 1 / len(sizes)
    least = chance + (1 - chance) / 5
    if min(accuracy, balanced) >= least:
        return None
    averaged = f", but {percent(balanced)} averaged over the classes" if accuracy >= least else ""
    return (
        f"Clean accuracy is {percent(accuracy)}{averaged}, near or below chance ({percent(chance)}): the "
        "preprocessing or the labels are probably wrong. "
        "Check --scale, --mean, --std, --layout and --classes."
    )
