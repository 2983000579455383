"""Risk against ε, from a proven and an attacked radius for each sample."""

from dataclasses import replace
from typing import Any

from advaudit.bounds.holdout.band import point_at
from advaudit.bounds.holdout.claim import largest_claim
from advaudit.bounds.holdout.confidence import band_width
from advaudit.bounds.holdout.draws import distinct_rows
from advaudit.core.verdicts import Control
from advaudit.engine.precision import exact_arithmetic
from advaudit.engine.radii import bracket
from advaudit.gates.curve import judge_curve
from advaudit.options import Options
from advaudit.report import notebook
from advaudit.results.curve import Curve, SampleRadii
from advaudit.workflows.caveats import assumptions, warnings
from advaudit.workflows.describe import describe_inputs, describe_run
from advaudit.workflows.prepare import prepare
from advaudit.workflows.tallies import class_tally
from advaudit.workflows.timing import Stopwatch


def run_curve(model: Any, data: Any, points: list[float] | None, options: Options, control: Control) -> Curve:
    with exact_arithmetic(control.device):
        stopwatch = Stopwatch(control)
        inputs = prepare(model, data, options, control, stopwatch)
        samples = inputs.data
        with stopwatch.stage("radii"):
            radii = bracket(inputs.family, samples, inputs.threat, inputs.clean, control, points)
        inputs = replace(inputs, threat=replace(inputs.threat, eps=radii.points[-1]))

        delta = options.delta if samples.held_out else None
        distinct, class_limit = distinct_rows(samples), options.max_class_risk
        # If every class meets a limit, so does the whole.
        limit = class_limit if options.max_risk is None else options.max_risk
        claim = None
        if limit is not None:
            claim = largest_claim(radii, limit, class_limit, class_tally(inputs), distinct)
        undecided = max(radii.counts(eps).undecided for eps in radii.points)
        labels, predictions = samples.y.numpy(), inputs.clean.prediction.numpy()
        curve = Curve(
            **describe_inputs(inputs),
            points=tuple(point_at(radii, eps, delta, distinct) for eps in radii.points),
            band_width=None if delta is None else band_width(samples.independent, delta),
            claim=claim,
            gate=None,
            warnings=warnings(inputs, radii, chosen_eps=points is None),
            assumptions=assumptions(inputs, "ε"),
            radii=SampleRadii(samples.rows, labels, predictions, radii.lower, radii.upper, distinct),
            run=describe_run(inputs, control, stopwatch, radii, undecided),
            fractions=options.fractions,
            to_html=notebook.curve_html,
        )
    return replace(curve, gate=judge_curve(curve))
