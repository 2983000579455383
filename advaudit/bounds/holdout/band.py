"""The risk at every ε at once, from the Dvoretzky-Kiefer-Wolfowitz band on the samples' proven radii.

Throughout, `delta` is None for data that is not held out, and `distinct` picks the independent draws.
"""

import math
import sys
from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

from advaudit.bounds.holdout.confidence import Rows, risk_band, shift_risk
from advaudit.core.verdicts import Radii
from advaudit.results.curve import Point


def point_at(radii: Radii, eps: float, delta: float | None, distinct: Rows) -> Point:
    """The verdict counts at `eps`, and the bounds on the risk there."""
    if delta is None:
        return Point(eps, *radii.counts(eps), None, None)
    risk = risk_band(radii.lower, eps, delta, distinct)
    return Point(eps, *radii.counts(eps), risk, shift_risk(radii.lower, eps, delta, distinct))


def largest_eps(radii: NDArray[np.float64], max_risk: float, delta: float, distinct: Rows) -> float:
    """The last float at which the band on these radii is at most `max_risk`, or 0 if there is none."""
    if not len(radii):
        return math.inf if max_risk >= 1 else 0.0
    if risk_band(radii, sys.float_info.max, delta, distinct) <= max_risk:
        return math.inf
    steps = np.sort(radii)
    first = bisect_left(
        range(len(steps)), True, key=lambda i: risk_band(radii, steps.item(i), delta, distinct) > max_risk
    )
    eps = math.nextafter(steps.item(first), 0)
    return eps if risk_band(radii, eps, delta, distinct) <= max_risk else 0.0
