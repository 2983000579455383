"""A curve in words."""

from __future__ import annotations

from typing import TYPE_CHECKING

from advaudit.report.wording.answer_text import scope
from advaudit.report.wording.class_text import worst_class_at
from advaudit.report.wording.inputs import data_summary
from advaudit.report.wording.verdicts import MEANINGS
from advaudit.results.formatting import (
    NORM_NAMES,
    Rounding,
    confidence,
    count,
    exact_percent,
    number,
    percent,
)
from advaudit.results.run import only_attacks

if TYPE_CHECKING:
    from advaudit.results.curve import Curve, Point


def axis(curve: Curve) -> str:
    scaled = f", {unit}" if (unit := _unit(curve)) else ""
    return f"ε ({NORM_NAMES[curve.threat.norm]}{scaled})"


def _unit(curve: Curve) -> str | None:
    if curve.threat.file is not None:
        return "times each feature's budget"
    return "times each feature's scale" if curve.threat.feature_scale else None


def caption(curve: Curve) -> str:
    stopped = {"interrupted": ", interrupted", "timeout": ", stopped at --timeout"}.get(
        curve.run.stopped or ""
    )
    return f"{data_summary(curve.data, curve.run)}, effort {curve.run.effort}{stopped or ''}"


def answer(curve: Curve) -> str:
    if not curve.data.held_out:
        return "The model saw this data in training, so the counts below say nothing about new inputs."
    sure, changes = f"With {confidence(curve.delta)} confidence", f"{NORM_NAMES[curve.threat.norm]} changes"
    unit = f" ({words})" if (words := _unit(curve)) else ""
    if (claim := curve.claim) is None and only_attacks(curve.model, curve.run):
        last = curve.points[-1]
        return (
            f"With {changes} up to ε = {_eps(curve, last.eps, 'up')}{unit}, errors were found on "
            f"{number(last.attacked + last.misclassified)} of {count(curve.data.n)}. No proof was tried, so "
            "the risk has no upper limit below 100%."
        )
    if claim is None:
        point = _last_useful(curve)
        return (
            f"{sure}, the risk stays under the band below at every ε: at most "
            f"{percent(point.risk_upper, 'up')} for {changes} up to ε = {_eps(curve, point.eps, 'down')}"
            f"{unit}. --max-risk R finds the largest ε that meets R."
        )
    limit = exact_percent(claim.max_risk)
    if claim.eps is None:
        return f"No ε can be claimed at a risk of {limit}."
    size = "of any size" if claim.unbounded else f"up to ε = {number(claim.eps, 'down')}{unit}"
    if claim.max_class_risk is not None:
        whole = "" if claim.max_risk == claim.max_class_risk else f", and the whole risk at most {limit},"
        each = f"each class's risk is at most {exact_percent(claim.max_class_risk)}"
        return f"{sure} for each limit, {each}{whole} for {changes} {size}."
    return f"{sure}, the risk is at most {limit} for {changes} {size}."


def first_lines(curve: Curve) -> list[str]:
    """List what follows the answer."""
    eps = _last_useful(curve).eps if curve.claim is None else curve.claim.eps or 0.0
    lines = worst_class_at(curve, eps), scope(curve), curve.model.why_no_proofs
    return [line for line in lines if line]


def point_table(curve: Curve) -> tuple[list[str], list[list[str]]]:
    """Return the headers, and a row for each point."""
    rows = [
        [
            _eps(curve, point.eps),
            *(number(getattr(point, verdict)) for verdict in MEANINGS),
            *(percent(risk, "up") for risk in (point.risk_upper, point.shift_risk_upper) if risk is not None),
        ]
        for point in curve.points
    ]
    return ["ε", *MEANINGS, *(("risk ≤", "shift risk ≤") if curve.data.held_out else ())], rows


def _eps(curve: Curve, eps: float, rounding: Rounding = "nearest") -> str:
    return curve.fractions.get(eps) or number(eps, rounding)


def _last_useful(curve: Curve) -> Point:
    """The last point at which the band still says something."""
    return next(
        (point for point in reversed(curve.points) if (point.risk_upper or 0) <= 0.5), curve.points[0]
    )


def reading(curve: Curve) -> list[str]:
    """Say how to read the drawing and the table."""
    if only_attacks(curve.model, curve.run):
        return ["Attacks are tried at the table's points only, so they may succeed sooner between them."]
    steps = "Attacks and most proofs are tried at the table's points only, so more is undecided between them."
    if curve.band_width is None:
        return [steps]
    return [
        steps,
        f"The risk's band is the share not certified, plus {percent(curve.band_width, 'up')} for sampling "
        "error. It holds for every ε at once, so you may choose ε after seeing it.",
        "The shift risk bounds the risk when inputs move by ε on average, and some by more.",
    ]
