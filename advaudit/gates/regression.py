"""The gate of `advaudit compare`. Imports neither numpy nor torch.

It fails if the risk's upper limit rose. An upper limit that was loose cannot rise, so it also fails if the
errors that were found rose. The whole can hide a rare class, so each class is checked too.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

from advaudit.gates.conditions import RISK, Condition
from advaudit.gates.diagnosis import UNPROVEN, GateCase
from advaudit.results.comparison import Change, ClassChange, Side, points
from advaudit.results.counts import Counts, Label
from advaudit.results.formatting import count, number
from advaudit.results.gate import Check

REGRESSED = "regressed"
ERRORS_FOUND = "errors_found"  # the share of samples that are misclassified or attacked
FULL_ATTACK = 2
ATTACK_STRENGTH = {"theory": 0, "fast": 1, "attack": FULL_ATTACK, "standard": FULL_ATTACK, "thorough": 3}


@dataclass(frozen=True)
class ComparedAudit:
    """The errors that one audit found, and how hard it looked."""

    side: Side
    counts: Counts
    fully_attacked: bool  # it has an attack_risk
    why_no_proofs: str | None
    vacuous: bool  # its upper limit is 100% and cannot rise
    remedy: str  # what to do about a model of its kind that got worse

    @property
    def n(self) -> int:
        return sum(self.counts)

    @property
    def errors(self) -> int:
        return self.counts.errors

    @property
    def undecided(self) -> int:
        return self.counts.undecided

    @property
    def effort(self) -> int:
        """The strength of the attacks that were asked for."""
        return ATTACK_STRENGTH.get(self.side.effort, 0)

    @property
    def how_to_prove(self) -> str:
        if self.why_no_proofs:
            return f"{self.why_no_proofs} Compare it with a baseline from --effort attack."
        return "Audit the new model with more --effort or time."

    @property
    def finished(self) -> bool:
        return self.side.stopped is None

    @property
    def searched(self) -> int:
        """The strength of the attack that every undecided sample has been through, up to the full one."""
        if self.fully_attacked:
            return FULL_ATTACK
        return min(self.effort, FULL_ATTACK) if self.finished else 0


class RegressionCase(GateCase):
    refuted_name = REGRESSED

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
        # Where only errors can fail the gate, the new search must finish even if the old one did not.
        needed = min(old.effort, FULL_ATTACK) if old.vacuous else old.searched
        if new.searched < needed and possible_rise > self.tolerance:
            search = "ran only the short attack" if new.searched else "did not finish a search for attacks"
            return (
                f"But the new audit {search} on {count(new.undecided)}, which could hide more errors than "
                "the old one found. Audit it with as much --effort, and time to finish."
            )
        return None

    def refuted(self) -> str | None:
        old, new = self.old, self.new
        old_at_most = old.errors + old.undecided
        if not self.condition.accepts(self.value) and new.errors > old_at_most:
            return (
                f"The new model is worse on this data: it errs on {count(new.errors)}, and the old one on at "
                f"most {number(old_at_most)}. {new.remedy}"
            )
        if self._more_errors():
            return (
                f"The errors that were found rose from {number(old.errors)} to {number(new.errors)} of "
                f"{count(new.n)}, by more than the --tolerance and any extra effort allow. {new.remedy}"
            )
        return None

    def unproven(self) -> str:
        """Both audits had the same samples, so too little data is never the cause."""
        return (
            f"The new model is not shown to be worse, but {number(self.new.undecided)} of its samples are "
            f"undecided, against {number(self.old.undecided)} before. {self.new.how_to_prove}"
        )

    def _more_errors(self) -> bool:
        """Tell whether the errors rose by more than the tolerance and a harder search explain."""
        return _unexplained_rise(self.old, self.new) > self.tolerance


def _unexplained_rise(old: ComparedAudit, new: ComparedAudit) -> float:
    """The rise in the share of known errors, less what a harder search explains."""
    scale = new.n / old.n  # 1, except for a class of models that label the samples themselves
    rise = new.errors - old.errors * scale
    was_cut = not (old.finished or (old.vacuous and old.fully_attacked))
    if new.effort > old.effort or (new.effort > 0 and was_cut):
        # As hard a search might have attacked the old undecided samples, but finds no more clean errors.
        rise = max(new.counts.misclassified - old.errors * scale, rise - old.undecided * scale)
    return rise / new.n


@dataclass(frozen=True)
class ComparedClass:
    """Both audits, on the rows of one class."""

    label: Label
    old: ComparedAudit
    new: ComparedAudit
    draws: int  # independent ones

    @property
    def change(self) -> ClassChange:
        audits = self.old, self.new
        errors = Change.between(*(audit.errors / audit.n for audit in audits))
        unproven = Change.between(*(1 - audit.counts.certified / audit.n for audit in audits))
        return ClassChange(self.label, self.new.n, errors, unproven)


def class_checks(classes: Sequence[ComparedClass], tolerance: float, delta: float) -> Iterator[Check]:
    """Yield a failed check for each class that got worse by more than the tolerance and its sampling error.

    That error is the pooled two-sample test's, with δ shared among the classes.
    """
    deviations = -NormalDist().inv_cdf(delta / 2 / max(1, len(classes)))
    for at, one in enumerate(classes):
        old, new, change = one.old, one.new, one.change
        for name, shares in (ERRORS_FOUND, change.errors_found), ("not_certified", change.not_certified):
            assert shares.old is not None and shares.new is not None
            pooled = (shares.old + shares.new) / 2
            limit = tolerance + deviations * math.sqrt(2 * pooled * (1 - pooled) / one.draws)
            rise = _unexplained_rise(old, new) if name == ERRORS_FOUND else shares.new - shares.old
            if rise <= limit:
                continue
            if name == ERRORS_FOUND:
                failure, remedy = REGRESSED, "Change the model, or accept it as the baseline."
                found = f"got worse: its errors rose from {number(old.errors)} to {number(new.errors)}"
            else:
                failure, remedy = UNPROVEN, new.how_to_prove
                was, now = number(old.counts.certified), number(new.counts.certified)
                found = f"may have got worse: its certified samples fell from {was} to {now}"
            explanation = (
                f"Class {one.label} {found} of {count(new.n)}, by more than its sampling error "
                f"and the --tolerance allow. {remedy}"
            )
            path = f"classes.{at}.{name}.change"
            yield Check("class", path, "<=", shares.change, limit, False, failure, explanation)
            break
