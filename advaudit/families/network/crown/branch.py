"""Branch and bound with β-CROWN on the ranges of neurons, for the margin rows of many samples at once."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from advaudit.core.floats import sum_error
from advaudit.engine.branch_budget import BranchBudget
from advaudit.families.network.crown.backward import LinearForm, RelaxedNetwork, pick_forms
from advaudit.families.network.crown.branching_heuristic import SplitScores, score_splits
from advaudit.families.network.crown.layer_bounds import LayerBounds
from advaudit.families.network.crown.linear_subproblem import solve_linear_subproblem
from advaudit.families.network.crown.optimise import (
    AdamSchedule,
    Optimised,
    SplitConstraints,
    optimise_until_positive,
)
from advaudit.families.network.relaxation import NeuronBounds, relax

_SCHEDULE = AdamSchedule(steps=5, slope_rate=0.35, multiplier_rate=0.5, decay=0.85)
_MEMORY = 2**26  # bytes of waiting subproblems, past which the search goes depth first
_LINEAR_PROGRAM_COST = 50  # in subproblems
_SLOPE_LEVELS = 255  # a waiting subproblem keeps each α in one byte


class Specifications(NamedTuple):
    """Margin rows to prove positive, as offset + form. Each has one row and belongs to one sample."""

    sample: Tensor
    form: LinearForm
    offset: Tensor

    def objective(self, index: Tensor | slice) -> tuple[LinearForm, Tensor]:
        return pick_forms(self.form, index), self.offset[index]


class _SplitHistory(NamedTuple):
    """Each is (subproblems, splits). Unused places come first, and the last split is the one to make next."""

    neuron: Tensor  # numbered through all layers
    side: Tensor  # 1 above the point, −1 below it, and 0 if unused or not yet made
    point: Tensor
    unit: Tensor  # of the multiplier
    multiplier: Tensor  # β


class Subproblems(NamedTuple):
    """What α,β-CROWN calls domains: a specification each, under the splits made so far."""

    specification: Tensor
    bound: Tensor
    start: Tensor  # the parent's parameters, as `Bounded` packs them
    splits: _SplitHistory

    @property
    def size(self) -> int:
        return len(self.specification)

    @property
    def nbytes(self) -> int:
        return self.start.nbytes + 32 * self.splits.side.numel()

    def pick(self, index: Tensor | slice) -> Subproblems:
        splits = _SplitHistory(*(part[index] for part in self.splits))
        return Subproblems(self.specification[index], self.bound[index], self.start[index], splits)

    def children(self) -> Subproblems:
        """Make the next split: all the upper halves, then all the lower ones."""
        children = self.pick(torch.arange(self.size, device=self.bound.device).repeat(2))
        children.splits.side[: self.size, -1] = 1
        children.splits.side[self.size :, -1] = -1
        return children


class Bounded(NamedTuple):
    """What bounding a batch of subproblems found."""

    bound: Tensor
    perturbation: Tensor  # the worst one, by the bound
    multipliers: Tensor  # β, (subproblems, splits)
    start: Tensor  # the other parameters, packed into few bytes, from which the children go on
    scores: Callable[[], SplitScores]


def _concatenate(parts: list[Subproblems]) -> Subproblems:
    """One batch, whose histories are as long as the longest that is in use."""
    specifications, bounds, starts, histories = zip(*parts, strict=True)
    depth = max(history.side.shape[1] for history in histories)

    def aligned(columns: tuple[Tensor, ...]) -> Tensor:
        return torch.cat([functional.pad(part, (depth - part.shape[1], 0)) for part in columns])

    splits = _SplitHistory(*map(aligned, zip(*histories, strict=True)))
    unused_by_all = (splits.side[:, :-1] == 0).all(0)
    leading = int(unused_by_all.cumprod(0).sum())
    splits = _SplitHistory(*(part[:, leading:] for part in splits))
    return Subproblems(torch.cat(specifications), torch.cat(bounds), torch.cat(starts), splits)


class BranchAndBound:
    """Splits a neuron's range in two, bounds both halves, and repeats on those still unproven.

    The intermediate bounds of all other neurons stay those of the root.
    """

    def __init__(self, root: LayerBounds, specifications: Specifications, budget: BranchBudget) -> None:
        self.root, self.specifications, self.budget = root, specifications, budget
        self.layers = root.graph.layers[:-1]
        self.sizes = [len(layer.bias) for layer in self.layers]
        self.starts = torch.tensor([0, *self.sizes], device=specifications.sample.device).cumsum(0)
        # All hidden layers side by side.
        self.neurons = NeuronBounds(*(torch.cat(parts, -1) for parts in zip(*root.neurons[:-1], strict=True)))
        self.queue: deque[Subproblems] = deque()

    @property
    def batch_size(self) -> int:
        """How many subproblems to bound at once."""
        return max(2, self.root.graph.batch_rows(len(self.layers), optimised=True))

    def run(self, unsplit: Optimised) -> None:
        """Work until the budget has no active sample, starting from α-CROWN's result without splits."""

        def bounded(part: Tensor) -> Bounded:
            sample, optimised = self.specifications.sample[part], Optimised(*(each[part] for each in unsplit))
            return self._bounded(optimised, lambda: (self.neurons.pick(sample), self.root.relaxed[sample]))

        self._search(bounded)

    def _search(self, bound_roots: Callable[[Tensor], Bounded]) -> None:
        numbers = torch.arange(len(self.specifications.sample), device=self.starts.device)
        roots = [(part, bound_roots(part)) for part in numbers.split(self.batch_size)]
        # A sample with no open subproblem counts as proven, so all its rows are opened in one step.
        self.budget.opened(self.specifications.sample, torch.cat([bounded.bound for _, bounded in roots]))
        while roots:
            part, bounded = roots.pop(0)
            empty = self.neurons.centre.new_zeros(len(part), 0)
            no_splits = _SplitHistory(empty.long(), empty, empty, empty, empty)
            self._enqueue(Subproblems(part, bounded.bound, empty, no_splits), bounded)

        while (parents := self._dequeue(self.batch_size // 2)) is not None:
            children = parents.children()
            bounded = self._bound(children)
            bounded = bounded._replace(bound=torch.maximum(bounded.bound, children.bound))
            self.budget.split(self._samples(parents), parents.bound, bounded.bound.view(2, -1))
            self._enqueue(children, bounded)

    def _bound(self, subproblems: Subproblems) -> Bounded:
        neurons, constraints = self._restricted(subproblems)
        relaxed = self._relaxed(neurons, self._samples(subproblems))
        form, offset = self.specifications.objective(subproblems.specification)
        start = torch.cat([subproblems.start / _SLOPE_LEVELS, subproblems.splits.multiplier], 1)
        start = start.to(offset.dtype)[:, None]
        optimised = optimise_until_positive(relaxed, form, offset, start, constraints, _SCHEDULE)
        return self._bounded(optimised, lambda: (neurons, relaxed))

    def _bounded(
        self, optimised: Optimised, ranges: Callable[[], tuple[NeuronBounds, RelaxedNetwork]]
    ) -> Bounded:
        def scores() -> SplitScores:
            neurons, relaxed = ranges()
            return score_splits(relaxed, self._by_layer(neurons), optimised)

        return Bounded(
            optimised.bound,
            optimised.perturbation,
            optimised.multipliers[:, 0],
            (optimised.slopes[:, 0] * _SLOPE_LEVELS).round_().to(torch.uint8),
            scores,
        )

    def _samples(self, subproblems: Subproblems) -> Tensor:
        return self.specifications.sample[subproblems.specification]

    def _dequeue(self, size: int) -> Subproblems | None:
        """Up to `size` subproblems of active samples: the oldest, or the newest if memory is short."""
        if sum(part.nbytes for part in self.queue) > _MEMORY:
            take, put_back = self.queue.pop, self.queue.append
        else:
            take, put_back = self.queue.popleft, self.queue.appendleft
        parts: list[Subproblems] = []
        while self.queue and size:
            part = take()
            if not (active := self.budget.active[self._samples(part)]).all():
                part = part.pick(active)
            if part.size > size:
                put_back(part.pick(slice(size, None)))
                part = part.pick(slice(size))
            if part.size:
                parts.append(part)
                size -= part.size
        return _concatenate(parts) if parts else None

    def _by_layer(self, neurons: NeuronBounds) -> list[NeuronBounds]:
        fields = (part.split(self.sizes, -1) for part in neurons)
        return [NeuronBounds(*parts) for parts in zip(*fields, strict=True)]

    def _restricted(self, subproblems: Subproblems) -> tuple[NeuronBounds, SplitConstraints]:
        """The intermediate bounds and constraints that the splits give."""
        sample, splits = self._samples(subproblems), subproblems.splits
        neurons = self.neurons.pick(sample)
        neuron, side, point = splits.neuron[:, None], splits.side[:, None], splits.point[:, None]
        centre, lower, upper, rounding_error = (part.gather(-1, neuron) for part in neurons)
        size = upper - lower + (point - centre).abs()
        slack = rounding_error + 2 * sum_error(side.shape[-1], side.dtype) * size
        level = (side * (point - centre) - slack) * side.abs()
        layer = torch.bucketize(neuron, self.starts, right=True) - 1
        constraints = SplitConstraints(layer, neuron - self.starts[layer], side, level, splits.unit[:, None])

        neurons.lower.scatter_reduce_(-1, neuron, point.masked_fill(side <= 0, -torch.inf), "amax")
        neurons.upper.scatter_reduce_(-1, neuron, point.masked_fill(side >= 0, torch.inf), "amin")
        return neurons, constraints

    def _relaxed(self, neurons: NeuronBounds, sample: Tensor) -> RelaxedNetwork:
        relaxations = {
            index: relax(self.layers[index].nonlinearity, bounds)
            for index, bounds in enumerate(self._by_layer(neurons))
        }
        return replace(self.root.relaxed, relaxations=relaxations, region=self.root.region[sample])

    def _enqueue(self, subproblems: Subproblems, bounded: Bounded) -> None:
        """Try the unproven subproblems' worst perturbations, choose their next splits, and queue them."""
        unproven = (bounded.bound <= 0).nonzero()[:, 0]
        if not len(unproven):
            return
        self.budget.probe(self._samples(subproblems)[unproven], bounded.perturbation[unproven])
        scores = bounded.scores()
        best_score, neuron = scores.score[unproven].max(-1)
        chosen, zero = (unproven[:, None], 0, neuron), torch.zeros_like(best_score)
        following = _SplitHistory(
            neuron, side=zero, point=scores.point[chosen], unit=scores.unit[chosen], multiplier=zero
        )
        made = subproblems.splits._replace(multiplier=bounded.multipliers)
        splits = (torch.cat([old[unproven], new], 1) for old, new in zip(made, following, strict=True))
        waiting = Subproblems(
            subproblems.specification[unproven],
            bounded.bound[unproven],
            bounded.start[unproven],
            _SplitHistory(*splits),
        )
        can_split = best_score[:, 0] > 0
        self.queue.append(waiting if can_split.all() else waiting.pick(can_split))
        for index in (~can_split).nonzero():
            self._solve_leaf(waiting.pick(index))

    def _solve_leaf(self, leaf: Subproblems) -> None:
        """A subproblem with nothing left to split is linear, and gets an exact answer."""
        sample = self._samples(leaf)
        if self.budget.active[sample] and leaf.bound.isfinite():
            neurons, constraints = self._restricted(leaf)
            relaxed = self._relaxed(neurons, sample)
            form, offset = self.specifications.objective(leaf.specification)
            proven, perturbation = solve_linear_subproblem(relaxed, form, offset, constraints)
            if proven:
                self.budget.closed(sample, leaf.bound, _LINEAR_PROGRAM_COST)
                return
            self.budget.probe(sample, perturbation)
        self.budget.stuck(sample)
