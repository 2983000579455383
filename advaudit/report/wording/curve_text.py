"""A curve in words."""

from __future__ import annotations

from typing import TYPE_CHECKING

from advaudit.report.wording.inputs import data_summary
from advaudit.results.formatting import NORM_NAMES, confidence, exact_percent, number, percent

if TYPE_CHECKING:
    from advaudit.results.curve import Curve


def axis(curve: Curve) -> str:
    scaled = ", times each feature's scale" if curve.threat.feature_scale else ""
    return f"ε ({NORM_NAMES[curve.threat.norm]}{scaled})"


def caption(curve: Curve) -> str:
    stopped = {"interrupted": ", interrupted", "timeout": ", stopped at --timeout"}.get(
        curve.run.stopped or ""
    )
    return f"{data_summary(curve.data, curve.run)}, effort {curve.run.effort}{stopped or ''}"


def answer(curve: Curve) -> str:
    if not curve.data.held_out:
        return "The model saw this data in training, so the counts below say nothing about new inputs."
    sure, changes = f"With {confidence(curve.delta)} confidence", f"{NORM_NAMES[curve.threat.norm]} changes"
    if (claim := curve.claim) is None:
        # The last point that still says something.
        point = next((p for p in reversed(curve.points) if (p.risk_upper or 0) <= 0.5), curve.points[0])
        return (
            f"{sure}, the risk stays under the band below at every ε: at most "
            f"{percent(point.risk_upper, 'up')} for {changes} up to ε = {number(point.eps, 'down')}. "
            "--max-risk R finds the largest ε that meets R."
        )
    limit = exact_percent(claim.max_risk)
    if claim.eps is None:
        return f"No ε can be claimed at a risk of {limit}."
    size = "of any size" if claim.unbounded else f"up to ε = {number(claim.eps, 'down')}"
    return f"{sure}, the risk is at most {limit} for {changes} {size}."


def reading(curve: Curve) -> list[str]:
    """Say how to read the drawing and the table."""
    steps = "Attacks and most proofs are tried at the table's points only, so more is undecided between them."
    if curve.band_width is None:
        return [steps]
    return [
        steps,
        f"The risk's band is the share not certified, plus {percent(curve.band_width, 'up')} for sampling "
        "error. It holds for every ε at once, so you may choose ε after seeing it.",
        "The shift risk bounds the risk when inputs move by ε on average, and some by more.",
    ]
