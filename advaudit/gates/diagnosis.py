"""The diagnosis of a gate, which `bound`, `curve` and `compare` share.

Each kind of gate is a `GateCase` that answers the same questions. `GateCase.check` asks them in one order,
and the first that has an answer names the failure.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

from advaudit.gates.conditions import Condition
from advaudit.results.gate import Check

INTERRUPTED = "interrupted"
MISSING = "missing"
REFUTED = "refuted"
UNPROVEN = "unproven"
UNINFORMATIVE = "uninformative"
TOO_LITTLE_DATA = "too little data"


class GateCase(ABC):
    """One condition, applied to one result.

    Each method that is named after a cause returns its explanation and remedy, or None if it does not apply.
    """

    refuted_name = REFUTED

    def __init__(self, condition: Condition, value: float | None) -> None:
        self.condition, self.value = condition, value

    def check(self) -> Check:
        failure, explanation = self._diagnose()
        return Check(
            name=self.condition.name,
            path=self.condition.path,
            relation=self.condition.relation,
            value=self.value,
            limit=self.condition.limit,
            passed=failure is None,
            failure=failure,
            explanation=explanation.strip(),
        )

    def _diagnose(self) -> tuple[str | None, str]:
        if cause := self.interrupted():
            return INTERRUPTED, cause
        if self.value is None:
            return MISSING, self.missing()
        summary = self.summary(self.value)
        if self.holds():
            if cause := self.uninformative():
                return UNINFORMATIVE, f"{summary} {cause}"
            if cause := self.incomplete_search():
                return UNPROVEN, f"{summary} {cause}"
            return None, f"{summary} {self.remark()}"
        if cause := self.refuted():
            return self.refuted_name, f"{summary} {cause}"
        if cause := self.unproven():
            return UNPROVEN, f"{summary} {cause}"
        return TOO_LITTLE_DATA, f"{summary} {self.too_little_data()}"

    def holds(self) -> bool:
        return self.condition.accepts(self.value)

    def summary(self, value: float) -> str:
        """Say how the value compares with the limit. This opens the explanation."""
        return ""

    def remark(self) -> str:
        """Say what a reader should know although the gate passed."""
        return ""

    @abstractmethod
    def interrupted(self) -> str | None:
        """The user interrupted the run."""

    @abstractmethod
    def missing(self) -> str:
        """The result has no value for the condition."""

    def uninformative(self) -> str | None:
        """The condition holds, but a useless model would meet it too, and this one fails a class."""
        return None

    def incomplete_search(self) -> str | None:
        """The condition holds, but perhaps only because the search for attacks was not finished."""
        return None

    @abstractmethod
    def refuted(self) -> str | None:
        """Neither more effort nor more data would meet the condition."""

    @abstractmethod
    def unproven(self) -> str | None:
        """Deciding more of the samples could meet the condition."""

    def too_little_data(self) -> str:
        """No other cause applies, which leaves sampling error."""
        return "Audit on more held-out data."
