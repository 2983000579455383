"""The relaxation of any activation, from the points at which a line can touch it."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from advaudit.families.network.activations import Activation
from advaudit.families.network.relaxation.lines import Choice, Relaxation, Span, allowance, select
from advaudit.threats.region import rounding


@dataclass(frozen=True, eq=False)
class Curve(Relaxation):
    """Any activation. Every slope is allowed, and its line is moved until it touches the curve."""

    function: Activation
    knobs_per_neuron = 2

    @property
    def knobs(self) -> Tensor:
        least, width = self.extra[4:6], self.extra[6:8]
        slopes = torch.stack([self.lines[0], self.lines[0] + self.lines[2]])
        return torch.cat([*((slopes - least) / width.clamp(min=1e-12)).clamp_(0, 1)], -1)

    def choose(self, rows: Tensor, knobs: Tensor) -> Choice:
        centre, lower, upper, pad, *ranges = self.extra
        below, (for_lower, for_upper) = rows.sign().clamp_(min=0), knobs.chunk(2, -1)
        slope = select(
            below,
            torch.addcmul(ranges[0], ranges[2], for_lower),
            torch.addcmul(ranges[1], ranges[3], for_upper),
        )
        side = 2 * below - 1
        shift, pivot = _touching(self.function, slope, side, centre, lower, upper)
        return Choice(slope, shift.addcmul_(side, pad, value=-1), below, pivot)

    def ascent(self, rows: Tensor, change: Tensor, choice: Choice, out: Tensor) -> None:
        gradient, (for_lower, for_upper) = (change - choice.pivot).mul_(rows), out.chunk(2, -1)
        torch.mul(gradient, choice.below, out=for_lower)
        torch.sub(gradient, for_lower, out=for_upper)


def turning_points(function: Activation, slope: Tensor, lower: Tensor, upper: Tensor) -> list[Tensor]:
    """The inner points at which f(z) − slope·z can be extreme."""
    points = [torch.full_like(slope, kink) for kink in function.kinks]
    points += [] if function.touches is None else function.touches(slope)
    return [torch.minimum(torch.maximum(point, lower), upper) for point in points]


def _touching(
    function: Activation, slope: Tensor, side: Tensor, centre: Tensor, lower: Tensor, upper: Tensor
) -> tuple[Tensor, Tensor]:
    """The shift that keeps a line below (side 1) or above (side −1) the curve, and its inner contact."""

    def height(point: Tensor) -> Tensor:
        return torch.addcmul(function.forward(point) - output, slope, point - centre, value=-1).mul_(side)

    output = function.forward(centre)
    contact, *others = turning_points(function, slope, lower, upper) or [centre.clamp(lower, upper)]
    least = height(contact)
    for point in others:
        here = height(point)
        contact, least = (
            select((least - here).sign_().clamp_(min=0), point, contact),
            torch.minimum(least, here),
        )
    return torch.minimum(least, torch.minimum(height(lower), height(upper))).mul_(side), contact - centre


def relax_curve(function: Activation, span: Span) -> Curve:
    centre, lower, upper, _ = span
    size = torch.maximum(function.forward(lower).abs(), function.forward(upper).abs())
    # torch computes some curves by cancellation against 1, so their error is not relative.
    size += function.forward(centre).abs() + function.is_smooth
    pad = allowance(span, function.lipschitz, 1.0) + size * rounding(0, centre.dtype) + function.slack

    # The slopes of the convex and concave envelopes are those of chords from either end.
    start, width = lower.double(), (upper - lower).double()
    width = torch.maximum(width, 1e-9 * start.abs() + 1e-30)
    shares = width.new_tensor([0, 1e-3, *(step / 12 for step in range(1, 12)), 1 - 1e-3, 1]).view(-1, 1, 1, 1)
    values = function.forward(start + shares * width) / width
    forwards = ((values[1:] - values[0]) / shares[1:]).to(centre.dtype).clamp_(*function.slopes)
    backwards = ((values[-1] - values[:-1]) / (1 - shares[:-1])).to(centre.dtype).clamp_(*function.slopes)
    least = torch.stack([forwards.amin(0), backwards.amin(0)])
    most = torch.stack([backwards.amax(0), forwards.amax(0)])

    # Start from the lines that come nearest to the curve in the middle of the range.
    middle, side = (lower + upper) / 2, centre.new_tensor([1, -1]).view(2, 1, 1, 1)
    slopes = torch.stack(
        [torch.minimum(torch.maximum(function.derivative(middle), least), most), least, most]
    )
    shifts = _touching(function, slopes, side, centre, lower, upper)[0]
    merits = torch.addcmul(shifts, slopes, middle - centre).mul_(side)
    slope, shift, merit = slopes[0], shifts[0], merits[0]
    for other in (1, 2):
        better = (merits[other] - merit).sign_().clamp_(min=0)
        slope, shift = select(better, slopes[other], slope), select(better, shifts[other], shift)
        merit = torch.maximum(merit, merits[other])
    shift = shift - side * pad
    lines = torch.stack([slope[0], shift[0], slope[1] - slope[0], shift[1] - shift[0]])
    return Curve(lines, torch.stack([centre, lower, upper, pad, *least, *(most - least)]), function)
