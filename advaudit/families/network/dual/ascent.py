"""The separable dual of a batch of problems, and Adam's ascent on it. docs/mathematics.md derives the bound.

Every iterate gives a valid bound. It takes one backward pass, and its gradient one forward pass.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.core.floats import length, sum_error
from advaudit.core.work import batch_size
from advaudit.families.network.crown.backward import LinearForm, finite, pick_forms
from advaudit.families.network.crown.branch import Specifications
from advaudit.families.network.crown.graph import BoundGraph
from advaudit.families.network.crown.layer_bounds import LayerBounds
from advaudit.families.network.crown.optimise import SplitConstraints, adam_move, splits_by_layer
from advaudit.families.network.dual.balls import Ball, squared_radii
from advaudit.families.network.dual.neurons import Minimum, Multipliers, Neurons, segments
from advaudit.families.network.dual.pool import windows
from advaudit.families.network.model import Layer, MaxPool
from advaudit.families.network.relaxation import NeuronBounds
from advaudit.threats.region import Region

_MOMENTUM = 0.55
_FIRST_SHARE = 0.3  # of a Lipschitz bound's multiplier, with which each ball starts
_LARGEST_LOGARITHM = 60
_PACE_STEPS = 3  # over which a problem's pace is measured


class Schedule(NamedTuple):
    """The number of Adam's steps, and its learning rates, which decay at each step."""

    steps: int
    slope_rate: float = 0.13
    ball_rate: float = 0.3
    split_rate: float = 0.5
    decay: float = 0.94
    gives_up: bool = True  # on a problem that would not reach 0 at its present pace
    goal: float = 0.0  # a problem is finished once its bound is above this


class Ascended(NamedTuple):
    """The best bound of each problem, and the last iterate."""

    bound: Tensor
    point: Tensor  # every layer's α, then each layer's ln(λ − growth · q), then the β of the splits
    perturbation: Tensor  # the one that minimises the dual
    # The branching heuristic reads these. They cover the problems that stayed to the end.
    remaining: Tensor
    multipliers: dict[int, Multipliers]  # by layer
    minima: dict[int, Minimum]
    changes: Tensor  # of all pre-activations under the worst perturbation, averaged over the iterates


@dataclass(frozen=True, eq=False)
class Dual:
    """Problems of the form offset + form > 0, with one row each."""

    layers: Sequence[Layer]  # the hidden ones
    neurons: Sequence[Neurons]
    balls: list[Ball]
    region: Region
    form: LinearForm
    offset: Tensor
    splits: SplitConstraints | None  # the boxes hold them already; this gives each a multiplier of its own
    check: Callable[[], None]

    def pick(self, index: Tensor) -> Dual:
        return replace(
            self,
            neurons=[each.pick(index) for each in self.neurons],
            balls=[ball.pick(index) for ball in self.balls],
            region=self.region[index],
            form=pick_forms(self.form, index),
            offset=self.offset[index],
            splits=self.splits and SplitConstraints(*(part[index] for part in self.splits)),
        )

    def start(self) -> Tensor:
        """A first point. Each ball's multiplier is a share of what a Lipschitz bound would give it."""
        form, logarithms, squares = dict(self.form), [], squared_radii(self.layers, self.balls)
        for index, layer in reversed(list(enumerate(self.layers))):
            neurons = self.neurons[index]
            w = neurons.on_inputs(form.pop(index + 1))
            share = _FIRST_SHARE if layer.nonlinearity is not None else _FIRST_SHARE / 30
            logarithm = (share * length(w) * self.balls[index].radius / squares[index]).log_().nan_to_num_(0)
            logarithms.append(logarithm.clamp_(-_LARGEST_LOGARITHM, _LARGEST_LOGARITHM))
            layer.pass_back(w * neurons.initial_slopes, form)
        return torch.cat([*(neurons.initial_slopes for neurons in self.neurons), *logarithms[::-1]], -1)


