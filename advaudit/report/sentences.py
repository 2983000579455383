"""What every renderer says about a report, as plain text that the renderer still has to escape.

Numbers are formatted in `formatting`, and Theorem 1 is put into words in `theorem_text`.
"""

from __future__ import annotations

from collections.abc import Sequence

from advaudit.gates.conditions import RISK
from advaudit.options import CHOICES
from advaudit.results.formatting import NORM_NAMES, confidence, count, number, percent
from advaudit.results.report import (
    Check,
    DataInfo,
    Gate,
    LipschitzBounds,
    ModelInfo,
    Obstacles,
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
RETRAIN = "Use a more robust model (`advaudit train` fits one), or see which ε holds with `advaudit curve`."
LESS_ROUNDING = "Scale the features to similar sizes, and run the model in float32 or wider."
NO_SATURATION = "Export the scores (logits), and take the class from them and not from the probabilities."
FEWEST_ERRORS = 5  # fewer are no sign of a wrong set-up, however few the samples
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


def independent_samples(n: int, data: DataInfo) -> str:
    """A number of samples in advice, which more copies of the same rows would not meet."""
    return count(n, "distinct sample" if data.independent < data.n else "sample")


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


def more_effort(report: Report) -> str:
    """How to decide more samples."""
    run, efforts = report.run, CHOICES["effort"]
    if report.searched and 2 * report.open_by.total > report.samples.undecided:
        return f"Most are open because of the runtime's arithmetic. {better_arithmetic(report.open_by)}"
    if run.stopped == "timeout":
        return "Raise --timeout."
    if run.stopped == "settled":
        return "Run without --stop-early."
    if run.effort == efforts[-1]:
        return "No method decides them at this ε: see which ε holds with `advaudit curve`."
    following = efforts[max(efforts.index(run.effort) + 1, efforts.index("standard"))]
    return f"Run with --effort {following}{' and a --timeout' if following == efforts[-1] else ''}."


def better_arithmetic(open_by: Obstacles) -> str:
    """The remedy for each obstacle that occurs."""
    remedies = ((open_by.saturation, NO_SATURATION), (open_by.rounding, LESS_ROUNDING))
    return " ".join(remedy for samples, remedy in remedies if samples)


def left_open(open_by: Obstacles) -> str | None:
    """A warning if the runtime's arithmetic is what keeps samples from a certificate."""
    causes = {
        "The model's last step saturates, and its outputs may tie. That": open_by.saturation,
        "The runtime's rounding": open_by.rounding,
    }
    found = [f"{cause} leaves {count(samples)} undecided." for cause, samples in causes.items() if samples]
    return " ".join([*found, better_arithmetic(open_by)]) if found else None


def rounded_class(samples: int) -> str | None:
    """A warning if rounding decides the class of unchanged samples."""
    if not samples:
        return None
    return (
        f"On {count(samples)}, rounding or saturation makes the model's own runtime predict another class "
        f"than exact arithmetic would. Verdicts follow the runtime. {NO_SATURATION} {LESS_ROUNDING}"
    )


def more_data(data: DataInfo) -> str:
    return "Raise or drop --limit" if data.subsampled else "Audit on more held-out data"


def better_model(report: Report, limit: float) -> str:
    """Neither robustness nor a smaller ε helps a model whose errors on unchanged data pass the limit."""
    if report.samples.misclassified / report.data.n > limit:
        return "Use a more accurate model: this one exceeds the limit on unchanged data."
    return RETRAIN


def next_step(report: Report) -> str:
    """The one step that would most tighten the result."""
    counts, risk, n = report.samples, report.adversarial_risk, report.data.n
    if report.run.interrupted:
        return "Run the audit again and let it finish, or bound its time with --timeout."
    if near_chance([row.n for row in report.per_class], [row.misclassified for row in report.per_class]):
        return "Find out why the model is wrong on unchanged data. Until then these figures say little."
    if risk is None:
        return "Audit on data that the model has not seen: that gives a risk interval to gate on."
    width, open_share = risk.upper - risk.lower, counts.undecided / n
    checks = report.gate.checks if report.gate else ()
    failed = {c.failure: c.limit for c in checks if (c.path, c.relation) == (RISK, "<=") and not c.passed}
    real = "The errors found are real, so no tighter proof can remove them."
    if "refuted" in failed:
        return f"{real} {better_model(report, failed['refuted'])}"
    if "unproven" in failed:
        return f"Undecided samples keep the gate from passing. {more_effort(report)}"
    if counts.attacked / n > width and not (failed or (report.gate and report.gate.passed)):
        return f"{real} {RETRAIN}"
    if open_share > width / 2:
        return f"Undecided samples make up most of the interval's width. {more_effort(report)}"
    return (
        f"Sampling error makes up most of the interval's width. {more_data(report.data)}: "
        f"{independent_samples(4 * report.data.independent, report.data)} would about halve that error."
    )


def near_chance(sizes: Sequence[int], errors: Sequence[int]) -> str | None:
    """A warning if accuracy is less than a fifth of the way from a blind guess to a perfect score.

    Takes each class's samples and clean errors. Always answering with the commonest class is a guess too.
    """
    recalls = [1 - wrong / size for size, wrong in zip(sizes, errors, strict=True) if size]
    accuracy, balanced, chance = 1 - sum(errors) / sum(sizes), sum(recalls) / len(recalls), 1 / len(sizes)
    least = chance + (1 - chance) / 5
    if min(accuracy, balanced) >= least or sum(errors) < FEWEST_ERRORS:
        return None
    averaged = f", but {percent(balanced)} averaged over the classes" if accuracy >= least else ""
    return (
        f"Clean accuracy is {percent(accuracy)}{averaged}, where chance gives {percent(chance)}: the "
        "preprocessing or the labels are probably wrong. "
        "Check --scale, --mean, --std, --layout and --classes."
    )
