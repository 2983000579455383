"""The gate of `advaudit curve`, which passes if some ε above 0 meets --max-risk and --max-class-risk."""

from __future__ import annotations

import math

import numpy as np

from advaudit.bounds.holdout.confidence import band_width, interval
from advaudit.gates import advice
from advaudit.gates.conditions import MAX_RISK, Condition
from advaudit.gates.diagnosis import UNINFORMATIVE, GateCase
from advaudit.results.counts import Counts
from advaudit.results.curve import Claim, Curve
from advaudit.results.formatting import count, exact_percent, number, percent
from advaudit.results.gate import Gate


def judge_curve(curve: Curve) -> Gate | None:
    """Return the gate's outcome, or None without a limit."""
    if (claim := curve.claim) is None:
        return None
    case = CurveCase if claim.limiting_class is None else ClassCurveCase
    return Gate.of(case(curve, claim).check())


class CurveCase(GateCase):
    """The claim's `ceiling` is 0 when the errors that are known already rule out every ε."""

    def __init__(self, curve: Curve, claim: Claim) -> None:
        # Without --max-risk, the limit on the whole is that on each class.
        option = "max-class-risk" if claim.max_risk == claim.max_class_risk else MAX_RISK
        super().__init__(Condition(option, "claim.risk_upper", "<=", claim.max_risk), claim.risk_upper)
        self.curve, self.claim = curve, claim

    def holds(self) -> bool:
        return self.claim.eps is not None and not self.curve.model.why_no_proofs

    def remark(self) -> str:
        """Say whether more work could raise the claim."""
        eps, ceiling = self.claim.eps, self.claim.ceiling
        if self.claim.unbounded or eps is None:
            return "No ε exceeds the limit."
        shown = number(eps, "down")
        if ceiling is None:
            return f"No attack rules out an ε above {shown}. {self._more_work('larger --eps')}"
        if ceiling <= eps * 1.01:
            return f"That is the model's own limit: attacks succeed too often just above ε = {shown}."
        between = ",".join(f"{point:.4g}" for point in np.linspace(eps, ceiling, 5, endpoint=False))
        remedy = self._more_work(f"--eps {between}")
        return f"Attacks rule out a claim above ε = {number(ceiling, 'up')}. {remedy}"

    def interrupted(self) -> str | None:
        return "An interrupted run passes no gate. Run it again." if self.curve.run.interrupted else None

    def missing(self) -> str:
        return "The data is not held out, so no ε can be claimed. Use data that the model has not seen."

    def refuted(self) -> str | None:
        all_rows, distinct = self._clean_counts()
        limit = self.claim.max_risk
        if self.claim.ceiling != 0 or interval(all_rows, self.curve.delta, distinct).lower <= limit:
            return None
        return f"{self._clean_errors()}, too many for {exact_percent(limit)}. Use a more accurate model."

    def unproven(self) -> str | None:
        if self.claim.ceiling == 0:
            return None
        if cause := self.curve.model.why_no_proofs:
            return f"{cause} Without proofs no ε can be claimed. `advaudit bound` has --max-attack-risk."
        if self.curve.run.effort == "attack":
            return "--effort attack proves nothing, so no ε can be claimed. Run with --effort standard."
        return f"Too few samples are certified at any ε above 0. {self._more_work('smaller --eps')}"

    def too_little_data(self) -> str:
        curve = self.curve
        width = percent(curve.band_width, "up")
        cause = f"{self._clean_errors()}, and the band adds {width} for sampling error."
        error_rate = max(counts.misclassified / sum(counts) for counts in self._clean_counts())
        room = self.claim.max_risk - error_rate
        if room <= 0:
            return f"{cause} More data would probably refute the limit."
        needed = math.ceil(min((band_width(1, curve.delta) / room) ** 2, 1e18))
        samples = advice.independent_samples(needed, curve.data)
        return f"{cause} The limit needs at least {samples}. {advice.more_data(curve.data)}."

    def _clean_counts(self) -> tuple[Counts, Counts]:
        """Count the verdicts at ε = 0, of all rows and of the distinct ones."""
        data, radii = self.curve.data, self.curve.radii
        wrong = self.curve.points[0].misclassified
        wrong_distinct = int(np.count_nonzero(radii.attacked[radii.distinct] == 0))
        return Counts(wrong, 0, data.n - wrong, 0), Counts(
            wrong_distinct, 0, data.independent - wrong_distinct, 0
        )

    def _clean_errors(self) -> str:
        wrong = self.curve.points[0].misclassified
        return f"With no attack at all the model errs on {number(wrong)} of {count(self.curve.data.n)}"

    def _more_work(self, other_points: str) -> str:
        """Say how to narrow the gap between the claim and the attacks."""
        if self.curve.run.stopped == "timeout":
            return "A longer --timeout may prove more."
        effort = f", or --effort {self.curve.run.next_effort}" if self.curve.run.next_effort else ""
        return f"To prove more, try {other_points}{effort}."


class ClassCurveCase(CurveCase):
    """One class ends the claim: by --max-class-risk, or because --max-risk alone would be uninformative."""

    def __init__(self, curve: Curve, claim: Claim) -> None:
        super().__init__(curve, claim)
        radii, self.label = curve.radii, claim.limiting_class
        rows = radii.label == curve.model.classes.index(self.label)
        self.n, self.wrong = int(rows.sum()), int(np.count_nonzero(radii.attacked[rows] == 0))
        if claim.max_class_risk is None:
            self.refuted_name = UNINFORMATIVE
        else:
            self.condition = Condition("max-class-risk", "claim.risk_upper", "<=", claim.max_class_risk)

    def remark(self) -> str:
        if self.claim.max_class_risk is not None:
            return f"Class {self.label} sets the claim. {super().remark()}"
        return (
            f"{self._constant_answer()}, so the claim ends where attacks break most of class {self.label}. "
            f"{advice.CLASS_GATES}"
        )

    def refuted(self) -> str | None:
        if (limit := self.claim.max_class_risk) is None:
            return f"{self._constant_answer()}. {self._clean_errors()}. {advice.CLASS_GATES}"
        if interval(Counts(self.wrong, 0, self.n - self.wrong, 0), self.curve.delta).lower <= limit:
            return None
        return f"{self._clean_errors()}, too many for {exact_percent(limit)}. Use a more accurate model."

    def too_little_data(self) -> str:
        cause = self._clean_errors() if self.n else f"Class {self.label} has no samples"
        return (
            f"{cause}, so its own band is above the limit at every ε. {advice.more_data(self.curve.data)}, "
            "or name the classes that matter with --source."
        )

    def _clean_errors(self) -> str:
        return (
            f"With no attack at all the model errs on {number(self.wrong)} of the {count(self.n)} of class "
            f"{self.label}"
        )

    def _constant_answer(self) -> str:
        answer = self.curve.model.classes[np.bincount(self.curve.radii.label).argmax()]
        return f"Always answering {answer} would meet the limit too"
