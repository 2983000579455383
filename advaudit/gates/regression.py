"""The gate of `advaudit compare`. Imports neither numpy nor torch.

It fails if the risk's upper limit rose. An upper limit that was loose cannot rise, so it also fails if the
errors that were found rose.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from advaudit.gates.advice import RETRAIN
from advaudit.gates.conditions import RISK, Condition
from advaudit.gates.diagnosis import GateCase
from advaudit.results.comparison import Change, Side, points
from advaudit.results.formatting import count, number
from advaudit.results.gate import Check

ERRORS_FOUND = "errors_found"  # the share of samples that are misclassified or attacked


@dataclass(frozen=True)
class ComparedAudit:
    """The errors that one audit found, and how hard it looked."""

    side: Side
    n: int
    misclassified: int
    errors: int  # the misclassified and the attacked
    undecided: int
    effort: int  # counted from 0, which tries no attack

    @property
    def finished(self) -> bool:
        return self.side.stopped is None

    @property
    def searched(self) -> bool:
        """Whether an attack was tried on every undecided sample."""
        return self.effort > 0 and self.finished


class RegressionCase(GateCase):
    refuted_name = "regressed"

    def __init__(
        self, old: ComparedAudit, new: ComparedAudit, changes: Mapping[str, Change], tolerance: float
    ) -> None:
        super().__init__(
            Condition("tolerance", f"changes.{RISK}.change", "<=", tolerance), changes[RISK].change
        )
        self.old, self.new, self.changes, self.tolerance = old, new, changes, tolerance

    def check(self) -> Check:
        """Point at the errors that were found, if the gate failed on those alone."""
        check = super().check()
        if check.passed or self.interrupted() or not self.condition.accepts(self.value):
            return check
        return replace(check, path=f"changes.{ERRORS_FOUND}.change", value=self.changes[ERRORS_FOUND].change)

    def holds(self) -> bool:
        return super().holds() and not self._more_errors()

    def summary(self, value: float) -> str:
        if value <= 0:
            return "The risk's upper limit " + (f"fell by {points(-value)}." if value else "did not move.")
        digits = next((d for d in range(3, 17) if points(value, d) != points(self.tolerance, d)), 3)
        side = "more than" if value > self.tolerance else "within"
        allowed = f"the --tolerance of {points(self.tolerance, 12)}"
        return f"The risk's upper limit rose by {points(value, digits)}, {side} {allowed}."

    def interrupted(self) -> str | None:
        for side in (self.old.side, self.new.side):
            if side.stopped == "interrupted":
                return f"The audit behind {side.report} was interrupted. Run it again."
        return None

    def missing(self) -> str:
        audit = self.old if self.changes[RISK].old is None else self.new
        return (
            f"There is no risk interval in {audit.side.report}, and a gate without its number never passes. "
            "Audit on data that the model has not seen."
        )

    def incomplete_search(self) -> str | None:
        old, new = self.old, self.new
        possible_rise = (new.errors + new.undecided - old.errors) / new.n
        if old.searched and not new.searched and possible_rise > self.tolerance:
            return (
                f"But the new audit did not finish a search for attacks on {count(new.undecided)}, which "
                "could hide more errors than the old one found. Audit it with as much --effort and time."
            )
        return None

    def refuted(self) -> str | None:
        old, new = self.old, self.new
        old_at_most = old.errors + old.undecided
        if not self.condition.accepts(self.value) and new.errors > old_at_most:
            return (
                f"The new model is worse on this data: it errs on {count(new.errors)}, and the old one on at "
                f"most {number(old_at_most)}. {RETRAIN}"
            )
        if self._more_errors():
            return (
                f"The errors that were found rose from {number(old.errors)} to {number(new.errors)} of "
                f"{count(new.n)}, by more than the --tolerance and any extra effort allow. {RETRAIN}"
            )
        return None

    def unproven(self) -> str:
        """Both audits had the same samples, so too little data is never the cause."""
        return (
            f"The new model is not shown to be worse, but {number(self.new.undecided)} of its samples are "
            f"undecided, against {number(self.old.undecided)} before. Audit it with more --effort or time."
        )

    def _more_errors(self) -> bool:
        """Tell whether the errors rose by more than the tolerance and a harder search explain."""
        old, new = self.old, self.new
        rise = new.errors - old.errors
        if new.effort > old.effort or (new.effort > 0 and not old.finished):
            # As hard a search might have attacked the old undecided samples, but finds no more clean errors.
            rise = max(new.misclassified - old.errors, rise - old.undecided)
        return rise / new.n > self.tolerance
