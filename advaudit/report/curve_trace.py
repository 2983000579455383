"""A curve sampled for drawing, which the terminal and the chart share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from advaudit.results.curve import Curve

LOGARITHMIC_SPAN = 100  # points that lie this many times apart, and mostly near the smallest, get a log axis
AXIS_TOPS = (0.05, 0.1, 0.15, 0.25, 0.5, 0.75, 1.0)  # each has round fifths


class CurveTrace(NamedTuple):
    """Shares of the samples at evenly spaced values of ε, among which are the curve's points."""

    eps: NDArray[np.float64]
    logarithmic: bool
    errors: NDArray[np.float64]  # misclassified or attacked
    unproven: NDArray[np.float64]  # not certified
    band: NDArray[np.float64] | None
    top: float  # the end of the vertical axis


def trace_curve(curve: Curve, steps: int) -> CurveTrace:
    marks = [point.eps for point in curve.points]
    first, median, last = marks[0], marks[(len(marks) - 1) // 2], marks[-1] or 1.0
    logarithmic = 0 < first * LOGARITHMIC_SPAN <= last and median <= last / 5
    eps = np.geomspace(first, last, steps) if logarithmic else np.linspace(0, last, steps)
    nearest = [abs(eps - mark).argmin() for mark in marks]
    eps[nearest] = marks  # so that the drawing agrees with the table

    def share_within(radii: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.searchsorted(np.sort(radii), eps, side="right") / len(radii)

    radii = curve.radii
    unproven = share_within(radii.proven)
    band, highest = None, unproven[-1]
    if curve.band_width is not None:
        unproven_distinct = share_within(radii.proven[radii.distinct])
        band = np.minimum(1, np.maximum(unproven, unproven_distinct) + curve.band_width)
        limit = curve.claim.max_risk if curve.claim else 0
        highest = max(band[-1], curve.points[-1].shift_risk_upper or 0, limit)
    top = next(top for top in AXIS_TOPS if top >= highest)
    return CurveTrace(eps, logarithmic, share_within(radii.attacked), unproven, band, top)
