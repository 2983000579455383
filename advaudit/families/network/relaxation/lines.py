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

from advaudit.families.network.model import Layer
from advaudit.threats.region import dot, rounding


class Span(NamedTuple):
    """A layer's pre-activations: their value at the sample, proven bounds, and an allowance.

    Passing coefficients back through the layer rounds them. That does no more harm than a
    disturbance of each pre-activation, and the runtime's own rounding is another. `noise` bounds their
    sum, and every line is moved outwards by that much.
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
        below = rows.sign().clamp_(min=0)
        return Choice(slope + (1 - below) * more_slope, shift + (1 - below) * more_shift, below, below)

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


def select(flag: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """torch.where for a flag of 0 or 1, exact and many times as fast."""
    return torch.lerp(other, chosen, flag)


def allowance(span: Span, lipschitz: float, curved: Tensor | float) -> Tensor:
    """How far to move the lines for rounding: in the layer, in the lines, and in summing their shifts."""
    centre, lower, upper, noise = span
    change = torch.maximum(upper - centre, centre - lower)
    pad = (centre.abs() + change).mul_(2 * rounding(0, centre.dtype)).add_(noise)
    return pad.add_(change * curved, alpha=2 * rounding(centre.shape[-1], centre.dtype)).mul_(lipschitz)
