"""Branch and bound on the ranges of neurons, for the margin rows of many samples at once."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from advaudit.engine.branch_budget import BranchBudget
from advaudit.families.network.crown.ascent import Schedule, Splits, Tuned, tune
from advaudit.families.network.crown.backward import Form, Relaxed
from advaudit.families.network.crown.layer_bounds import LayerBounds
from advaudit.families.network.crown.linear_subproblem import settle
from advaudit.families.network.model import MaxPool
from advaudit.families.network.relaxation import Span, bend, cut, relax
from advaudit.threats.region import rounding

_SCHEDULE = Schedule(steps=5, rate=0.35, multiplier_rate=0.5, decay=0.85)
_MEMORY = 2**26  # bytes of waiting subproblems, past which the search goes depth first
_LEAF_COST = 50  # subproblems


class Goals(NamedTuple):
    """Margin rows to prove positive: offset + form. One row each."""

    sample: Tensor
    form: Form
    offset: Tensor


class _Nodes(NamedTuple):
    """Subproblems. The last split of each is the one to make next; unused places come first."""

    goal: Tensor
    bound: Tensor
    knobs: Tensor  # in 255ths
    neuron: Tensor  # (nodes, splits), numbered through all layers
    side: Tensor
    cut: Tensor
    unit: Tensor
    multiplier: Tensor

    def pick(self, index: Tensor | slice) -> _Nodes:
        return _Nodes(*(part[index] for part in self))


def _joined(parts: list[_Nodes]) -> _Nodes:
    depth = max(part.side.shape[1] for part in parts)
    padded = [
        (*part[:3], *(functional.pad(split, (depth - split.shape[1], 0)) for split in part[3:]))
        for part in parts
    ]
    joined = _Nodes(*map(torch.cat, zip(*padded, strict=True)))
    unused = int((joined.side[:, :-1] == 0).all(0).cumprod(0).sum())
    return _Nodes(*joined[:3], *(split[:, unused:] for split in joined[3:]))


class Brancher:
    """Splits a neuron's range in two, tunes both halves, and repeats on those still unproven."""

    def __init__(self, layer_bounds: LayerBounds, goals: Goals, ledger: BranchBudget) -> None:
        self.layer_bounds, self.goals, self.ledger = layer_bounds, goals, ledger
        self.layers = layer_bounds.graph.layers[:-1]
        self.sizes = [len(layer.bias) for layer in self.layers]
        self.starts = torch.tensor([0, *self.sizes], device=goals.sample.device).cumsum(0)
        self.spans = Span(*(torch.cat(parts, -1) for parts in zip(*layer_bounds.spans[:-1], strict=True)))
        self.queue: deque[_Nodes] = deque()

    def run(self, root: Tuned) -> None:
        """Work until the ledger has no sample left open. `root` is the goals tuned without splits."""
        goal = torch.arange(len(root.bound), device=root.bound.device)
        none = root.bound.new_zeros(len(goal), 0)
        nodes = _Nodes(goal, root.bound, none, none.long(), none, none, none, none)
        self.ledger.opened(self.goals.sample, root.bound)
        size = max(1, self.layer_bounds.graph.batch_rows(len(self.layers), tuned=True) // 2)
        for part in goal.split(2 * size):
            sample, tuned = self.goals.sample[part], Tuned(*(each[part] for each in root))
            self._file(nodes.pick(part), self.spans.pick(sample), self.layer_bounds.relaxed[sample], tuned)
        while (parents := self._next(size)) is not None:
            nodes = parents.pick(torch.arange(len(parents.goal), device=goal.device).repeat(2))
            nodes.side[:, -1] = 1
            nodes.side[len(parents.goal) :, -1] = -1
            span, relaxed, splits = self._restricted(nodes)
            start = torch.cat([nodes.knobs / 255, nodes.multiplier], 1).to(root.bound.dtype)[:, None]
            tuned = tune(relaxed, *self._objective(nodes.goal), start, splits, _SCHEDULE)
            tuned = tuned._replace(bound=torch.maximum(tuned.bound, nodes.bound))
            self.ledger.split(self.goals.sample[parents.goal], parents.bound, tuned.bound.view(2, -1))
            self._file(nodes, span, relaxed, tuned)

    def _objective(self, goal: Tensor) -> tuple[Form, Tensor]:
        return {at: rows[goal] for at, rows in self.goals.form.items()}, self.goals.offset[goal]

    def _next(self, size: int) -> _Nodes | None:
        deep = sum(part.knobs.numel() + 32 * part.side.numel() for part in self.queue) > _MEMORY
        take, put = (
            (self.queue.pop, self.queue.append) if deep else (self.queue.popleft, self.queue.appendleft)
        )
        parts: list[_Nodes] = []
        while self.queue and size:
            part = take()
            if not (alive := self.ledger.alive[self.goals.sample[part.goal]]).all():
                part = part.pick(alive)
            if len(part.goal) > size:
                put(part.pick(slice(size, None)))
                part = part.pick(slice(size))
            parts += [part] if len(part.goal) else []
            size -= len(part.goal)
        return _joined(parts) if parts else None

    def _by_layer(self, span: Span) -> list[Span]:
        return [Span(*parts) for parts in zip(*(part.split(self.sizes, -1) for part in span), strict=True)]

    def _restricted(self, nodes: _Nodes) -> tuple[Span, Relaxed, Splits]:
        """The bounds, relaxations and constraints of subproblems."""
        sample = self.goals.sample[nodes.goal]
        span = self.spans.pick(sample)
        neuron, side, point, unit = (part[:, None] for part in nodes[3:7])
        centre, lower, upper, noise = (part.gather(-1, neuron) for part in span)
        slack = noise + 2 * rounding(side.shape[-1], side.dtype) * (upper - lower + (point - centre).abs())
        span.lower.scatter_reduce_(-1, neuron, point.masked_fill(side <= 0, -torch.inf), "amax")
        span.upper.scatter_reduce_(-1, neuron, point.masked_fill(side >= 0, torch.inf), "amin")
        parts = zip(self.layers, self._by_layer(span), strict=True)
        relaxations = {at: relax(layer.nonlinearity, part) for at, (layer, part) in enumerate(parts)}
        layer = torch.bucketize(neuron, self.starts, right=True) - 1
        level = (side * (point - centre) - slack) * side.abs()
        relaxed = replace(
            self.layer_bounds.relaxed, relaxations=relaxations, region=self.layer_bounds.region[sample]
        )
        return span, relaxed, Splits(layer, neuron - self.starts[layer], side, level, unit)

    def _file(self, nodes: _Nodes, span: Span, relaxed: Relaxed, tuned: Tuned) -> None:
        """Try the unproven subproblems' worst steps, choose their next splits, and queue them."""
        left = (tuned.bound <= 0).nonzero()[:, 0]
        if not len(left):
            return
        self.ledger.probe(self.goals.sample[nodes.goal[left]], tuned.step[left])
        score, point, unit = self._scores(span, relaxed, tuned)
        top, neuron = score[left].max(-1)
        where = left[:, None], 0, neuron
        blank = torch.zeros_like(top)
        nodes = nodes._replace(bound=tuned.bound, multiplier=tuned.multipliers[:, 0]).pick(left)
        splits = zip(nodes[3:], (neuron, blank, point[where], unit[where], blank), strict=True)
        knobs = tuned.knobs[left, 0].mul_(255).round_().to(torch.uint8)
        nodes = _Nodes(nodes.goal, nodes.bound, knobs, *(torch.cat(pair, 1) for pair in splits))
        divisible = top[:, 0] > 0
        self.queue.append(nodes if divisible.all() else nodes.pick(divisible))
        for at in (~divisible).nonzero():
            self._settle(nodes.pick(at))

    def _settle(self, node: _Nodes) -> None:
        """A subproblem with nothing left to split is linear, and gets an exact answer."""
        sample = self.goals.sample[node.goal]
        if self.ledger.alive[sample] and node.bound.isfinite():
            _, relaxed, splits = self._restricted(node)
            proven, step = settle(relaxed, *self._objective(node.goal), splits)
            if proven:
                self.ledger.closed(sample, node.bound, _LEAF_COST)
                return
            self.ledger.probe(sample, step)
        self.ledger.stuck(sample)

    def _scores(self, span: Span, relaxed: Relaxed, tuned: Tuned) -> tuple[Tensor, Tensor, Tensor]:
        """For each neuron: what splitting it promises, where to cut, and the scale of its multiplier.

        The promise is the bound lost between the neuron's line and its curve, at the worst steps and at
        the cut.
        """
        rows = tuned.rows.split([layer.out_size for layer in self.layers], -1)
        knobs = tuned.knobs.split(relaxed.knob_counts, -1)
        changes = tuned.changes.split(self.sizes, -1)
        found = []
        for at, (layer, part) in enumerate(zip(self.layers, self._by_layer(span), strict=True)):
            relaxation, point = relaxed.relaxations[at], cut(layer.nonlinearity, part)
            choice, output = relaxation.choose(rows[at], knobs[at]), layer.activate(part.centre)
            worst = torch.minimum(torch.maximum(part.centre + changes[at], part.lower), part.upper)
            loss = [
                (layer.activate(z) - output - relaxation.push(z - part.centre, choice)) * rows[at]
                for z in (worst, point)
            ]
            promise, unit = (loss[0] + 2 * loss[1]).clamp_(min=0), rows[at].abs()
            if isinstance(layer.nonlinearity, MaxPool):
                promise, unit = (relaxation.pull_along(each, choice)[0] for each in (promise, unit))
            bent = (bend(layer.nonlinearity, part) - 4 * part.noise).clamp_(min=0)
            unit = unit + unit.mean(-1, keepdim=True) / 4 + 1e-12
            found.append((promise.mul_(bent.sign()).addcmul_(bent, unit, value=1e-3), point, unit))
        score, point, unit = (torch.cat(parts, -1) for parts in zip(*found, strict=True))
        return score.nan_to_num_(0), point, unit
