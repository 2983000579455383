"""The relaxation of any activation, from the points at which a line can touch it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.core.floats import clamp, sum_error
from advaudit.families.network.activations import Activation, is_positive
from advaudit.families.network.relaxation.lines import (
    ChosenLines,
    Lines,
    NeuronBounds,
    Relaxation,
    allowance,
    select,
)

# Where chords from either end of a range meet the curve, as shares of its width.
_CHORD_POINTS = [0, 1e-3, *(twelfths / 12 for twelfths in range(1, 12)), 1 - 1e-3, 1]


class _TangentParameters(NamedTuple):
    centre: Tensor
    lower: Tensor
    upper: Tensor
    pad: Tensor  # the allowance for rounding
    least_below: Tensor  # the slope of the lower line at α = 0
    least_above: Tensor  # and that of the upper line
    range_below: Tensor  # what α = 1 adds to each
    range_above: Tensor


@dataclass(frozen=True, eq=False)
class TangentRelaxation(Relaxation):
    """Both lines have an α. Every slope is valid, as its line is moved until it touches the curve."""

    function: Activation
    slopes_per_neuron = 2

    @property
    def initial_slopes(self) -> Tensor:
        lines, curve = Lines(*self.lines), _TangentParameters(*self.parameters)
        below = (lines.slope - curve.least_below) / curve.range_below.clamp(min=1e-12)
        above = (lines.slope + lines.slope_gap - curve.least_above) / curve.range_above.clamp(min=1e-12)
        return torch.cat([below, above], -1).clamp_(0, 1)

    def choose(self, rows: Tensor, slopes: Tensor) -> ChosenLines:
        curve, is_lower = _TangentParameters(*self.parameters), is_positive(rows)
        below, above = slopes.chunk(2, -1)
        slope = select(
            is_lower,
            torch.addcmul(curve.least_below, curve.range_below, below),
            torch.addcmul(curve.least_above, curve.range_above, above),
        )
        side = 2 * is_lower - 1
        intercept, pivot = touching(self.function, slope, side, curve.centre, curve.lower, curve.upper)
        return ChosenLines(slope, intercept.addcmul_(side, curve.pad, value=-1), is_lower, pivot)

    def slope_gradient(self, rows: Tensor, change: Tensor, chosen: ChosenLines, out: Tensor) -> None:
        gradient = (change - chosen.pivot).mul_(rows)
        below, above = out.chunk(2, -1)
        torch.mul(gradient, chosen.is_lower, out=below)
        torch.sub(gradient, below, out=above)


def turning_points(function: Activation, slope: Tensor, lower: Tensor, upper: Tensor) -> list[Tensor]:
    """The inner points at which f(z) − slope·z can be extreme."""
    points = [torch.full_like(slope, kink) for kink in function.kinks]
    if function.touches is not None:
        points += function.touches(slope)
    return [clamp(point, lower, upper) for point in points]


def touching(
    function: Activation, slope: Tensor, side: Tensor, centre: Tensor, lower: Tensor, upper: Tensor
) -> tuple[Tensor, Tensor]:
    """The intercept that keeps a line below (side 1) or above (side −1) the curve, and its inner contact."""
    output = function.forward(centre)

    def height(point: Tensor) -> Tensor:
        return torch.addcmul(function.forward(point) - output, slope, point - centre, value=-1).mul_(side)

    contact, *others = turning_points(function, slope, lower, upper) or [centre.clamp(lower, upper)]
    least = height(contact)
    for point in others:
        here = height(point)
        contact = select(is_positive(least - here), point, contact)
        least = torch.minimum(least, here)
    at_ends = torch.minimum(height(lower), height(upper))
    return torch.minimum(least, at_ends).mul_(side), contact - centre


def _useful_slopes(function: Activation, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """The least and the greatest slope of the convex and of the concave envelope, stacked in that order.

    They are the extreme slopes of the chords from either end of the range.
    """
    start, width = lower.double(), (upper - lower).double()
    width = torch.maximum(width, 1e-9 * start.abs() + 1e-30)
    shares = width.new_tensor(_CHORD_POINTS).view(-1, 1, 1, 1)
    values = function.forward(start + shares * width) / width
    from_left = ((values[1:] - values[0]) / shares[1:]).to(lower.dtype).clamp_(*function.slopes)
    from_right = ((values[-1] - values[:-1]) / (1 - shares[:-1])).to(lower.dtype).clamp_(*function.slopes)
    least = torch.stack([from_left.amin(0), from_right.amin(0)])
    return least, torch.stack([from_right.amax(0), from_left.amax(0)])


def relax_by_tangents(function: Activation, bounds: NeuronBounds) -> TangentRelaxation:
    """Of three slopes for each line, start from the one that comes nearest to the curve in mid-range."""
    centre, lower, upper, _ = bounds
    size = torch.maximum(function.forward(lower).abs(), function.forward(upper).abs())
    # torch computes some curves by cancellation against 1, so their error is not relative.
    size += function.forward(centre).abs() + (1 if function.is_smooth else 0)
    pad = allowance(bounds, function.lipschitz, 1.0) + size * sum_error(0, centre.dtype) + function.slack

    least, most = _useful_slopes(function, lower, upper)
    middle, side = (lower + upper) / 2, centre.new_tensor([1, -1]).view(2, 1, 1, 1)
    slopes = torch.stack([clamp(function.derivative(middle), least, most), least, most])
    intercepts, _ = touching(function, slopes, side, centre, lower, upper)
    merits = torch.addcmul(intercepts, slopes, middle - centre).mul_(side)
    slope, intercept, merit = slopes[0], intercepts[0], merits[0]
    for other in (1, 2):
        better = is_positive(merits[other] - merit)
        slope, intercept = select(better, slopes[other], slope), select(better, intercepts[other], intercept)
        merit = torch.maximum(merit, merits[other])
    (slope_below, slope_above), (below, above) = slope, intercept - side * pad
    return TangentRelaxation(
        torch.stack(Lines(slope_below, below, slope_above - slope_below, above - below)),
        torch.stack(_TangentParameters(centre, lower, upper, pad, *least, *(most - least))),
        function,
    )
