"""The better of the margin bound and the Occam bound, as a `Bound`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from advaudit.bounds.bound import LABELS_DEPEND_ON_MODEL, AuditInputs, Bound
from advaudit.bounds.uniform.best import best_of, needed, with_counts
from advaudit.bounds.uniform.kl import BOUNDS_TRIED, NotCovered
from advaudit.bounds.uniform.section import UPPER, uniform_section
from advaudit.results.counts import Counts
from advaudit.results.formatting import count, number, percent
from advaudit.results.report import Report
from advaudit.results.section import Section
from advaudit.results.uniform import OccamTerms, UniformRisk

if TYPE_CHECKING:
    from advaudit.core.verdicts import Outcome


class UniformBound(Bound):
    """A bound for every model at once, which therefore holds on training data."""

    name = "uniform"
    title = "Uniform bound"
    fields = ("uniform_bound",)
    needs_verdicts = False
    gates: ClassVar[Mapping[str, str]] = {"max-uniform-risk": UPPER}
    compared: ClassVar[Mapping[str, str]] = {UPPER: "uniform bound"}

    def evaluate(
        self, inputs: AuditInputs, known: Mapping[str, Any], outcome: Outcome | None
    ) -> dict[str, Any]:
        from advaudit.bounds.uniform.margin import margin_bound
        from advaudit.bounds.uniform.occam import description_bits

        family, data, threat, options = inputs.family, inputs.data, inputs.threat, inputs.options
        if options.data.self_label:
            return {"uniform_bound": UniformRisk(None, reason=LABELS_DEPEND_ON_MODEL)}
        if why := family.why_no_proofs or (None if family.has_proofs else family.why_no_lipschitz):
            return {"uniform_bound": UniformRisk(1.0, reason=why)}
        margin, occam, reasons = None, None, []
        # Each class is audited, left out, or a target.
        price = len(family.model.rule.classes) * math.log(3) * bool(inputs.excluded)
        try:
            margin = margin_bound(family, data, threat, options.delta, inputs.clean, price)
        except NotCovered as cause:
            reasons.append(f"The margin bound does not apply: {cause}.")
        try:
            bits = description_bits(family.model, data, threat, inputs.excluded)
            confidence = math.log(BOUNDS_TRIED) - math.log(options.delta)
            occam = OccamTerms(1.0, 1.0, bits, confidence, data.independent)
        except NotCovered as cause:
            reasons.append(f"The Occam bound does not apply: {cause}.")
        return {
            "uniform_bound": best_of(
                UniformRisk(1.0, reason=" ".join(reasons) or None, margin=margin, occam=occam)
            )
        }

    def with_verdicts(
        self, known: Mapping[str, Any], counts: Counts, distinct: Counts | None
    ) -> dict[str, Any]:
        return {"uniform_bound": with_counts(known["uniform_bound"], counts, distinct)}

    def section(self, report: Report) -> Section:
        return uniform_section(report)

    def assumptions(self, report: Report) -> tuple[str, ...]:
        if report.data.held_out or report.uniform_bound.vacuous:
            return ()
        return (
            "For the uniform bound, the rows are as they were collected: not augmented, resampled, filtered "
            "or turned into features by anything that was fitted on them.",
        )

    def why_missing(self, report: Report) -> str | None:
        bound = report.uniform_bound
        return f"{bound.reason} Gate on --max-risk instead." if bound.upper is None else bound.reason

    def shortfall(self, report: Report, limit: float) -> tuple[str, str]:
        bound, counts, distinct = report.uniform_bound, report.samples, report.distinct_samples
        instead = "On held-out data, gate on --max-risk instead."
        if counts.errors > limit * report.data.n:
            return "refuted", (
                f"The model errs on {number(counts.errors)} of these {count(report.data.n)} "
                f"({percent(counts.errors / report.data.n)}), so more effort or data will not help."
            )
        if bound.method is None:
            return "unproven", f"{bound.reason} On held-out data, gate on --max-risk or --max-attack-risk."
        hoped = with_counts(
            bound, counts.all_decided("certified"), distinct and distinct.all_decided("certified")
        )
        if hoped.upper is not None and hoped.upper <= limit:
            effort = report.run.next_effort
            remedy = f" Run with --effort {effort}." if effort else ""
            remedy = " Raise --timeout." if report.run.stopped == "timeout" else remedy
            return (
                "unproven",
                f"Certifying the {count(counts.undecided, 'undecided sample')} would pass.{remedy}",
            )
        samples = min(needed(hoped, limit).values())
        if samples > 1e15:
            return "too little data", f"No practical amount of data would do for this model. {instead}"
        proviso = (
            ", were the undecided ones certified" if samples < min(needed(bound, limit).values()) else ""
        )
        samples = max(samples, report.data.independent + 1)
        return "too little data", (
            f"A model like this one needs about {number(samples, 'up', 2)} samples for that{proviso}, not "
            f"{number(report.data.independent)}. {instead}"
        )
