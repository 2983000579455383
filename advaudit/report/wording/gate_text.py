"""The outcome of a gate and of its checks."""

from __future__ import annotations

from advaudit.results.gate import Check, Gate


def gate_headline(gate: Gate) -> str:
    failed = sum(not check.passed for check in gate.checks)
    tally = f" ({failed} of {len(gate.checks)} checks)" if failed and len(gate.checks) > 1 else ""
    return "Gate passed" if gate.passed else f"Gate failed{tally}"


def check_title(check: Check) -> str:
    """Return the option that asked for the check."""
    return (
        f"--require '{check.name}'" if check.relation in check.name else f"--{check.name} {check.limit:.12g}"
    )


def check_outcome(check: Check) -> str:
    """Return the kind of failure, if any. `check.explanation` says the rest."""
    return check.failure or "passed"
