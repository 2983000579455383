"""Raise a relaxation's bound by gradient ascent on its slopes and on the multipliers of splits.

Every iterate gives a valid bound. The gradient needs no autograd: it comes from the forward pass of the
worst step along the chosen lines.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.families.network.crown.backward import Form, Relaxed, finite, pass_back
from advaudit.families.network.relaxation import Choice

_MOMENTUM = 0.7
_SETTLED = 0.5  # the multipliers of earlier splits move this much more slowly


class Splits(NamedTuple):
    """Constraints side · (change of a pre-activation) ≥ level, each (problems, 1, splits)."""

    layer: Tensor
    neuron: Tensor
    side: Tensor  # ±1, or 0 in an unused place
    level: Tensor
    unit: Tensor  # the size of a useful multiplier


class Tuned(NamedTuple):
    """The best bound of each row, and the last iterate. Going on from the best one instead can stall."""

    bound: Tensor
    knobs: Tensor
    multipliers: Tensor  # in the splits' units
    step: Tensor  # the allowed step that the relaxation fears most
    rows: Tensor  # the coefficients on the outputs of the relaxed layers, side by side and averaged
    changes: Tensor  # the change of their pre-activations under the worst steps, averaged


class Schedule(NamedTuple):
    """Adam's settings."""

    steps: int
    rate: float = 0.3
    multiplier_rate: float = 0.3
    decay: float = 0.9


def raised(relaxed: Relaxed, form: Form, schedule: Schedule) -> Tensor:
    """(samples, rows): `relaxed.lowest(form)`, with slopes of its own for each row."""
    shape = next(iter(form.values())).shape[:2]
    run = _Ascent(relaxed, form, relaxed.knobs.expand(*shape, -1).clone(), None)
    best, step, taken = run.backward()
    for number in range(1, schedule.steps + 1):
        run.adam(run.forward(step, taken)[0], schedule, number)
        bound, step, taken = run.backward()
        best = torch.maximum(best, bound)
    return best


def tune(
    relaxed: Relaxed, form: Form, offset: Tensor, start: Tensor, splits: Splits | None, schedule: Schedule
) -> Tuned:
    """Raise offset + form, one row a problem, until it is positive. `start` is knobs, then multipliers."""
    run = _Ascent(relaxed, form, start.clone(), splits)
    places = torch.arange(len(start), device=start.device)
    done: list[list[Tensor]] = []
    for number in range(1, schedule.steps + 2):
        bound, step, taken = run.backward()
        gradient, changes = run.forward(step, taken)
        rows = [taken[index][0] for index in relaxed.relaxations]
        bound, seen = finite(bound + offset).flatten(), torch.cat([step[..., :0], *rows, *changes], -1)
        if number == 1:
            best, mean = bound, seen
        else:
            best, mean = torch.maximum(best, bound), mean.lerp_(seen, 2 / (number + 1))
        remaining = (best <= 0).nonzero()[:, 0]
        if number > schedule.steps or not len(remaining):
            break
        run.adam(gradient, schedule, number)
        if len(places) - len(remaining) >= max(8, len(places) // 4):
            done.append([part[best > 0] for part in (places, best, run.point, step, mean)])
            places, offset, best, mean = (part[remaining] for part in (places, offset, best, mean))
            run.keep(remaining)
    point = run.point
    if done:
        order, *parts = map(torch.cat, zip(*done, [places, best, point, step, mean], strict=True))
        best, point, step, mean = (part[order.argsort()] for part in parts)
    outputs = sum(part.shape[-1] for part in rows)
    knobs, multipliers = point.tensor_split([run.count], -1)
    return Tuned(best, knobs, multipliers, step, mean[..., :outputs], mean[..., outputs:])


class _Ascent:
    """Adam on `point`: every layer's knobs, then the multipliers."""

    def __init__(self, relaxed: Relaxed, form: Form, point: Tensor, splits: Splits | None) -> None:
        self.relaxed, self.form, self.point, self.splits = relaxed, form, point, splits
        sizes = relaxed.knob_counts
        self.sizes, self.count = [*sizes, point.shape[-1] - sum(sizes)], sum(sizes)
        self.mean, self.square = torch.zeros_like(point), torch.zeros_like(point)
        self._locate()

    def _locate(self) -> None:
        """For each layer with splits: their neurons, and their sides with 0 for other layers' splits."""
        self.located: dict[int, tuple[Tensor, Tensor]] = {}
        if self.splits is not None:
            for index in self.splits.layer[self.splits.side != 0].unique().tolist():
                here = self.splits.layer == index
                self.located[index] = self.splits.neuron * here, self.splits.side * here

    def keep(self, index: Tensor) -> None:
        self.relaxed, self.form = self.relaxed[index], {at: rows[index] for at, rows in self.form.items()}
        self.point, self.mean, self.square = self.point[index], self.mean[index], self.square[index]
        self.splits = self.splits and Splits(*(part[index] for part in self.splits))
        self._locate()

    def backward(self) -> tuple[Tensor, Tensor, dict[int, tuple[Tensor, Choice]]]:
        self.relaxed.check()
        *knobs, multipliers = self.point.split(self.sizes, -1)
        form, taken = dict(self.form), {}
        bound: Tensor | float = 0.0
        if self.splits is not None:
            multipliers = multipliers * self.splits.unit
            bound = (multipliers * self.splits.level).sum(-1)
        for (index, relaxation), own in zip(
            reversed(self.relaxed.relaxations.items()), knobs[::-1], strict=True
        ):
            outputs = form.pop(index + 1)
            taken[index] = outputs, relaxation.choose(outputs, own)
            rows, shift = relaxation.pull_along(*taken[index])
            bound = shift + bound
            if index in self.located:
                neuron, side = self.located[index]
                rows.scatter_add_(-1, neuron, -side * multipliers)
            pass_back(self.relaxed.layer(index), rows, form)
        lowest, step = self.relaxed.region.minimise(form[0])
        return finite(lowest + bound), step, taken

    def forward(self, step: Tensor, taken: dict[int, tuple[Tensor, Choice]]) -> tuple[Tensor, list[Tensor]]:
        gradient = torch.empty_like(self.point)
        *for_knobs, for_multipliers = gradient.split(self.sizes, -1)
        if self.splits is not None:
            for_multipliers.copy_(self.splits.level)
        values, changes = {0: step}, []
        for (index, relaxation), out in zip(self.relaxed.relaxations.items(), for_knobs, strict=True):
            changes.append(self.relaxed.layer(index).linear(values))
            rows, choice = taken[index]
            relaxation.ascent(rows, changes[-1], choice, out)
            values[index + 1] = relaxation.push(changes[-1], choice)
            if index in self.located:
                neuron, side = self.located[index]
                for_multipliers.addcmul_(changes[-1].gather(-1, neuron), side, value=-1)
        return gradient, changes

    def adam(self, gradient: Tensor, schedule: Schedule, number: int) -> None:
        self.mean.lerp_(gradient, max(1 / number, 1 - _MOMENTUM))
        self.square.lerp_(gradient.square_(), 1 / number)
        move = self.square.add(1e-30).rsqrt_().mul_(self.mean).nan_to_num_(0, 0, 0)
        move[..., self.count : -1] *= _SETTLED
        fade, count = schedule.decay ** (number - 1), self.count
        self.point[..., :count].add_(move[..., :count], alpha=schedule.rate * fade).clamp_(0, 1)
        self.point[..., count:].add_(move[..., count:], alpha=schedule.multiplier_rate * fade).clamp_(min=0)