def problems(
    root: LayerBounds,
    balls: Sequence[Ball],
    specifications: Specifications,
    which: Tensor,
    boxes: Sequence[NeuronBounds] | None = None,
    splits: SplitConstraints | None = None,
) -> Dual:
    """The duals of some specifications, on their samples' own boxes or on those that `splits` leave.

    They cover as many layers as there are balls.
    """
    sample, layers = specifications.sample[which], root.graph.layers[: len(balls)]
    own = [ball.pick(sample) for ball in balls]
    neurons = [
        (windows if isinstance(layer.nonlinearity, MaxPool) else segments)(layer, box, ball.live)
        for layer, box, ball in zip(
            layers, boxes or [box.pick(sample) for box in root.neurons[: len(balls)]], own, strict=True
        )
    ]
    form, offset = specifications.objective(which)
    return Dual(layers, neurons, own, root.region[sample], form, offset, splits, root.graph.check)


def batch_problems(graph: BoundGraph) -> int:
    """How many problems to hold at once. A curve takes several times the numbers of a ReLU."""
    return batch_size(graph.working.width * (8 if any(graph.smooth) else 2), graph.layers[0].bias.device)


def ascended_bounds(
    root: LayerBounds, balls: Sequence[Ball], specifications: Specifications, schedule: Schedule
) -> Tensor:
    """A lower bound on each specification, in float64."""
    numbers, found = torch.arange(len(specifications.sample), device=specifications.sample.device), []
    for part in numbers.split(batch_problems(root.graph)):
        dual = problems(root, balls, specifications, part)
        found.append(ascend(dual, dual.start(), schedule).bound)
    return torch.cat(found)


class _Pass(NamedTuple):
    bound: Tensor
    perturbation: Tensor
    multipliers: dict[int, Multipliers]  # by layer
    weights: dict[int, Tensor]  # w on the pre-activations
    minima: dict[int, Minimum]


