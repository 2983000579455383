"""The dual's own problem for each neuron: minimise w·h − g·a + ½λa² − ½qh² over the neuron's box.

Here a is the change of a pre-activation, and h that of an output. Tensors are (problems, 1, neurons).
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from advaudit.core.floats import clamp, dot, sum_error
from advaudit.families.network.activations import Activation, is_positive
from advaudit.families.network.dual.balls import output_drift
from advaudit.families.network.model import Layer
from advaudit.families.network.relaxation import NeuronBounds
from advaudit.families.network.relaxation.lines import select
from advaudit.families.network.relaxation.smooth import touching

_CURVE_PIECES = 6  # between −_CURVED and _CURVED, with one more on either side
_CURVED = 5.0


class Multipliers(NamedTuple):
    outputs: Tensor  # w
    inputs: Tensor  # g
    ball: Tensor  # λ, (problems, 1, 1)
    later_balls: Tensor  # q, from the balls of the layers that read this one


class Minimum(NamedTuple):
    values: Tensor  # one for each output
    inputs: Tensor  # the a that attain them
    outputs: Tensor  # and the h


class Allowances(NamedTuple):
    """What rounding can cost for each unit of |w|, |g|, λ and q."""

    outputs: Tensor
    inputs: Tensor
    ball: Tensor
    later_balls: Tensor

    @staticmethod
    def of(
        layer: Layer, bounds: NeuronBounds, live: Tensor, inputs: Tensor, outputs: Tensor, terms: int
    ) -> Allowances:
        """`inputs` and `outputs` bound the sizes of a and h, and sums have up to `terms` more terms.

        A parabola's rounded coefficients move it by a few roundings of its terms' sizes. That counts twice,
        since its lowest point is found with them and evaluated without.
        """
        share, tiny = sum_error(32 + 4 * terms, inputs.dtype), torch.finfo(inputs.dtype).tiny
        drift = output_drift(layer, bounds.centre) * layer.spread(live).sign() + share * outputs
        return Allowances(
            drift,
            torch.addcmul(share * inputs, bounds.rounding_error, live),
            (share * inputs.square() + tiny).sum(-1, keepdim=True),
            ((outputs + drift) * drift + tiny).sum(-1, keepdim=True),
        )

    def cost(self, multipliers: Multipliers) -> Tensor:
        w, g, ball, later = multipliers
        squares = (ball * self.ball + later * self.later_balls)[..., 0]
        total = dot(w.abs(), self.outputs) + dot(g.abs(), self.inputs) + squares
        underflow = math.sqrt(torch.finfo(g.dtype).tiny)
        return total * (1 + 2 * sum_error(g.shape[-1], g.dtype)) + underflow


@dataclass(frozen=True, eq=False)
class Neurons(ABC):
    """One layer's nonlinearity on its boxes. Every tensor field has one entry for each problem."""

    allowances: Allowances
    initial_slopes: Tensor  # the α in g = α·w from which the ascent starts
    growth: float  # ‖h‖² is at most so many times ‖a‖², so each parabola opens upwards if λ > growth · q

    def pick(self, index: Tensor) -> Self:
        parts = {each.name: getattr(self, each.name) for each in fields(self)}
        picked: dict[str, Any] = {
            name: part[index] for name, part in parts.items() if isinstance(part, Tensor)
        }
        return replace(self, allowances=Allowances(*(part[index] for part in self.allowances)), **picked)

    @abstractmethod
    def minimum(self, multipliers: Multipliers) -> Minimum:
        """The minimum for each output, to within `allowances`."""

    @abstractmethod
    def on_inputs(self, outputs: Tensor) -> Tensor:
        """Hand a value for each output to the pre-activations that the output depends on."""

    @abstractmethod
    def on_outputs(self, inputs: Tensor) -> Tensor:
        """The transpose of `on_inputs`."""


