"""Theorem 1 of Tu, Zhang and Tao as a `Bound`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from advaudit.bounds.bound import LABELS_DEPEND_ON_MODEL, AuditInputs, Bound
from advaudit.bounds.minimax.section import RIGOROUS_TOTAL, TERMS, TOTALS, theorem_section
from advaudit.results.formatting import number
from advaudit.results.report import Report
from advaudit.results.section import Section
from advaudit.results.theorem import Theorem1

if TYPE_CHECKING:
    from advaudit.core.verdicts import Outcome

_RADIUS_SOURCES = {"data": "as in this sample (no --radius)", "radius": "as --radius declares"}


class MinimaxBound(Bound):
    """The paper's generalisation bound. It is skipped for a model without a Lipschitz bound."""

    name = "theorem1"
    title = "Theorem 1"
    fields = ("theorem1",)
    needs_verdicts = False
    gates: ClassVar[Mapping[str, str]] = {"max-bound": RIGOROUS_TOTAL}
    compared: ClassVar[Mapping[str, str]] = {
        **{f"theorem1.terms.{key}": f"{symbol} {name}" for key, (symbol, name, _) in TERMS.items()},
        **{f"theorem1.{key}": name for key, (name, _) in TOTALS.items()},
        "lipschitz.lower": "Lipschitz constant, at least",
        "lipschitz.upper": "Lipschitz constant, at most",
        "lipschitz.product": "product of the layers' norms",
    }

    def evaluate(
        self, inputs: AuditInputs, known: Mapping[str, Any], outcome: Outcome | None
    ) -> dict[str, Any]:
        from advaudit.bounds.minimax.theorem import theorem1

        family, options = inputs.family, inputs.options
        if options.data.self_label:
            return {"theorem1": Theorem1.skipped(LABELS_DEPEND_ON_MODEL)}
        if family.lipschitz is None:
            return {"theorem1": Theorem1.skipped(family.why_no_lipschitz)}
        theorem = theorem1(
            family.model,
            inputs.data,
            inputs.threat,
            inputs.clean,
            family.lipschitz,
            delta=options.delta,
            gamma=options.gamma,
            radius=options.radius,
            seed=options.data.seed,
        )
        return {"theorem1": theorem, "lipschitz": replace(known["lipschitz"], lower=theorem.lipschitz_lower)}

    def section(self, report: Report) -> Section:
        return theorem_section(report)

    def assumptions(self, report: Report) -> tuple[str, ...]:
        """A radius that follows from --clip holds for every input, so it is no assumption."""
        constants = report.theorem1.constants
        if constants.radius_source is None:
            return ()
        fixed = "For Theorem 1, ε, γ and the architecture were fixed before the data was seen"
        if constants.radius_source == "clip" and report.threat.file is not None:
            return (f"{fixed}, as were the ranges in {report.threat.file}, which hold for every input.",)
        if constants.radius_source == "clip":
            return (f"{fixed}.",)
        radius = f"every input, perturbed or not, has ‖x‖₂ ≤ r = {number(constants.radius)}"
        return (f"{fixed}, and {radius}, {_RADIUS_SOURCES[constants.radius_source]}.",)

    def why_missing(self, report: Report) -> str | None:
        reason = report.theorem1.reason
        return reason and f"{reason} Gate on --max-risk instead."

    def shortfall(self, report: Report, limit: float) -> tuple[str, str]:
        """T1 and T2 do not depend on n, and the rest of the total falls as 1/√n."""
        theorem, n = report.theorem1, report.data.independent
        floor = theorem.terms.fixed_part
        advice = "On held-out data, gate on --max-risk instead."
        if floor >= limit:
            cause = f"T1 + T2 alone are {number(floor)}, and more data does not shrink them."
            return "refuted", f"{cause} {advice}"
        ratio = ((theorem.rigorous_total or math.inf) - floor) / (limit - floor)
        needed = n * ratio * ratio
        if needed > 1e300:
            return "too little data", f"No practical amount of data would do. {advice}"
        cause = f"The limit needs about {number(needed, 'up', 2)} samples, not {number(n)}."
        return "too little data", f"{cause} {advice}"
