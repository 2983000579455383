"""Risk against ε, from a proven and an attacked radius for each sample."""

from __future__ import annotations

import math
import sys
from bisect import bisect_left
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.bounds.holdout.confidence import Rows, band_width, interval, risk_band, shift_risk
from advaudit.core.verdicts import Control, Counts, Radii
from advaudit.engine.precision import exact_arithmetic
from advaudit.engine.radii import bracket
from advaudit.options import Options
from advaudit.report import curve_text
from advaudit.report.sentences import independent_samples, more_data
from advaudit.results.curve import Claim, Curve, Point, SampleRadii
from advaudit.results.formatting import count, exact_percent, number, percent
from advaudit.results.report import Check, Gate
from advaudit.workflows.prepare import describe_lipschitz, prepare


def run_curve(model: Any, data: Any, points: list[float] | None, options: Options, control: Control) -> Curve:
    with exact_arithmetic(control.device):
        return _curve(model, data, points, options, control)


def _curve(model: Any, data: Any, points: list[float] | None, options: Options, control: Control) -> Curve:
    prepared = prepare(model, data, options, control)
    samples, delta = prepared.data, options.delta if prepared.data.held_out else None
    with prepared.stopwatch.stage("radii"):
        radii = bracket(prepared.model, samples, prepared.threat, prepared.clean, control, points)
    prepared = replace(prepared, threat=replace(prepared.threat, eps=radii.points[-1]))
    predictions = prepared.clean.prediction.numpy()
    distinct, limit = prepared.distinct, options.max_risk
    curve = Curve(
        model=prepared.model_info(),
        data=prepared.data_info(),
        threat=prepared.threat_info(),
        delta=options.delta,
        lipschitz=describe_lipschitz(prepared.lipschitz),
        points=tuple(_point(radii, eps, delta, distinct) for eps in radii.points),
        band_width=None if delta is None else band_width(samples.independent, delta),
        claim=None if limit is None else _claim(radii, limit, delta, distinct),
        gate=None,
        warnings=prepared.warnings(radii),
        assumptions=prepared.assumptions("ε"),
        radii=SampleRadii(samples.rows, samples.y.numpy(), predictions, radii.lower, radii.upper, distinct),
        run=prepared.run_info(radii),
    )
    return curve if curve.claim is None else replace(curve, gate=_judge(curve, curve.claim))


def _point(radii: Radii, eps: float, delta: float | None, distinct: Rows) -> Point:
    """`delta` is None for data that supports no held-out claim."""
    misclassified = int(np.count_nonzero(radii.misclassified))
    broken, certified = int(np.count_nonzero(radii.upper <= eps)), int(np.count_nonzero(radii.lower > eps))
    counts = Counts(misclassified, broken - misclassified, certified, len(radii.lower) - broken - certified)
    if delta is None:
        return Point(eps, *counts, None, None)
    risk, shift = (bound(radii.lower, eps, delta, distinct) for bound in (risk_band, shift_risk))
    return Point(eps, *counts, risk, shift)


def _claim(radii: Radii, max_risk: float, delta: float | None, distinct: Rows) -> Claim:
    """The band holds for every ε at once, so the ε may be chosen from it, between the points too."""
    if delta is None:
        return Claim(max_risk, None, None, False, None)
    largest, ceiling = (_largest_eps(ends, max_risk, delta, distinct) for ends in (radii.lower, radii.upper))
    unbounded = math.isinf(largest)
    eps = radii.points[-1] if unbounded else largest or None
    risk = risk_band(radii.lower, eps or 0, delta, distinct)
    return Claim(max_risk, eps, risk, unbounded, ceiling if math.isfinite(ceiling) else None)


def _largest_eps(radii: NDArray[np.float64], max_risk: float, delta: float, distinct: Rows) -> float:
    """The last float at which the band on these radii is at most `max_risk`, or 0 if there is none."""
    if risk_band(radii, sys.float_info.max, delta, distinct) <= max_risk:
        return math.inf
    steps = np.sort(radii)
    first = bisect_left(
        range(len(steps)), True, key=lambda i: risk_band(radii, steps.item(i), delta, distinct) > max_risk
    )
    eps = math.nextafter(steps.item(first), 0)
    return eps if risk_band(radii, eps, delta, distinct) <= max_risk else 0.0


def _judge(curve: Curve, claim: Claim) -> Gate:
    """A curve passes if some ε above 0 meets the limit."""
    if curve.run.interrupted:
        failure, explanation = "interrupted", "An interrupted run passes no gate. Run it again."
    elif claim.risk_upper is None:
        failure = "missing"
        explanation = (
            "The data is not held out, so no ε can be claimed. Use data that the model has not seen."
        )
    elif claim.eps is None:
        failure, explanation = _shortfall(curve, claim)
    else:
        failure, explanation = None, _headroom(curve, claim)
    passed = failure is None
    check = Check(
        "max-risk", "claim.risk_upper", "<=", claim.risk_upper, claim.max_risk, passed, failure, explanation
    )
    return Gate(passed, (check,))


def _headroom(curve: Curve, claim: Claim) -> str:
    """Whether more work could raise the claim."""
    if claim.unbounded or claim.eps is None:
        return "No ε exceeds the limit."
    shown = number(claim.eps, "down")
    if claim.ceiling is None:
        return f"No attack rules out an ε above {shown}. {curve_text.more_work(curve, 'larger --eps')}"
    if claim.ceiling <= claim.eps * 1.01:
        return f"That is the model's own limit: attacks succeed too often just above ε = {shown}."
    between = ",".join(f"{eps:.4g}" for eps in np.linspace(claim.eps, claim.ceiling, 5, endpoint=False))
    advice = curve_text.more_work(curve, f"--eps {between}")
    return f"Attacks rule out a claim above ε = {number(claim.ceiling, 'up')}. {advice}"


def _shortfall(curve: Curve, claim: Claim) -> tuple[str, str]:
    """Why no ε meets the limit: the kind of failure, and the explanation."""
    if claim.ceiling != 0:
        advice = curve_text.more_work(curve, "smaller --eps")
        return "unproven", f"Too few samples are certified at any ε above 0. {advice}"
    n, wrong, limit = curve.data.n, curve.points[0].misclassified, claim.max_risk
    clean = f"With no attack at all the model errs on {number(wrong)} of {count(n)}"
    radii, draws = curve.radii, curve.data.independent
    wrong_draws = int(np.count_nonzero(radii.attacked[radii.distinct] == 0))
    distinct = Counts(wrong_draws, 0, draws - wrong_draws, 0)
    if interval(Counts(wrong, 0, n - wrong, 0), curve.delta, distinct).lower > limit:
        return "refuted", f"{clean}, too many for {exact_percent(limit)}. Use a more accurate model."
    width = f"{clean}, and the band adds {percent(curve.band_width, 'up')} for sampling error."
    if (room := limit - max(wrong / n, wrong_draws / draws)) <= 0:
        return "too little data", f"{width} More data would probably refute the limit."
    needed = math.ceil(min((band_width(1, curve.delta) / room) ** 2, 1e18))
    advice = f"The limit needs at least {independent_samples(needed, curve.data)}. {more_data(curve.data)}."
    return "too little data", f"{width} {advice}"
