"""Remedies that gates, warnings and the report's next step all offer."""

from advaudit.results.counts import Obstacles
from advaudit.results.data import DataInfo
from advaudit.results.formatting import count
from advaudit.results.report import Report

GATE_ON_ATTACKS = "To gate on what the attack finds, use --max-attack-risk."
NO_PROOFS = f"Without proofs this gate cannot pass at any effort. {GATE_ON_ATTACKS}"
CLASS_GATES = (
    "Gate on every class with --max-class-risk, on the classes that matter with --source, or on the wrong "
    "answers that matter with --target."
)
LESS_ROUNDING = "Scale the features to similar sizes, and run the model in float32 or wider."
NO_SATURATION = "Export the scores (logits), and take the class from them and not from the probabilities."


def more_effort(report: Report) -> str:
    """Say how to decide more samples."""
    run = report.run
    if report.searched and 2 * report.open_by.total > report.samples.undecided:
        return f"Most are open because of the runtime's arithmetic. {better_arithmetic(report.open_by)}"
    if run.stopped == "timeout":
        return "Raise --timeout."
    if run.stopped == "settled":
        return "Run without --stop-early."
    if run.next_effort is not None:
        timeout = " and a --timeout" if run.next_effort == "thorough" else ""
        return f"Run with --effort {run.next_effort}{timeout}."
    if report.model.why_no_proofs:
        return f"No effort proves anything of this model. {GATE_ON_ATTACKS}"
    return "No method decides them at this ε: see which ε holds with `advaudit curve`."


def more_robust_model(kind: str, plain_numbers: bool = True) -> str:
    """Ask for robustness. `advaudit train` is offered only in place of a model like those that it fits."""
    hint = " (`advaudit train` fits one)" if kind in ("linear", "mlp") and plain_numbers else ""
    return f"Use a more robust model{hint}, or see which ε holds with `advaudit curve`."


def retrain(report: Report) -> str:
    return more_robust_model(report.model.kind, report.evidence.plain_numbers)


def better_arithmetic(open_by: Obstacles) -> str:
    """Give the remedy for each obstacle that occurs."""
    remedies = ((open_by.saturation, NO_SATURATION), (open_by.rounding, LESS_ROUNDING))
    return " ".join(remedy for samples, remedy in remedies if samples)


def more_data(data: DataInfo) -> str:
    """Say how to get more samples, in a clause without a full stop."""
    return "Raise or drop --limit" if data.subsampled else "Audit on more held-out data"


def independent_samples(n: int, data: DataInfo) -> str:
    """Word a sample size, which more copies of the same rows would not meet."""
    return count(n, "distinct sample" if data.independent < data.n else "sample")


def better_model(report: Report, limit: float) -> str:
    """Ask for accuracy if the errors on unchanged data exceed the limit, and otherwise for robustness."""
    if report.samples.misclassified / report.data.n > limit:
        return "Use a more accurate model: this one exceeds the limit on unchanged data."
    return retrain(report)
