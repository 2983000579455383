"""Risk against ε, from a proven and an attacked radius for each sample."""

from __future__ import annotations

import math
import sys
from bisect import bisect_left
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.bounds.holdout.confidence import Rows, band_width, risk_band, shift_risk
from advaudit.core.verdicts import Control, Counts, Radii
from advaudit.engine.precision import exact_arithmetic
from advaudit.engine.radii import bracket
from advaudit.gates.curve import judge_curve
from advaudit.options import Options
from advaudit.results.curve import Claim, Curve, Point, SampleRadii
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
    return replace(curve, gate=judge_curve(curve))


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
