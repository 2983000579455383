"""The alerts and notes that accompany a result."""

from __future__ import annotations

from typing import TYPE_CHECKING

from advaudit.report.wording.inputs import MISSING_CELLS, fixed_columns
from advaudit.results.formatting import confidence, percent
from advaudit.results.report import Report
from advaudit.results.run import only_attacks

if TYPE_CHECKING:
    from advaudit.results.curve import Curve

_STOPS = {
    "interrupted": "Interrupted: the bounds hold, but the samples not yet reached count as undecided.",
    "timeout": "Stopped at --timeout: the bounds hold, but what was left open counts as undecided.",
    "settled": "Stopped early, once the gate's outcome was certain: what was left open counts as undecided.",
}


def alerts(result: Report | Curve) -> list[str]:
    """List what a reader must know before trusting the answer."""
    stopped = [_STOPS[result.run.stopped]] if result.run.stopped else []
    return stopped + [f"Warning: {warning}" for warning in result.warnings]


def run_notes(result: Report | Curve) -> tuple[str, ...]:
    """Say how the files were read, and what work was skipped."""
    return result.model.notes + result.data.notes + result.run.skipped


def essentials(result: Report | Curve) -> list[str]:
    """List the notes, and the assumptions that say what the adversary may move. The first gives ε's units."""
    fixed = [one for one in result.assumptions if one in (fixed_columns(result.threat), MISSING_CELLS)]
    return [" ".join([*result.assumptions[:1], *fixed]), *run_notes(result)]


def audit_notes(report: Report) -> list[str]:
    return list(filter(None, [_shift_risk(report), *run_notes(report)]))


def _shift_risk(report: Report) -> str | None:
    if report.shift_risk is None or only_attacks(report.model, report.run):
        return None
    upper, premise = report.shift_risk.upper, "The shift risk, for inputs that move by ε only on average,"
    if upper == 1:
        return f"{premise} has no bound below 100% here. `advaudit curve` may find one."
    return (
        f"{premise} is at most {percent(upper, 'up')}, with {confidence(report.delta)} confidence by itself."
    )