@dataclass(frozen=True, eq=False)
class Segments(Neurons):
    """An element-wise nonlinearity as straight segments, on each of which the problem is a parabola.

    A curve lies between two parallel segments on each stretch. The problem is concave in h, so its minimum
    is on one of the two.
    """

    live: Tensor
    segments: Tensor  # (problems, segments, 4, 1, neurons): both ends, the slope and the intercept
    slopes: tuple[float | None, ...]  # of each segment, if all neurons share it

    def minimum(self, multipliers: Multipliers) -> Minimum:
        w, g, ball, later = multipliers
        best, tiny = None, torch.finfo(w.dtype).tiny
        half_ball, half_later, against = ball / 2, later / -2, -g
        for segment, shared in zip(self.segments.unbind(1), self.slopes, strict=True):
            start, end, slope, intercept = segment.unbind(1)
            if shared == 0:
                a, h = clamp(g / ball, start, end), intercept
            else:
                square = slope.square() if shared is None else shared**2
                a = torch.addcmul(g, torch.addcmul(w, later, intercept, value=-1), slope, value=-1)
                a = clamp(a.div_((ball - later * square).clamp_(min=tiny)), start, end)
                h = torch.addcmul(intercept, slope, a)
            value = torch.addcmul(w, half_later, h).mul_(h).addcmul_(torch.addcmul(against, half_ball, a), a)
            if best is None:
                best = Minimum(value, a, h)
            else:
                lower = is_positive(best.values - value)
                best = Minimum(
                    torch.minimum(best.values, value),
                    select(lower, a, best.inputs),
                    select(lower, h, best.outputs),
                )
        assert best is not None
        return best

    def on_inputs(self, outputs: Tensor) -> Tensor:
        return outputs * self.live

    def on_outputs(self, inputs: Tensor) -> Tensor:
        return inputs * self.live


def segments(layer: Layer, bounds: NeuronBounds, live: Tensor) -> Segments:
    """The layer's activation, or the identity if it has none. A dead neuron keeps a = h = 0."""
    function, centre = layer.nonlinearity, bounds.centre
    assert function is None or isinstance(function, Activation)
    lower, upper = (select(live, end, centre) for end in (bounds.lower, bounds.upper))
    if function is None:
        parts = [(lower, upper, torch.ones_like(centre), torch.zeros_like(centre))]
        slopes: list[float | None] = [1.0]
    elif function.is_smooth:
        parts = _around_curve(function, centre, lower, upper)
        slopes = [None] * len(parts)
    else:
        kinks, output = function.kinks, function.forward(centre)
        far = 1 + 2 * max(map(abs, kinks), default=0)
        middles = [start / 2 + end / 2 for start, end in pairwise([-far, *kinks, far])]
        slopes = function.derivative(torch.tensor(middles, dtype=torch.float64)).tolist()
        knots = [lower, *(clamp(torch.full_like(centre, kink), lower, upper) for kink in kinks), upper]
        parts = []
        for (start, end), slope in zip(pairwise(knots), slopes, strict=True):
            anchor, steady = clamp(centre, start, end), torch.full_like(centre, slope or 0)
            parts.append((start, end, steady, function.forward(anchor) - output - steady * (anchor - centre)))
    stack = torch.stack(
        [part for start, end, *line in parts for part in (start - centre, end - centre, *line)], 1
    )
    stack = stack.unflatten(1, (-1, 4))
    inputs = torch.maximum(upper - centre, centre - lower)
    outputs = torch.addcmul(stack[:, :, 3].abs().amax(1), inputs, inputs.new_tensor(layer.lipschitz))
    # Start between the slope at the sample and that of the chord across the box, and a little lower.
    chord = (layer.activate(upper) - layer.activate(lower)) / (upper - lower).clamp_(min=1e-30)
    at_sample = chord if function is None else function.derivative(centre)
    initial = torch.lerp(chord, at_sample, 0.3) * (1 if function is None else 0.8)
    allowances = Allowances.of(layer, bounds, live, inputs, outputs, 0)
    return Segments(allowances, initial, layer.lipschitz**2, live, stack, tuple(slopes))


def _around_curve(
    function: Activation, centre: Tensor, lower: Tensor, upper: Tensor
) -> list[tuple[Tensor, Tensor, Tensor, Tensor]]:
    """On each stretch of the box, two segments with the chord's slope that enclose the curve."""
    first, last = (clamp(torch.full_like(centre, end), lower, upper) for end in (-_CURVED, _CURVED))
    inner = [
        clamp(torch.lerp(first, last, k / _CURVE_PIECES), lower, upper) for k in range(_CURVE_PIECES + 1)
    ]
    knots = torch.stack([lower, *inner, upper]).cummax(0).values
    starts, ends, heights = knots[:-1], knots[1:], function.forward(knots)
    slopes = (heights.diff(dim=0) / (ends - starts).clamp_(min=1e-30)).clamp_(*function.slopes)
    parts: list[tuple[Tensor, Tensor, Tensor, Tensor]] = []
    for side in (1, -1):
        intercepts = touching(function, slopes, centre.new_tensor(side), centre, starts, ends)[0]
        parts += zip(starts, ends, slopes, intercepts - side * function.slack, strict=True)
    return parts
