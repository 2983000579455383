"""The warnings and assumptions that an audit and a curve share."""

from advaudit.bounds.bound import AuditInputs
from advaudit.core.verdicts import Outcome, Radii
from advaudit.report.warnings import left_open, near_chance, rounded_class
from advaudit.results.formatting import number
from advaudit.workflows.tallies import obstacles


def warnings(inputs: AuditInputs, result: Outcome | Radii) -> tuple[str, ...]:
    y, clean, classes = inputs.data.y, inputs.clean, len(inputs.family.model.rule.classes)
    sizes = y.bincount(minlength=classes).tolist()
    errors = y[clean.prediction != y].bincount(minlength=classes).tolist()
    disagreements = int((~clean.agreed).sum())
    found = near_chance(sizes, errors), rounded_class(disagreements), left_open(obstacles(result))
    return tuple(filter(None, found))


def assumptions(inputs: AuditInputs, eps: str) -> tuple[str, ...]:
    """What every bound rests on. `eps` names the budget in words, such as "ε = 0.1"."""
    data, clean = inputs.data, inputs.clean
    scaled = f" after division by {number(data.scale)}" if data.scale != 1 else ""
    budget, box = inputs.threat.in_words(eps)
    samples = "samples" if data.independent == len(data) else "distinct samples"
    unseen = ", and played no part in training or choosing it" if data.held_out else ""
    return (
        f"Features run from {number(clean.low)} to {number(clean.high)}{scaled}, and {budget} "
        f"is in those units. The adversary may move them {box}.",
        f"The {samples} are independent draws from the inputs that the model will meet{unseen}.",
    )
