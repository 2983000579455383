"""Projected gradient descent on the margin, for many samples and targets at once."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.core.rules import Rule
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.activations import Activation
from advaudit.families.network.model import Layer, Network
from advaudit.threats.region import Region


class Found(NamedTuple):
    """The best point of each search."""

    step: Tensor  # (searches, 1, features)
    margin: Tensor  # of the row that was attacked; −∞ where the prediction is wrong
    worth_a_try: Tensor  # it is wrong, or so nearly that the runtime's rounding may make it so


@dataclass(frozen=True, eq=False)
class AttackModel:
    """A classifier in the attack's working precision."""

    function: Network | KernelMachine
    rule: Rule
    scale: Tensor | None
    dtype: torch.dtype
    resolution: float  # of the original's arithmetic: an error must be deeper than this to count
    check: Callable[[], None]  # called between steps; raises to end the work

    @cached_property
    def _parts(self) -> tuple[Network | KernelMachine, Callable[[Tensor], Tensor]]:
        """A final activation flattens the scores without reordering them, so the descent goes without."""
        if isinstance(self.function, Network) and len(self.function.layers) > 1 and not self.rule.saturates:
            *body, before, last = self.function.layers
            after = before.nonlinearity
            plain = last.passes_through and last.terms[0].source == len(body) + 1
            if plain and isinstance(after, Activation) and after.slopes[0] >= 0:
                layers = (*body, replace(before, nonlinearity=None))
                return replace(self.function, layers=layers), after.forward
        return self.function, lambda scores: scores

    @cached_property
    def blurred(self) -> AttackModel:
        """The same function, with gradients that see past saturated and dead neurons."""
        if not isinstance(self.function, Network):
            return self
        return replace(
            self, function=replace(self.function, layers=tuple(map(_blurred, self.function.layers)))
        )

    @cached_property
    def persistent(self) -> AttackModel:
        """Its searches do not end at an error, but make it as deep as they can."""
        return replace(self, resolution=math.inf)

    def beacons(self, x: Tensor, y: Tensor, which: Tensor) -> Tensor | None:
        """Steps to the nearest support vector at which the row is negative. Far from all of them a kernel
        machine is flat, and its gradient shows no way."""
        machine = self.function
        if not isinstance(machine, KernelMachine):
            return None
        scores, inverse = self._support
        features = machine.front.forward(x)
        wrong = self.rule.row(y, which).to(x.dtype) @ scores.T < 0
        nearest = machine.squared_distances(features).masked_fill_(~wrong, torch.inf).argmin(1)
        return ((machine.vectors[nearest] - features) @ inverse.T)[:, None]

    @cached_property
    def _support(self) -> tuple[Tensor, Tensor]:
        """The scores at the support vectors, and the map from a change of features to the shortest step."""
        machine = self.function
        assert isinstance(machine, KernelMachine)
        front = (
            machine.front.layers[0]
            .terms[0]
            .op.backward(torch.eye(machine.front.out_size).to(machine.vectors))
        )
        parts = machine.vectors.split(max(1, 2**22 // len(machine.vectors)))
        scores = torch.cat([machine.scores(machine.kernel(part)) for part in parts])
        return scores, torch.linalg.pinv(front if self.scale is None else front * self.scale)

    def errs(self, x: Tensor, y: Tensor, steps: Tensor) -> Tensor:
        return self.rule.answer(self.function.forward(self._moved(x, steps))) != y

    def lead(self, x: Tensor, y: Tensor, steps: Tensor) -> Tensor:
        """How far each step leaves the scores from an error."""
        leads = self.rule.leads(self.function.forward(self._moved(x, steps)), y)
        return leads.amin(1).nan_to_num(torch.inf)

    def _moved(self, x: Tensor, steps: Tensor) -> Tensor:
        return x + steps[:, 0] if self.scale is None else torch.addcmul(x, steps[:, 0], self.scale)

    def descend(
        self,
        x: Tensor,
        y: Tensor,
        region: Region,
        start: Tensor,
        steps: int,
        which: Tensor | None = None,
        stride: Tensor | float = 1.5,
        owners: Tensor | None = None,
    ) -> Found:
        """Lower margin row `which`, or whichever is lowest. The first stride is in units of ε.

        Each search shortens its stride when its margin rises. It ends when it finds a clear error, and
        so do the other searches with the same owner.
        """
        function, finish = self._parts
        best_steps, best_margins = start.clone(), x.new_full((len(x),), torch.inf)
        noise = x.new_zeros(len(x))
        places = torch.arange(len(x), device=x.device)
        owners = places if owners is None else owners
        point, best, heading = start, best_steps.clone(), torch.zeros_like(start)
        lowest, previous, pace = best_margins.clone(), best_margins.clone(), x.new_ones(len(x))
        strides = pace * stride
        for number in range(steps + 1):
            self.check()
            scores, pullback = function.linearise(self._moved(x, point))
            margins = self.rule.leads(scores, y)
            aim = margins.argmin(1) if which is None else which
            margin = margins.gather(1, aim[:, None])[:, 0].nan_to_num_(torch.inf)
            wrong = self.rule.answer(finish(scores)) != y
            blur = self.resolution * scores.abs().amax(1)
            noise = noise if number else blur + self.rule.head.gap
            clear = wrong & (margins.amin(1) < -blur)
            merit = margin.where(~wrong, (margin.clamp(max=0) - 1) * _ERROR).masked_fill_(clear, -torch.inf)
            best.lerp_(point, (merit < lowest).to(x.dtype)[:, None, None])
            lowest = torch.minimum(lowest, merit)
            running = ~torch.isin(owners, owners[lowest == -torch.inf])
            if number == steps or not running.any():
                break
            gradient = pullback(self.rule.pressure(scores, y, aim).to(x.dtype))[:, None].nan_to_num_(0, 0, 0)
            pace = pace * torch.where(margin > previous, 0.75, 1.1)
            pace, previous = pace.clamp_(max=1), margin
            length = pace * (strides[places] * (0.03 + math.cos(math.pi / 2 * number / steps) ** 2))
            way = region.steepest_descent(gradient if self.scale is None else gradient * self.scale, point)
            ahead = region.project(
                torch.addcmul(point, way, length[:, None, None]).add_(heading, alpha=_INERTIA)
            )
            point, heading = ahead, ahead - point
            if int(running.sum()) <= 0.8 * len(running):
                best_steps[places], best_margins[places] = best, lowest
                keep = running.nonzero()[:, 0]
                state = places, owners, x, y, point, best, heading, lowest, previous, pace
                places, owners, x, y, point, best, heading, lowest, previous, pace = (
                    part[keep] for part in state
                )
                region, which = region[keep], None if which is None else which[keep]
        best_steps[places], best_margins[places] = best, lowest
        errs = best_margins <= -_ERROR
        return Found(
            best_steps, best_margins.masked_fill_(errs, -torch.inf), errs | (best_margins.abs() <= noise)
        )


_ERROR = 2.0**60  # ranks any error below every margin
_INERTIA = 0.25


def _blurred(layer: Layer) -> Layer:
    function = layer.nonlinearity
    if not isinstance(function, Activation):
        return layer

    def chord(z: Tensor) -> Tensor:
        reach = z.abs().mean(-1, keepdim=True) / 2 + 1e-6
        return (function.forward(z + reach) - function.forward(z - reach)) / (2 * reach)

    return replace(layer, nonlinearity=replace(function, derivative=chord))
