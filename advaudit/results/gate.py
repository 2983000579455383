"""The outcome of the conditions that a result was held to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from advaudit.results.schema import Schema

# `compare` adds "regressed".
FAILURES = ("refuted", "unproven", "too little data", "missing", "interrupted", "uninformative")


@dataclass(frozen=True)
class Check:
    name: str
    """The option, such as max-risk, or the condition given to `--require`."""
    path: str
    """Where the number is in this report."""
    relation: Annotated[str, Schema(enum=("<=", ">="))]
    """How the number must compare with the limit."""
    value: float | None
    """The number, unrounded; null if it is missing."""
    limit: float
    """The limit, as given."""
    passed: bool
    """Never true for a missing number or an interrupted run."""
    failure: Annotated[str, Schema(enum=FAILURES)] | None
    """The kind of failure; null if the check passed."""
    explanation: str
    """What happened and what to do."""


@dataclass(frozen=True)
class Gate:
    passed: bool
    """Whether every check passed."""
    checks: tuple[Check, ...]
    """One for each gate."""

    @classmethod
    def of(cls, *checks: Check) -> Gate:
        return cls(all(check.passed for check in checks), checks)