def _parts(dual: Dual, point: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
    """The α of each layer, the balls' logarithms, and β, as views."""
    sizes = [len(layer.bias) for layer in dual.layers]
    *slopes, balls, splits = point.split([*sizes, len(sizes), point.shape[-1] - sum(sizes) - len(sizes)], -1)
    return slopes, balls, splits


def _backward(dual: Dual, point: Tensor, splits: dict[int, tuple[Tensor, Tensor]]) -> _Pass:
    """The bound at a point."""
    dual.check()
    slopes, logarithms, betas = _parts(dual, point)
    form, excess, tiny = dict(dual.form), logarithms.exp(), torch.finfo(point.dtype).tiny
    upwards = 1 + sum_error(len(dual.layers), point.dtype)
    later = [torch.zeros_like(excess[..., :1])] * (len(dual.layers) + 1)
    total, found = dual.offset.double(), _Pass(dual.offset, dual.offset, {}, {}, {})
    for index, layer in reversed(list(enumerate(dual.layers))):
        neurons, ball, w = dual.neurons[index], dual.balls[index], form.pop(index + 1)
        weights = neurons.on_inputs(w)
        g = weights * slopes[index]
        if dual.splits is not None and index in splits:
            neuron, side = splits[index]
            g.scatter_add_(-1, neuron, -side * betas * dual.splits.unit)
        q = later[index + 1] * upwards + tiny
        multipliers = Multipliers(w, g, excess[..., index, None].add(q, alpha=neurons.growth), q)
        minimum = neurons.minimum(multipliers)
        cost = neurons.allowances.cost(multipliers) + (multipliers.ball * ball.constant)[..., 0] / 2
        total = total + minimum.values.sum(-1, dtype=torch.float64) - cost * upwards
        for term, source in enumerate(source for source, _ in layer.terms if source):
            later[source] = torch.addcmul(later[source], multipliers.ball, ball.gains[..., term, None])
        layer.pass_back(g, form)
        found.multipliers[index], found.weights[index], found.minima[index] = multipliers, weights, minimum
    lowest, perturbation = dual.region.minimise(form[0])
    return found._replace(bound=finite(total + lowest).flatten(), perturbation=perturbation)


def _forward(
    dual: Dual, point: Tensor, at: _Pass, splits: dict[int, tuple[Tensor, Tensor]]
) -> tuple[Tensor, Tensor]:
    """The bound's gradient in `point`, up to positive factors, and the change of the pre-activations."""
    gradient = torch.empty_like(point)
    (for_slopes, for_balls, for_splits), slopes = _parts(dual, gradient), _parts(dual, point)[0]
    for_splits.zero_()
    # By source: the bound's gradient in w, and −2 times that in q.
    values, changes = {0: at.perturbation}, []
    squares: dict[int, Tensor] = {}
    for index, layer in enumerate(dual.layers):
        neurons, ball, (_, a, h) = dual.neurons[index], dual.balls[index], at.minima[index]
        changes.append(layer.linear(values))
        residual = changes[-1] - a
        torch.mul(residual, at.weights[index], out=for_slopes[index])
        if index in splits:
            neuron, side = splits[index]
            for_splits.addcmul_(residual.gather(-1, neuron), side, value=-1)
        values[index + 1] = neurons.on_outputs(residual.mul_(slopes[index])).add_(h)
        room, used = ball.constant, length(a).square()
        for term, source in enumerate(source for source, _ in layer.terms if source):
            room = torch.addcmul(room, ball.gains[..., term, None], squares[source])
        for_balls[..., index, None] = (used - room) / (used + room.abs())
        squares[index + 1] = length(h).square() + neurons.growth * (room - used)
    return gradient, torch.cat(changes, -1)


def ascend(dual: Dual, start: Tensor, schedule: Schedule) -> Ascended:
    """Raise each problem's bound. Finished problems leave the batch once that pays for the copying."""
    point, splits = start.clone(), splits_by_layer(dual.splits)
    moments = [torch.zeros_like(point), torch.zeros_like(point)]
    numbers = torch.arange(len(point), device=point.device)
    mean = point.new_zeros(len(point), 1, sum(len(layer.bias) for layer in dual.layers))
    at = _backward(dual, point, splits)
    history, finished = [at.bound], []  # the best bounds after each step
    for step in range(1, schedule.steps + 1):
        best = history[-1]
        going = (best <= schedule.goal) & best.isfinite()
        if schedule.gives_up and step > _PACE_STEPS + 1:
            pace = (best - history[-1 - _PACE_STEPS]) / _PACE_STEPS
            going &= best + pace * (schedule.steps + 1 - step) > schedule.goal
        if not (left := int(going.sum())):
            break
        gradient, changes = _forward(dual, point, at, splits)
        mean.lerp_(changes, 2 / (step + 1))
        _adam_step(dual, point, moments, gradient, schedule, step)
        if len(numbers) - left >= max(4, len(numbers) // 4):
            finished.append([part[~going] for part in (numbers, best, point, at.perturbation)])
            kept = going.nonzero()[:, 0]
            numbers, point, mean, dual = numbers[kept], point[kept], mean[kept], dual.pick(kept)
            moments, history = (
                [part[kept] for part in moments],
                [part[kept] for part in history[-_PACE_STEPS:]],
            )
            splits = splits_by_layer(dual.splits)
        at = _backward(dual, point, splits)
        history.append(torch.maximum(history[-1], at.bound))
    finished.append([numbers, history[-1], point, at.perturbation])
    order, *results = map(torch.cat, zip(*finished, strict=True))
    best, point, perturbation = (part[order.argsort()] for part in results)
    return Ascended(best, point, perturbation, numbers, at.multipliers, at.minima, mean)


def _adam_step(
    dual: Dual, point: Tensor, moments: Sequence[Tensor], gradient: Tensor, schedule: Schedule, step: int
) -> None:
    """Move `point` upwards. Any α is valid, and a β below 0 would only be useless."""
    move = adam_move(moments[0], moments[1], gradient, step, _MOMENTUM)
    (_, balls, betas), (_, ball_move, beta_move) = _parts(dual, point), _parts(dual, move)
    ball_move *= schedule.ball_rate / schedule.slope_rate
    beta_move *= schedule.split_rate / schedule.slope_rate
    point.add_(move, alpha=schedule.slope_rate * schedule.decay ** (step - 1))
    balls.clamp_(-_LARGEST_LOGARITHM, _LARGEST_LOGARITHM)
    betas.clamp_(min=0)
