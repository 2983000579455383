"""α-CROWN (Xu et al., 2021) and β-CROWN (Wang et al., 2021): raise CROWN's bound by projected Adam on the
relaxations' slopes α and on the Lagrange multipliers β of split constraints.

Every iterate gives a valid bound. The gradient needs no autograd: it comes from a forward pass of the
worst perturbation along the chosen lines.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.families.network.crown.backward import LinearForm, RelaxedNetwork, finite, pick_forms
from advaudit.families.network.relaxation import ChosenLines

_MOMENTUM = 0.7
_OLD_SPLIT_RATE = 0.5  # the β of earlier splits move at this share of the rate of the newest


class SplitConstraints(NamedTuple):
    """Constraints side · (change of a pre-activation) ≥ level, each (problems, 1, splits)."""

    layer: Tensor
    neuron: Tensor
    side: Tensor  # ±1, or 0 in an unused place
    level: Tensor
    unit: Tensor  # the size of a useful multiplier


def splits_by_layer(constraints: SplitConstraints | None) -> dict[int, tuple[Tensor, Tensor]]:
    """For each layer with splits: their neurons, and their sides with 0 for other layers' splits."""
    found = {}
    if constraints is not None:
        for index in constraints.layer[constraints.side != 0].unique().tolist():
            elsewhere = constraints.layer != index
            neuron = constraints.neuron.masked_fill(elsewhere, 0)
            found[index] = neuron, constraints.side.masked_fill(elsewhere, 0)
    return found


class Optimised(NamedTuple):
    """The best bound of each problem, and the last iterate. Going on from the best one instead can stall."""

    bound: Tensor
    slopes: Tensor  # α
    multipliers: Tensor  # β, in the constraints' units
    perturbation: Tensor  # the one that minimises the relaxation
    # The branching heuristic reads these two. They hold all layers side by side, averaged over the iterates.
    coefficients: Tensor  # on the outputs
    changes: Tensor  # of the pre-activations, under the worst perturbation


class AdamSchedule(NamedTuple):
    """The number of Adam's steps, and its learning rates for α and β, which decay at each step."""

    steps: int
    slope_rate: float = 0.3
    multiplier_rate: float = 0.3
    decay: float = 0.9


class _BackwardPass(NamedTuple):
    bound: Tensor
    perturbation: Tensor
    coefficients: dict[int, Tensor]  # by layer, on its outputs
    lines: dict[int, ChosenLines]


def crown_bound(relaxed: RelaxedNetwork, form: LinearForm, schedule: AdamSchedule | None) -> Tensor:
    """A lower bound on each row: CROWN's or, given a schedule, α-CROWN's with separate α for each row."""
    if schedule is None:
        return relaxed.lowest(form)
    samples, rows, _ = next(iter(form.values())).shape
    optimiser = _Optimiser(relaxed, form, relaxed.initial_slopes.expand(samples, rows, -1).clone(), None)
    backward = optimiser.backward()
    best = backward.bound
    for iteration in range(1, schedule.steps + 1):
        gradient, _ = optimiser.forward(backward)
        optimiser.adam_step(gradient, schedule, iteration)
        backward = optimiser.backward()
        best = torch.maximum(best, backward.bound)
    return best


