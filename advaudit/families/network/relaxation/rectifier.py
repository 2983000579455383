"""The triangle relaxation of ReLU."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.families.network.activations import is_positive
from advaudit.families.network.relaxation.lines import (
    ChosenLines,
    Lines,
    NeuronBounds,
    Relaxation,
    allowance,
    select,
)


class _ReluParameters(NamedTuple):
    unstable: Tensor  # 1 where lower < 0 < upper
    active: Tensor  # 1 where the neuron is on throughout
    kink: Tensor  # the change of input that reaches 0
    height: Tensor  # of the lower line at the kink
    chord_slope: Tensor
    chord_intercept: Tensor


class ReluRelaxation(Relaxation):
    """The chord above, and below it the line through the kink with slope α."""

    slopes_per_neuron = 1

    @property
    def initial_slopes(self) -> Tensor:
        return Lines(*self.lines).slope

    def choose(self, rows: Tensor, slopes: Tensor) -> ChosenLines:
        relu, is_lower = _ReluParameters(*self.parameters), is_positive(rows)
        slope = torch.addcmul(relu.active, relu.unstable, slopes)
        intercept = torch.addcmul(relu.height, slope, relu.kink, value=-1)
        return ChosenLines(
            select(is_lower, slope, relu.chord_slope),
            select(is_lower, intercept, relu.chord_intercept),
            is_lower,
            relu.kink,
        )

    def slope_gradient(self, rows: Tensor, change: Tensor, chosen: ChosenLines, out: Tensor) -> None:
        torch.mul((change - chosen.pivot).mul_(chosen.is_lower), rows, out=out)


def relax_relu(bounds: NeuronBounds) -> ReluRelaxation:
    """The lower slope starts as CROWN's adaptive one: 1 where upper > −lower, and else 0."""
    centre, output = bounds.centre, bounds.centre.relu()
    # Each result is written into its place in a stack, since copying them there would take as long again.
    stacks = centre.new_empty(4, *centre.shape), centre.new_empty(6, *centre.shape)
    lines, relu = Lines(*stacks[0]), _ReluParameters(*stacks[1])
    lower, upper = bounds.lower.clamp(max=0), bounds.upper.clamp(min=0)
    ever_on = torch.maximum(upper, output).sign_()
    ever_off = torch.minimum(lower, centre).sign_().neg_()
    # A neuron that is off throughout passes nothing back, so there is nothing to round.
    pad = allowance(bounds, 1, ever_off).mul_(ever_on)
    torch.sign(upper, out=relu.active)
    torch.sign(lower, out=relu.unstable).mul_(relu.active).neg_()
    relu.active.sub_(relu.unstable)
    width = (upper - lower).clamp_(min=torch.finfo(upper.dtype).tiny)
    torch.lerp(relu.active, upper / width, relu.unstable, out=relu.chord_slope)
    torch.sub(centre, lower, out=relu.chord_intercept).mul_(relu.chord_slope).sub_(output).add_(pad)
    torch.add(output, pad, out=relu.height).neg_()
    torch.neg(centre, out=relu.kink)
    lines.slope.copy_(is_positive(upper.add_(lower)))
    torch.addcmul(relu.height, lines.slope, centre, out=lines.intercept)
    torch.sub(relu.chord_slope, lines.slope, out=lines.slope_gap)
    torch.sub(relu.chord_intercept, lines.intercept, out=lines.intercept_gap)
    return ReluRelaxation(*stacks)
