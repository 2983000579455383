"""Remedies that gates, warnings and the report's next step all offer."""

from advaudit.options import CHOICES
from advaudit.results.counts import Obstacles
from advaudit.results.data import DataInfo
from advaudit.results.formatting import count
from advaudit.results.report import Report

RETRAIN = "Use a more robust model (`advaudit train` fits one), or see which ε holds with `advaudit curve`."
LESS_ROUNDING = "Scale the features to similar sizes, and run the model in float32 or wider."
NO_SATURATION = "Export the scores (logits), and take the class from them and not from the probabilities."


def more_effort(report: Report) -> str:
    """Say how to decide more samples."""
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
    return RETRAIN
