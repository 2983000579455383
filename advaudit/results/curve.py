"""The result of `advaudit curve`. Its fields are the JSON report's, which schema.json describes."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from advaudit.results.report import DataInfo, Gate, LipschitzBounds, ModelInfo, Run, ThreatInfo, document

LOGARITHMIC_SPAN = 100  # points that lie this many times apart, and mostly near the smallest, get a log axis
AXIS_TOPS = (0.05, 0.1, 0.15, 0.25, 0.5, 0.75, 1.0)  # each has round fifths


@dataclass(frozen=True)
class Point:
    eps: float
    misclassified: int
    attacked: int
    certified: int
    undecided: int
    risk_upper: float | None  # holds for every ε at once. None unless the data is held out
    shift_risk_upper: float | None  # likewise


@dataclass(frozen=True)
class Claim:
    """The largest ε at which the band meets `max_risk`."""

    max_risk: float
    eps: float | None  # None if no ε above 0 does
    risk_upper: float | None  # the band there, or else at 0. None unless the data is held out
    unbounded: bool  # every ε does, and `eps` is merely the last point
    ceiling: float | None  # the attacks found keep `eps` from passing this at any effort. None if they do not


@dataclass(frozen=True, eq=False)
class SampleRadii:
    """One entry a sample. Its distance to an error, in the units of ε, lies from `proven` to `attacked`."""

    row: NDArray[np.int64]  # in the data file, from 0
    label: NDArray[np.int64]  # indices into `model.classes`
    prediction: NDArray[np.int64]  # likewise
    proven: NDArray[np.float64]  # certified at every smaller ε
    attacked: NDArray[np.float64]  # has a witness at this ε; inf if none is known
    distinct: NDArray[np.int64] | slice  # picks one of each row, if the rows are copies


class Trace(NamedTuple):
    """The curves at evenly spaced values of ε that take in the points. All are shares of the samples."""

    eps: NDArray[np.float64]
    logarithmic: bool
    broken: NDArray[np.float64]  # misclassified or attacked
    unproven: NDArray[np.float64]  # not certified
    band: NDArray[np.float64] | None
    top: float  # of an axis that holds all there is to draw


@dataclass(frozen=True)
class Curve:
    model: ModelInfo
    data: DataInfo
    threat: ThreatInfo  # at the last point
    delta: float
    lipschitz: LipschitzBounds
    points: tuple[Point, ...]  # ascending; `curve` in the JSON report
    band_width: float | None  # τ. None unless the data is held out
    claim: Claim | None  # None without `max_risk`
    gate: Gate | None
    warnings: tuple[str, ...]
    assumptions: tuple[str, ...]
    run: Run
    radii: SampleRadii = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        names = (item.name for item in fields(self) if item.repr)
        return document(**{"curve" if name == "points" else name: getattr(self, name) for name in names})

    def trace(self, count: int) -> Trace:
        marks = [point.eps for point in self.points]
        first, last = marks[0], marks[-1] or 1.0
        logarithmic = 0 < first * LOGARITHMIC_SPAN <= last and marks[(len(marks) - 1) // 2] <= last / 5
        eps = np.geomspace(first, last, count) if logarithmic else np.linspace(0, last, count)
        eps[[abs(eps - mark).argmin() for mark in marks]] = marks  # so that the drawing agrees with the table
        broken, unproven, unproven_distinct = (
            np.searchsorted(np.sort(radii), eps, side="right") / len(radii)
            for radii in (self.radii.attacked, self.radii.proven, self.radii.proven[self.radii.distinct])
        )
        exposed = np.maximum(unproven, unproven_distinct)
        band = None if self.band_width is None else np.minimum(1, exposed + self.band_width)
        limit = self.claim.max_risk if self.claim and band is not None else 0
        highest = max(
            unproven[-1] if band is None else band[-1], self.points[-1].shift_risk_upper or 0, limit
        )
        return Trace(eps, logarithmic, broken, unproven, band, next(t for t in AXIS_TOPS if t >= highest))
