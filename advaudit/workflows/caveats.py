"""The warnings and assumptions that an audit and a curve share."""

import torch

from advaudit.bounds.bound import AuditInputs
from advaudit.core.verdicts import Outcome, Radii
from advaudit.report.warnings import covers_range, left_open, near_chance, rounded_class
from advaudit.report.wording.inputs import MISSING_CELLS, fixed_columns
from advaudit.results.formatting import number
from advaudit.workflows.tallies import obstacles

SELF_LABELLED = (
    "The labels are the model's own answers on the unchanged samples, so an error is a changed answer. "
    "Nothing here says whether the answers are right."
)


def warnings(inputs: AuditInputs, result: Outcome | Radii, chosen_eps: bool = False) -> tuple[str, ...]:
    """`chosen_eps` says that the user did not give ε. Accuracy is that of all classes, audited or not."""
    clean, classes = inputs.clean, len(inputs.family.model.rule.classes)
    y, prediction = inputs.unfiltered or (inputs.data.y, clean.prediction)
    sizes = y.bincount(minlength=classes).tolist()
    errors = y[prediction != y].bincount(minlength=classes).tolist()
    disagreements = int((~clean.agreed).sum())
    found = (
        near_chance(sizes, errors, len(inputs.family.model.input_shape) > 1),
        None if chosen_eps else _whole_range(inputs),
        rounded_class(disagreements),
        left_open(obstacles(result)),
    )
    return tuple(filter(None, found))


def _whole_range(inputs: AuditInputs) -> str | None:
    covered = inputs.threat.covered_range()
    return None if covered is None else covers_range(inputs.threat.eps, covered, inputs.data.scale)


def _range_of_numbers(inputs: AuditInputs) -> tuple[float, float]:
    """The smallest and the largest feature value, without the codes that stand for categories."""
    data = inputs.data
    if not data.numbers.all():
        parts = (data.take(part)[:, torch.from_numpy(data.numbers)] for part in data.batches())
        if ends := [cells.aminmax() for x in parts if len(cells := x[~x.isnan()])]:
            return float(min(low for low, _ in ends)), float(max(high for _, high in ends))
    return inputs.clean.low, inputs.clean.high


def assumptions(inputs: AuditInputs, eps: str) -> tuple[str, ...]:
    """What every bound rests on. `eps` names the budget in words, such as "ε = 0.1"."""
    data, (low, high) = inputs.data, _range_of_numbers(inputs)
    scaled = f" after division by {number(data.scale)}" if data.scale != 1 else ""
    budget, box = inputs.threat.in_words(eps)
    samples = "samples" if data.independent == len(data) else "distinct samples"
    unseen = ", and played no part in training or choosing it" if data.held_out else ""
    labels = SELF_LABELLED if inputs.options.data.self_label else ""
    sentences = (
        f"Features run from {number(low)} to {number(high)}{scaled}, and {budget} "
        f"is in those units. The adversary may move them {box}.",
        f"The {samples} are independent draws from the inputs that the model will meet{unseen}.",
        fixed_columns(inputs.threat.describe()),
        MISSING_CELLS if any(column.accepts_missing for column in data.columns or ()) else "",
        labels,
    )
    return tuple(filter(None, sentences))
