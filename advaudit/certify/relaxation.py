"""Lines that enclose a nonlinearity on the range of its input.

Everything is measured from the sample's own forward pass: a line bounds the change of the output in
terms of the change of the input. Biases then drop out, and rounding scales with the changes.
Tensors are (samples, 1, neurons), and broadcast against coefficients (samples, rows, neurons).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from advaudit.model import Activation, Layer, MaxPool
from advaudit.region import dot, rounding


class Span(NamedTuple):
    """A layer's pre-activations: their value at the sample, proven bounds, and an allowance.

    Passing coefficients back through the layer rounds them. That does no more harm than a
    disturbance of each pre-activation by `noise`, so every line is moved outwards by that much.
    """

    centre: Tensor
    lower: Tensor
    upper: Tensor
    noise: Tensor

    def pick(self, index: Tensor | slice) -> Span:
        return Span(*(part[index] for part in self))


class Choice(NamedTuple):
    """The line that each row took for each neuron."""

    slope: Tensor
    shift: Tensor
    below: Tensor  # 1 where it is the lower line
    pivot: Tensor  # the change of input about which the line turns with its slope


@dataclass(frozen=True, eq=False)
class Relaxation(ABC):
    """`lines` stacks the lower slope and shift, then what the upper line adds to each.

    A row may tune its own lines through `knobs` numbers in [0, 1]; `extra` stacks what that needs.
    """

    lines: Tensor
    extra: Tensor
    knobs_per_neuron: ClassVar[int] = 0

    @property
    def knob_count(self) -> int:
        return self.knobs_per_neuron * self.lines.shape[-1]

    def map(self, change: Callable[[Tensor], Tensor], tunable: bool = True) -> Self:
        return replace(self, lines=change(self.lines), extra=change(self.extra) if tunable else self.extra)

    def cropped(self, crop: Callable[[Tensor], Tensor], layer: Layer, tunable: bool) -> Self:
        """The relaxation of `layer`, which is a window of this one's."""
        return self.map(crop, tunable)

    def pull(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Coefficients on the inputs, and a constant, that together stay below rows·outputs."""
        slope, shift, more_slope, more_shift = self.lines
        negative = rows.clamp(max=0)
        constant = dot(rows, shift) + dot(negative, more_shift)
        return negative.mul_(more_slope).addcmul_(rows, slope), constant

    @property
    def knobs(self) -> Tensor:
        """The setting that gives `lines`."""
        return self.lines[0, ..., :0]

    def choose(self, rows: Tensor, knobs: Tensor) -> Choice:
        slope, shift, more_slope, more_shift = self.lines
        return Choice(slope, shift, more_slope, more_shift)

    def pull_along(self, rows: Tensor, choice: Choice) -> tuple[Tensor, Tensor]:
        """`pull` with the chosen lines."""
        return rows * choice.slope, dot(rows, choice.shift)

    def push(self, change: Tensor, choice: Choice) -> Tensor:
        """The outputs' change on the chosen lines."""
        return torch.addcmul(choice.shift, choice.slope, change)

    @abstractmethod
    def ascent(self, rows: Tensor, change: Tensor, choice: Choice, out: Tensor) -> None:
        """Write the bound's gradient in the knobs, up to positive factors, given the worst `change`."""


class Fixed(Relaxation):
    """Nothing to tune."""

    def ascent(self, rows: Tensor, change: Tensor, choice: Choice, out: Tensor) -> None:
        return


class Rectifier(Relaxation):
    """ReLU: the chord above, and below any line through the kink."""

    knobs_per_neuron = 1

    @property
    def knobs(self) -> Tensor:
        return self.lines[0]

    def choose(self, rows: Tensor, knobs: Tensor) -> Choice:
        unstable, active, kink, base, chord, chord_shift = self.extra
        below = rows.sign().clamp_(min=0)
        slope = torch.addcmul(active, unstable, knobs)
        shift = torch.addcmul(base, slope, kink, value=-1)
        return Choice(_select(below, slope, chord), _select(below, shift, chord_shift), below, kink)

    def ascent(self, rows: Tensor, change: Tensor, choice: Choice, out: Tensor) -> None:
        torch.mul((change - choice.pivot).mul_(choice.below), rows, out=out)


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
        slope = _select(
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


@dataclass(frozen=True, eq=False)
class Pool(Fixed):
    """Max-pooling. `extra` stacks the two shifts, and `lines` the two slopes of each window's entries."""

    windows: Tensor  # (window size, outputs)
    size: int

    def pull(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.pull_along(rows, self.choose(rows, rows))

    def map(self, change: Callable[[Tensor], Tensor], tunable: bool = True) -> Self:
        return super().map(change)

    def cropped(self, crop: Callable[[Tensor], Tensor], layer: Layer, tunable: bool) -> Self:
        assert isinstance(layer.nonlinearity, MaxPool)
        slopes = crop(self.lines.unflatten(-1, self.windows.shape).movedim(-2, 1)).movedim(1, -2).flatten(-2)
        windows = layer.nonlinearity.windows.T
        return replace(self, lines=slopes, extra=crop(self.extra), windows=windows, size=len(layer.bias))

    def choose(self, rows: Tensor, knobs: Tensor) -> Choice:
        below = rows.sign().clamp_(min=0)
        slope = _select(below[..., None, :], *self.lines.unflatten(-1, self.windows.shape))
        return Choice(slope, _select(below, *self.extra), below, below)

    def pull_along(self, rows: Tensor, choice: Choice) -> tuple[Tensor, Tensor]:
        spread = (rows[..., None, :] * choice.slope).flatten(-2)
        index = self.windows.flatten().expand_as(spread)
        return rows.new_zeros(*rows.shape[:-1], self.size).scatter_add_(-1, index, spread), dot(
            rows, choice.shift
        )

    def push(self, change: Tensor, choice: Choice) -> Tensor:
        return (change[..., self.windows] * choice.slope).sum(-2) + choice.shift


def relax(function: Activation | MaxPool | None, span: Span) -> Relaxation:
    if function is None:
        one = torch.ones_like(span.noise)
        return Fixed(torch.stack([one, -span.noise, 0 * one, 2 * span.noise]), one[None])
    if isinstance(function, MaxPool):
        return _pool(function, span)
    return _rectifier(span) if function.name == "relu" else _curve(function, span)


def image(function: Activation | MaxPool | None, span: Span) -> tuple[Tensor, Tensor]:
    """Bounds on the change of the outputs."""
    centre, lower, upper, _ = span
    forward = torch.clone if function is None else function.forward
    middle, lowest, highest = forward(centre), forward(lower), forward(upper)
    slack = 0.0
    if isinstance(function, Activation) and function.slopes[0] < 0:
        turns = [*_turns(function, torch.zeros_like(centre), lower, upper)]
        values = torch.stack([lowest, highest, *map(forward, turns)])
        lowest, highest, slack = values.amin(0), values.amax(0), function.slack
    pad = rounding(0, centre.dtype) * (middle.abs() + torch.maximum(lowest.abs(), highest.abs())) + slack
    return lowest - middle - pad, highest - middle + pad


def bend(function: Activation | MaxPool | None, span: Span) -> Tensor:
    """For each pre-activation, how much its relaxation gives away: 0 where tighter bounds gain nothing."""
    _, lower, upper, _ = span
    if function is None:
        return torch.zeros_like(lower)
    if isinstance(function, MaxPool):
        floor = lower[..., function.windows].amax(-1, keepdim=True)
        excess = (upper[..., function.windows] - floor).clamp_(min=0)
        second = excess.topk(min(2, excess.shape[-1])).values[..., -1:]
        contested = torch.minimum(excess, second).flatten(-2)
        return torch.zeros_like(lower).index_add_(-1, function.windows.flatten(), contested)
    if not function.is_smooth:
        depths = (torch.minimum(kink - lower, upper - kink).clamp_(min=0) for kink in function.kinks)
        return sum(depths, torch.zeros_like(lower))
    ends = function.forward(lower), function.forward(upper)
    gaps = (
        (function.forward(torch.lerp(lower, upper, share)) - torch.lerp(*ends, share)).abs_()
        for share in (0.25, 0.75)
    )
    return torch.maximum(*gaps)


def cut(function: Activation | MaxPool | None, span: Span) -> Tensor:
    """Where to split each range: at a kink inside it, or else in the middle."""
    point = (span.lower + span.upper) / 2
    for kink in function.kinks if isinstance(function, Activation) else ():
        inside = torch.minimum(kink - span.lower, span.upper - kink).sign_().clamp_(min=0)
        point = _select(inside, point.new_tensor(kink), point)
    return point


def _select(flag: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """torch.where for a flag of 0 or 1, exact and many times as fast."""
    return torch.lerp(other, chosen, flag)


def _pad(span: Span, lipschitz: float, curved: Tensor | float) -> Tensor:
    """How far to move the lines for rounding: in the layer, in the lines, and in summing their shifts."""
    centre, lower, upper, noise = span
    change = torch.maximum(upper - centre, centre - lower)
    pad = (centre.abs() + change).mul_(2 * rounding(0, centre.dtype)).add_(noise)
    return pad.add_(change * curved, alpha=2 * rounding(centre.shape[-1], centre.dtype)).mul_(lipschitz)


def _rectifier(span: Span) -> Rectifier:
    centre, lower, upper, _ = span
    under, over, output = lower.clamp(max=0), upper.clamp(min=0), centre.relu()
    pad = _pad(span, 1, (torch.minimum(under, centre).sign_() * torch.maximum(over, output).sign_()).neg_())
    unstable = (under.sign() * over.sign()).neg_()
    active = over.sign() - unstable
    chord = _select(unstable, over / (over - under).clamp_(min=torch.finfo(over.dtype).tiny), active)
    chord_shift = (centre - under).mul_(chord).sub_(output).add_(pad)
    slope, base = (over + under).sign_().clamp_(min=0), -output - pad
    shift = torch.addcmul(base, slope, centre)
    return Rectifier(
        torch.stack([slope, shift, chord - slope, chord_shift - shift]),
        torch.stack([unstable, active, -centre, base, chord, chord_shift]),
    )


def _turns(function: Activation, slope: Tensor, lower: Tensor, upper: Tensor) -> list[Tensor]:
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
    contact, *others = _turns(function, slope, lower, upper) or [centre.clamp(lower, upper)]
    least = height(contact)
    for point in others:
        here = height(point)
        contact, least = (
            _select((least - here).sign_().clamp_(min=0), point, contact),
            torch.minimum(least, here),
        )
    return torch.minimum(least, torch.minimum(height(lower), height(upper))).mul_(side), contact - centre


def _curve(function: Activation, span: Span) -> Curve:
    centre, lower, upper, _ = span
    size = torch.maximum(function.forward(lower).abs(), function.forward(upper).abs())
    # torch computes some curves by cancellation against 1, so their error is not relative.
    size += function.forward(centre).abs() + function.is_smooth
    pad = _pad(span, function.lipschitz, 1.0) + size * rounding(0, centre.dtype) + function.slack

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
        slope, shift = _select(better, slopes[other], slope), _select(better, shifts[other], shift)
        merit = torch.maximum(merit, merits[other])
    shift = shift - side * pad
    lines = torch.stack([slope[0], shift[0], slope[1] - slope[0], shift[1] - shift[0]])
    return Curve(lines, torch.stack([centre, lower, upper, pad, *least, *(most - least)]), function)


def _pool(pool: MaxPool, span: Span) -> Pool:
    """Below: the entry that is largest in mid-range. Above: t + Σ relu(z − t), each relu by its chord."""
    windows = pool.windows.sort(1).values.T
    repeated = torch.cat([windows[:1] < 0, windows[1:] == windows[:-1]])
    centre, lower, upper = (part[..., windows] for part in span[:3])
    output = centre.amax(-2)
    best = torch.zeros_like(centre).scatter_(-2, (lower + upper).argmax(-2, keepdim=True), 1)

    # Any level t from the largest lower bound up is valid. In mid-range each entry that can exceed t
    # adds half its excess, so the line is lowest where two of them are left.
    upper = upper.masked_fill(repeated, -torch.inf)
    level = lower.amax(-2, keepdim=True)
    if len(windows) > 2:
        level = torch.maximum(level, upper.topk(3, -2).values[..., -1:, :])
    chords = (upper - level).clamp_(min=0) / (upper - lower).clamp_(min=torch.finfo(centre.dtype).tiny)
    pad = (_pad(span, 1, 1.0)[..., windows] * (best + chords + rounding(0, centre.dtype))).sum(-2)
    pad += rounding(len(windows), centre.dtype) * (output.abs() + level[..., 0, :].abs())
    below = (best * centre).sum(-2) - output - pad
    above = level[..., 0, :] - output + (chords * (centre - lower)).sum(-2) + pad
    slopes = torch.stack([best, chords]).flatten(-2)
    return Pool(slopes, torch.stack([below, above]), windows, span.centre.shape[-1])
