"""Linear relaxations: a lower and an upper line that enclose a nonlinearity on the range of its input.

Unlike in auto_LiRPA, everything is measured from the sample's own forward pass: a line bounds the change
of the output in terms of the change of the input. Biases then drop out, and rounding scales with the changes.
Tensors are (samples, 1, neurons), and broadcast against `rows` of coefficients (samples, rows, neurons).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from advaudit.core.floats import dot, sum_error
from advaudit.families.network.activations import is_positive
from advaudit.families.network.model import Layer


class NeuronBounds(NamedTuple):
    """A layer's pre-activations: their values at the sample, and their intermediate bounds.

    Passing coefficients back through the layer rounds them. That does no more harm than a disturbance of
    each pre-activation, and the runtime's own rounding is another. `rounding_error` bounds their sum, and
    every line is moved outwards by that much.
    """

    centre: Tensor
    lower: Tensor
    upper: Tensor
    rounding_error: Tensor

    def pick(self, index: Tensor | slice) -> NeuronBounds:
        return NeuronBounds(*(part[index] for part in self))


class Lines(NamedTuple):
    """CROWN's lines. The upper one is kept as its difference from the lower, which saves a product."""

    slope: Tensor
    intercept: Tensor
    slope_gap: Tensor
    intercept_gap: Tensor


class ChosenLines(NamedTuple):
    """The line of each row for each neuron: the lower for a positive coefficient, and else the upper."""

    slope: Tensor
    intercept: Tensor
    is_lower: Tensor  # 1 or 0
    pivot: Tensor  # the change of input about which the line turns with its slope


@dataclass(frozen=True, eq=False)
class Relaxation(ABC):
    """The relaxation of one layer. Its tensors are stacked, so that one indexing step selects samples.

    `lines` stacks the fields of `Lines`. For α-CROWN each row has `slopes` (α) of its own, as positions
    from 0 to 1 in each line's range of slopes, and `parameters` stacks what turns those into lines.
    """

    lines: Tensor
    parameters: Tensor
    slopes_per_neuron: ClassVar[int] = 0

    @property
    def slope_count(self) -> int:
        return self.slopes_per_neuron * self.lines.shape[-1]

    @property
    def initial_slopes(self) -> Tensor:
        """The α that give CROWN's lines."""
        return self.lines[0, ..., :0]

    def map(self, change: Callable[[Tensor], Tensor], optimisable: bool = True) -> Self:
        """Apply `change` to the stacks. Plain CROWN does not read `parameters`, so it may skip them."""
        parameters = change(self.parameters) if optimisable else self.parameters
        return replace(self, lines=change(self.lines), parameters=parameters)

    def cropped(self, crop: Callable[[Tensor], Tensor], layer: Layer, optimisable: bool) -> Self:
        """The relaxation of `layer`, which is a window of this one's layer."""
        return self.map(crop, optimisable)

    def backward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """CROWN's step: coefficients on the inputs, and a constant, that together stay below rows·outputs."""
        lines, negative = Lines(*self.lines), rows.clamp(max=0)
        constant = dot(rows, lines.intercept) + dot(negative, lines.intercept_gap)
        return negative.mul_(lines.slope_gap).addcmul_(rows, lines.slope), constant

    def choose(self, rows: Tensor, slopes: Tensor) -> ChosenLines:
        """The lines that these rows use, given their α."""
        lines, is_lower = Lines(*self.lines), is_positive(rows)
        is_upper = 1 - is_lower
        slope = lines.slope + is_upper * lines.slope_gap
        return ChosenLines(slope, lines.intercept + is_upper * lines.intercept_gap, is_lower, is_lower)

    def backward_along(self, rows: Tensor, chosen: ChosenLines) -> tuple[Tensor, Tensor]:
        """The same as `backward`, with the chosen lines."""
        return rows * chosen.slope, dot(rows, chosen.intercept)

    def forward_along(self, change: Tensor, chosen: ChosenLines) -> Tensor:
        """The change of the outputs, if the nonlinearity were the chosen lines."""
        return torch.addcmul(chosen.intercept, chosen.slope, change)

    @abstractmethod
    def slope_gradient(self, rows: Tensor, change: Tensor, chosen: ChosenLines, out: Tensor) -> None:
        """Write the bound's gradient in α, up to positive factors, given the inputs' worst `change`."""


class FixedRelaxation(Relaxation):
    """A relaxation with no slopes to optimise."""

    def slope_gradient(self, rows: Tensor, change: Tensor, chosen: ChosenLines, out: Tensor) -> None:
        return


def select(flag: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    """torch.where for a flag that is a float of 0 or 1. The result is exact."""
    return torch.lerp(other, chosen, flag)


def allowance(bounds: NeuronBounds, lipschitz: float, has_intercept: Tensor | float) -> Tensor:
    """How far to move the lines for rounding: in the layer, in the lines, and in summing their intercepts."""
    centre, lower, upper, rounding_error = bounds
    change = torch.maximum(upper - centre, centre - lower)
    pad = (centre.abs() + change).mul_(2 * sum_error(0, centre.dtype)).add_(rounding_error)
    pad.add_(change * has_intercept, alpha=2 * sum_error(centre.shape[-1], centre.dtype))
    return pad.mul_(lipschitz)
