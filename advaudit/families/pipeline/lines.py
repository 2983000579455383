"""Linear relaxation of a feature in its raw column: a line, and how far the library's value is from it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from advaudit.core.preprocessing import Preprocessing, by_column, by_row, step_range
from advaudit.core.steps import Bins, Lookup, Step, Vector

_EPS = float(np.finfo(np.float64).eps)
_SLOPE_ERROR = 2.0**-40  # relative, of a derivative that is computed in float64


class _Line(NamedTuple):
    """For a cell t in its range, the value is in [low, high] and within `error` of height + slope·(t − x)."""

    low: Vector
    high: Vector
    height: Vector
    slope: Vector
    error: Vector


class FeatureLines(NamedTuple):
    """The same for all features, as (samples, features). The error is NaN where a step may have no result."""

    low: Tensor
    high: Tensor
    height: Tensor
    slope: Tensor
    error: Tensor

    def covering(self, other: FeatureLines, extent: Tensor) -> FeatureLines:
        """The same lines, widened to hold the others for cells within `extent` of the sample."""
        apart = (self.height - other.height).abs() + (self.slope - other.slope).abs() * extent.nan_to_num(0)
        error = torch.maximum(self.error, (other.error + apart) * (1 + _SLOPE_ERROR))
        return FeatureLines(
            self.low.minimum(other.low), self.high.maximum(other.high), self.height, self.slope, error
        )


def relax(preprocessing: Preprocessing, x: Tensor, lower: Tensor, upper: Tensor) -> FeatureLines:
    """Relax every feature around the rows x, for cells between the ends."""
    cells, lows, highs = map(by_column, (x, lower, upper))

    def start(column: int) -> _Line:
        ones = np.ones(len(x))
        return _Line(lows[column], highs[column], cells[column], ones, 0 * ones)

    return FeatureLines(
        *(by_row(list(part)) for part in zip(*preprocessing.propagate(start, _through), strict=True))
    )


def _through(step: Step, given: _Line) -> _Line:
    """The line after a step: along the step's chord, or flat if that is closer."""
    least, most = step_range(step, given.low, given.high)
    failed = np.isnan(given.error) | (~np.isnan(given.low) & ~(np.isfinite(least) & np.isfinite(most)))
    bottom, top = least.astype(float), most.astype(float)
    height, slope = (bottom + top) / 2, np.zeros(len(top))
    error = np.nan_to_num(
        (top - bottom) / 2 + 2 * _EPS * np.abs(height)
    )  # a cell that is still missing has none
    if not isinstance(step, Bins | Lookup):
        chord = _chord(step, given)
        closer = (chord[2] < error) & (given.low < given.high)
        height, slope, error = (
            np.where(closer, *pair) for pair in zip(chord, (height, slope, error), strict=True)
        )
    return _Line(least, most, height, slope, np.where(failed, np.nan, error))


def _chord(step: Step, given: _Line) -> tuple[Vector, Vector, Vector]:
    low, high = given.low.astype(float), given.high.astype(float)
    start, end, width = step.real(low), step.real(high), high - low
    least, most = step.slopes(low, high)
    least, most = least - _SLOPE_ERROR * np.abs(least), most + _SLOPE_ERROR * np.abs(most)
    slope = np.clip((end - start) / width, least, most)
    # With slopes between `least` and `most`, a function stays in a parallelogram around its chord.
    bend = width / (1 / (most - slope) + 1 / (slope - least)) + np.abs(end - start - slope * width)
    size = np.maximum(np.abs(low), np.abs(high))
    result = np.maximum(np.abs(start), np.abs(end))
    rounding = 4 * step.error(size, result, float(np.finfo(given.low.dtype).eps))
    height = start + slope * (given.height - low)
    own = 8 * _EPS * (result + np.abs(height) + np.abs(slope) * (size + np.abs(given.height)))
    error = (bend + np.abs(slope) * given.error + rounding + own) * (1 + _SLOPE_ERROR)
    return height, slope * given.slope, error
