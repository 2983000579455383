"""The held-out confidence limits as a `Bound`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from advaudit.bounds.bound import AuditInputs, Bound
from advaudit.results.holdout import ShiftRisk
from advaudit.results.report import Report

if TYPE_CHECKING:
    from advaudit.core.verdicts import Outcome


class HoldoutBound(Bound):
    """The Clopper-Pearson interval for the adversarial risk, and the bound on the shift risk."""

    name = "holdout"
    title = "Risk and samples"
    fields = ("adversarial_risk", "attack_risk", "shift_risk")
    needs_verdicts = True
    gates: ClassVar[Mapping[str, str]] = {
        "max-risk": "adversarial_risk.upper",
        "max-class-risk": "per_class.*.risk.upper",
        "max-attack-risk": "attack_risk.upper",
    }
    compared: ClassVar[Mapping[str, str]] = {
        "adversarial_risk.upper": "risk, upper limit",
        "adversarial_risk.lower": "risk, lower limit",
        "attack_risk.upper": "attack risk, upper limit",
        "shift_risk.upper": "shift risk",
    }

    def evaluate(
        self, inputs: AuditInputs, known: Mapping[str, Any], outcome: Outcome | None
    ) -> dict[str, Any]:
        from advaudit.bounds.holdout.confidence import attack_interval, interval, shift_risk
        from advaudit.bounds.holdout.draws import distinct_rows

        assert outcome is not None
        data, delta = inputs.data, inputs.options.delta
        if not data.held_out:
            return dict.fromkeys(self.fields)
        shift = shift_risk(outcome.radius, inputs.threat.eps, delta, distinct_rows(data))
        counts, distinct = outcome.counts, known["distinct_samples"]
        return {
            "adversarial_risk": interval(counts, delta, distinct),
            "attack_risk": attack_interval(counts, delta, distinct) if outcome.fully_attacked else None,
            "shift_risk": ShiftRisk(shift),
        }

    def why_missing(self, report: Report) -> str | None:
        if not report.data.held_out:
            return (
                "The data is not held out. Audit on data that the model has not seen, or gate on "
                "--max-uniform-risk."
            )
        if report.adversarial_risk is None or report.attack_risk is not None:
            return None
        remedies = {"timeout": " Raise --timeout.", "settled": " Run without --stop-early."}
        remedy = remedies.get(report.run.stopped or "", "")
        if report.run.effort in ("theory", "fast"):
            remedy = " Run with --effort attack or --effort standard."
        return f"The full attack did not run on every undecided sample.{remedy}"