def optimise_until_positive(
    relaxed: RelaxedNetwork,
    form: LinearForm,
    offset: Tensor,
    start: Tensor,
    constraints: SplitConstraints | None,
    schedule: AdamSchedule,
) -> Optimised:
    """Raise the bound on offset + form, one row a problem. `start` holds α, then β.

    Proven problems leave the batch once there are enough of them to pay for the copying.
    """
    optimiser = _Optimiser(relaxed, form, start.clone(), constraints)
    problems = torch.arange(len(start), device=start.device)
    finished: list[list[Tensor]] = []
    for iteration in range(1, schedule.steps + 2):
        backward = optimiser.backward()
        gradient, changes = optimiser.forward(backward)
        bound, perturbation = finite(backward.bound + offset).flatten(), backward.perturbation
        coefficients = [backward.coefficients[index] for index in relaxed.relaxations]
        empty = perturbation[..., :0]  # an affine model has no relaxations
        statistics = torch.cat([empty, *coefficients, *changes], -1)
        if iteration == 1:
            best, mean = bound, statistics
        else:
            best, mean = torch.maximum(best, bound), mean.lerp_(statistics, 2 / (iteration + 1))
        unproven = (best <= 0).nonzero()[:, 0]
        if iteration > schedule.steps or not len(unproven):
            break
        optimiser.adam_step(gradient, schedule, iteration)
        if len(problems) - len(unproven) >= max(8, len(problems) // 4):
            proven = best > 0
            finished.append([part[proven] for part in (problems, best, optimiser.point, perturbation, mean)])
            problems, offset, best, mean = (part[unproven] for part in (problems, offset, best, mean))
            optimiser.keep(unproven)
    point = optimiser.point
    if finished:
        finished.append([problems, best, point, perturbation, mean])
        problems, *results = map(torch.cat, zip(*finished, strict=True))
        order = problems.argsort()
        best, point, perturbation, mean = (part[order] for part in results)
    slopes, multipliers = point.tensor_split([optimiser.slope_count], -1)
    outputs = sum(part.shape[-1] for part in coefficients)
    return Optimised(best, slopes, multipliers, perturbation, mean[..., :outputs], mean[..., outputs:])


def adam_move(first: Tensor, second: Tensor, gradient: Tensor, iteration: int, momentum: float) -> Tensor:
    """Update Adam's two moments, and return its step for a rate of 1. This overwrites `gradient`."""
    first.lerp_(gradient, max(1 / iteration, 1 - momentum))
    second.lerp_(gradient.square_(), 1 / iteration)
    return second.add(1e-30).rsqrt_().mul_(first).nan_to_num_(0, 0, 0)


class _Optimiser:
    """Adam on `point`, which holds every layer's α and then β."""

    def __init__(
        self, relaxed: RelaxedNetwork, form: LinearForm, point: Tensor, constraints: SplitConstraints | None
    ) -> None:
        self.relaxed, self.form, self.point, self.constraints = relaxed, form, point, constraints
        self.slope_count = sum(relaxed.slope_counts)
        self.sizes = [*relaxed.slope_counts, point.shape[-1] - self.slope_count]
        self.first_moment, self.second_moment = torch.zeros_like(point), torch.zeros_like(point)
        self.splits = splits_by_layer(self.constraints)

    def keep(self, index: Tensor) -> None:
        """Go on with these problems only."""
        self.relaxed, self.form = self.relaxed[index], pick_forms(self.form, index)
        self.point = self.point[index]
        self.first_moment, self.second_moment = self.first_moment[index], self.second_moment[index]
        if self.constraints is not None:
            self.constraints = SplitConstraints(*(part[index] for part in self.constraints))
        self.splits = splits_by_layer(self.constraints)

    def backward(self) -> _BackwardPass:
        """CROWN's pass on the Lagrangian, form + Σ β · (level − side · change), at the current point."""
        self.relaxed.check()
        *slopes, multipliers = self.point.split(self.sizes, -1)
        form, coefficients, lines = dict(self.form), {}, {}
        constant: Tensor | float = 0.0
        if self.constraints is not None:
            multipliers = multipliers * self.constraints.unit
            constant = (multipliers * self.constraints.level).sum(-1)
        for index, relaxation in reversed(self.relaxed.relaxations.items()):
            coefficients[index] = form.pop(index + 1)
            lines[index] = relaxation.choose(coefficients[index], slopes.pop())
            rows, intercept = relaxation.backward_along(coefficients[index], lines[index])
            constant = intercept + constant
            if index in self.splits:
                neuron, side = self.splits[index]
                rows.scatter_add_(-1, neuron, -side * multipliers)
            self.relaxed.layer(index).pass_back(rows, form)
        lowest, perturbation = self.relaxed.region.minimise(form[0])
        return _BackwardPass(finite(lowest + constant), perturbation, coefficients, lines)

    def forward(self, backward: _BackwardPass) -> tuple[Tensor, list[Tensor]]:
        """The bound's gradient in `point`, and the change of each layer's pre-activations."""
        gradient = torch.empty_like(self.point)
        *for_slopes, for_multipliers = gradient.split(self.sizes, -1)
        if self.constraints is not None:
            for_multipliers.copy_(self.constraints.level)
        values, changes = {0: backward.perturbation}, []
        for (index, relaxation), out in zip(self.relaxed.relaxations.items(), for_slopes, strict=True):
            change, lines = self.relaxed.layer(index).linear(values), backward.lines[index]
            relaxation.slope_gradient(backward.coefficients[index], change, lines, out)
            values[index + 1] = relaxation.forward_along(change, lines)
            changes.append(change)
            if index in self.splits:
                neuron, side = self.splits[index]
                for_multipliers.addcmul_(change.gather(-1, neuron), side, value=-1)
        return gradient, changes

    def adam_step(self, gradient: Tensor, schedule: AdamSchedule, iteration: int) -> None:
        """Ascend, and project onto 0 ≤ α ≤ 1 and β ≥ 0. This overwrites `gradient`."""
        move = adam_move(self.first_moment, self.second_moment, gradient, iteration, _MOMENTUM)
        slopes, multipliers = self.point.tensor_split([self.slope_count], -1)
        slope_move, multiplier_move = move.tensor_split([self.slope_count], -1)
        multiplier_move[..., :-1] *= _OLD_SPLIT_RATE
        decay = schedule.decay ** (iteration - 1)
        slopes.add_(slope_move, alpha=schedule.slope_rate * decay).clamp_(0, 1)
        multipliers.add_(multiplier_move, alpha=schedule.multiplier_rate * decay).clamp_(min=0)
