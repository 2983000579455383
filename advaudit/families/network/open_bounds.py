"""CROWN, α-CROWN and β-CROWN on the open samples of a batch, each recording the verdicts that it finds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from advaudit.core.floats import sum_error
from advaudit.core.verdicts import Method, Obstacle
from advaudit.engine.attack_stages import follow
from advaudit.engine.batch import Batch
from advaudit.families.network.crown.backward import LinearForm, finite
from advaudit.families.network.crown.branch import BranchAndBound, Specifications
from advaudit.families.network.crown.graph import BoundGraph
from advaudit.families.network.crown.intervals import Ranges
from advaudit.families.network.crown.layer_bounds import LayerBounds, Selector, all_unstable, row_batches
from advaudit.families.network.crown.optimise import (
    AdamSchedule,
    Optimised,
    crown_bound,
    optimise_until_positive,
)
from advaudit.families.network.tools import bound_graph

_AMPLIFICATION = 16  # how much more than its share of the neurons' ranges rounding may cost a bound
_FEW_RIVALS = 16  # up to so many, all margin rows of a batch fit in memory at once
_MOST_ROWS = 0.7


def _layer_schedule(steps: int) -> AdamSchedule:
    return AdamSchedule(steps, slope_rate=0.5, decay=0.7)


def _slices(count: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, count, size)]


@dataclass(eq=False)
class OpenBounds:
    """Samples that are still open, with their bounds so far. Decided samples drop out."""

    batch: Batch
    samples: Tensor
    layer_bounds: LayerBounds
    bounds: Tensor  # (samples, rivals), float64: lower bounds on the margins
    gaps: Tensor  # what each margin has to exceed to survive the head

    @staticmethod
    def on(batch: Batch, samples: Tensor, dtype: torch.dtype) -> OpenBounds:
        return OpenBounds._through(bound_graph(batch.context, dtype), batch, samples)

    @staticmethod
    def _through(graph: BoundGraph, batch: Batch, samples: Tensor) -> OpenBounds:
        layer_bounds = LayerBounds.around(graph, batch.x[samples], batch.region(samples, graph.dtype))
        gaps = batch.x.new_full((len(samples), len(batch.context.model.rule.classes) - 1), torch.inf)
        return OpenBounds(batch, samples, layer_bounds, -gaps, gaps)

    def in_float64(self) -> OpenBounds:
        """The same samples afresh. The intermediate bounds so far spare stable neurons their passes."""
        precise = OpenBounds.on(self.batch, self.samples, torch.float64)
        precise.layer_bounds.neurons = self.layer_bounds.neurons
        return precise

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: Tensor) -> Self:
        samples, bounds, gaps = self.samples[index], self.bounds[index], self.gaps[index]
        return replace(self, samples=samples, layer_bounds=self.layer_bounds[index], bounds=bounds, gaps=gaps)

    @property
    def margins(self) -> Tensor:
        """Lower bounds on what the margins have to spare. All are positive for a certified sample."""
        return (self.bounds - self.gaps).masked_fill_(self.gaps == -torch.inf, torch.inf)

    def remaining(self, method: str) -> Self:
        """Certify the samples that the bounds prove, and go on with those still open."""
        self.batch.certify(self.samples[(self.margins > 0).all(1)], method)
        left = self.batch.still_open(self.samples)
        self.batch.obstruct(self.samples[left & (self.bounds > 0).all(1)], Obstacle.SATURATION)
        return self if left.all() else self[left.nonzero()[:, 0]]

    @property
    def relative_gap(self) -> Tensor:
        """The largest of each sample's `relative_gaps`."""
        return self.relative_gaps.amax(1)

    @property
    def relative_gaps(self) -> Tensor:
        """Each bound's shortfall, as a share of its distance from the clean margin."""
        rule = self.batch.context.model.rule
        clean = rule.margins(self.layer_bounds.centres[-1][:, 0], self.batch.y[self.samples])
        return (self.margins.clamp(max=0) / (self.margins - clean)).nan_to_num_(1)

    @property
    def close_calls(self) -> Tensor:
        """A mask of the samples whose bound is short by no more than the rounding of its last sum."""
        scores = self.layer_bounds.centres[-1][:, 0]
        shortfall = -self.margins.amin(1)
        size = shortfall + 2 * scores.abs().amax(1)
        error = sum_error(self.layer_bounds.graph.working.width + 100, scores.dtype)
        return shortfall < error * size

    def within(self, relative_gap: float) -> Self:
        """The samples whose relative gap is below this."""
        return self[(self.relative_gap < relative_gap).nonzero()[:, 0]]

    def specifications(self, wanted: Tensor | bool = True) -> tuple[Specifications, Tensor]:
        """The rows that are still unproven, less their gaps where those are finite, and their numbers."""
        sample, which = ((self.margins <= 0) & wanted).nonzero().T
        rows = self.batch.context.model.rule.row(self.batch.y[self.samples[sample]], which)
        form, offset = self.layer_bounds.objective(rows[:, None], sample)
        gaps = self.gaps[sample, which, None].nan_to_num(posinf=0) * (1 + sum_error(0, offset.dtype))
        return Specifications(sample, form, (offset - gaps).to(offset.dtype)), which

    def crown(self, select: Selector | None) -> OpenBounds:
        """One pass of CROWN. Neurons that `select` leaves out keep their IBP bounds; None is CROWN-IBP."""
        if not len(self):
            return self
        ranges = self.layer_bounds.propagate(select)
        self._lower_required_gaps(None)
        self._bound_unproven_margins(ranges)
        return self.remaining(Method.RELAXATION)

    def guessed(self, steps: int = 0) -> OpenBounds:
        """About what CROWN would leave or, with `steps`, α-CROWN on the neurons and the margins.

        Its margins are never above 0, so it can certify nothing.
        """
        schedule = _layer_schedule(steps) if steps else None
        zero = torch.zeros_like(self.gaps)
        guess = replace(self, layer_bounds=self.layer_bounds.guessed(schedule), gaps=zero)
        guess._bound_margins(schedule)
        return replace(guess, bounds=torch.minimum(guess.bounds, zero))

    def within_rounding(self, amplification: float = _AMPLIFICATION) -> Tensor:
        """A mask of the samples whose shortfall the layers' allowances for rounding could account for."""
        shares = (
            bounds.rounding_error.sum(-1) / (bounds.upper - bounds.lower).sum(-1)
            for bounds in self.layer_bounds.neurons
        )
        share = torch.cat([*shares], 1).sum(1).nan_to_num(torch.inf)
        return self.relative_gap < amplification * share

    def note_rounding_obstacles(self) -> None:
        """Note the samples that CROWN would prove for the real-valued function. Only near misses can be."""
        if len(self) and len(samples := self.samples[self.within_rounding()]):
            # Our own rounding has to be well below the runtime's.
            graph = self.layer_bounds.graph
            if self.batch.context.model.dtype.itemsize >= 4:
                graph = bound_graph(self.batch.context, torch.float64)
            real = OpenBounds._through(graph.real_valued, self.batch, samples)
            real._bound_unproven_margins(real.layer_bounds.propagate())
            self.batch.obstruct(samples[(real.bounds > 0).all(1)], Obstacle.ROUNDING)

    def _bound_margins(self, schedule: AdamSchedule | None = None) -> None:
        rule, y = self.batch.context.model.rule, self.batch.y[self.samples]
        found = self._lowest(
            lambda part, which: rule.row(y[part, None], which), self.bounds.shape[1], schedule
        )
        self.bounds = torch.maximum(self.bounds, found)

    def _bound_unproven_margins(self, ranges: Ranges) -> None:
        """CROWN on the margin rows, but for those that the ranges of the last layer's sources prove."""
        rule, y, layer_bounds = self.batch.context.model.rule, self.batch.y[self.samples], self.layer_bounds
        count, size = self.bounds.shape[1], layer_bounds.graph.batch_rows(len(layer_bounds.graph.layers) - 1)
        if count <= _FEW_RIVALS:
            found = layer_bounds.lowest_in_ranges(ranges, rule.rows(y), enough=self.gaps)
            self.bounds = torch.maximum(self.bounds, found)
        wanted = self.margins <= 0
        if wanted.sum() > _MOST_ROWS * wanted.numel():  # picking the rows would cost more than it saves
            self._bound_margins()
            return
        for at, which in row_batches(wanted, size):
            form, offset = layer_bounds.objective(rule.row(y[at, None], which), at)
            found = finite(layer_bounds.relaxed.picked(at, optimisable=False).lowest(form) + offset)
            self.bounds[at[:, None], which] = torch.maximum(self.bounds[at[:, None], which], found)

    def _lower_required_gaps(self, schedule: AdamSchedule | None) -> None:
        """Tighter bounds on the scores keep them further from where the head saturates."""

        def lowest(rows: Tensor) -> Tensor:
            return self._lowest(lambda part, which: rows[part, which], rows.shape[1], schedule)

        self.gaps = torch.minimum(
            self.gaps, self.batch.context.model.rule.gaps(lowest, self.batch.y[self.samples])
        )

    def _lowest(
        self, rows: Callable[[slice, Tensor], Tensor], count: int, schedule: AdamSchedule | None
    ) -> Tensor:
        """Lower bounds on `count` rows a sample, which `rows(samples, numbers)` gives a batch at a time."""
        graph = self.layer_bounds.graph
        found = self.bounds.new_empty(len(self), count)
        size = graph.batch_rows(len(graph.layers) - 1, optimised=schedule is not None)
        for part in _slices(len(self), max(1, size // count)):
            for which in torch.arange(count, device=found.device).split(size):
                form, offset = self.layer_bounds.objective(rows(part, which), part)
                found[part, which] = finite(self._lowest_change(part, form, schedule) + offset).double()
        return found

    def _lowest_change(self, part: slice, form: LinearForm, schedule: AdamSchedule | None) -> Tensor:
        """Lower bounds on a form for some of the samples, by CROWN or, given a schedule, α-CROWN."""
        return crown_bound(self.layer_bounds.relaxed[part], form, schedule)

    def _optimised(self, specifications: Specifications, schedule: AdamSchedule) -> Optimised:
        size = self.layer_bounds.graph.batch_rows(len(self.layer_bounds.graph.layers) - 1, optimised=True)
        found = []
        for part in _slices(len(specifications.sample), size):
            relaxed = self.layer_bounds.relaxed[specifications.sample[part]]
            form, offset = specifications.objective(part)
            start = relaxed.initial_slopes
            found.append(optimise_until_positive(relaxed, form, offset, start, None, schedule))
        return Optimised(*map(torch.cat, zip(*found, strict=True)))

    def tighten_layers(self, steps: int) -> OpenBounds:
        """Tighten the intermediate bounds by α-CROWN."""
        if len(self):
            self.layer_bounds.propagate(all_unstable, _layer_schedule(steps))
        return self

    def alpha_crown(self, steps: int) -> OpenBounds:
        """α-CROWN on the unproven margin rows, with the intermediate bounds fixed."""
        if not len(self):
            return self
        self._lower_required_gaps(AdamSchedule(steps))
        specifications, which = self.specifications()
        if len(which):
            at = specifications.sample, which
            excess = self._optimised(specifications, AdamSchedule(steps)).bound
            bound = excess + self.gaps[at].nan_to_num(posinf=0)
            self.bounds[at] = torch.maximum(self.bounds[at], bound)
        return self.remaining(Method.OPTIMISED_RELAXATION)

    def attack(self, steps: int) -> OpenBounds:
        """Descend from the corner at which the weakest row's relaxation is lowest."""
        if not len(self):
            return self
        which = self.margins.argmin(1)
        rows = self.batch.context.model.rule.row(self.batch.y[self.samples], which)[:, None]
        form, _ = self.layer_bounds.objective(rows)
        coefficients, _ = self.layer_bounds.relaxed.substitute(form)
        _, corners = self.layer_bounds.region.minimise(coefficients.nan_to_num_(0, 0, 0))
        follow(self.batch, self.samples, corners, which, steps, Method.CORNER_ATTACK)
        return self.remaining(Method.RELAXATION)

    def beta_crown(self, budget: float) -> None:
        """Branch and bound, with up to `budget` subproblems a sample.

        It raises the margins, which is no use to a sample whose head may saturate.
        """
        if not len(self):
            return
        self._lower_required_gaps(AdamSchedule(steps=12))
        left = self.remaining(Method.OPTIMISED_RELAXATION)
        if (saturated := (left.gaps == torch.inf).any(1)).any():
            self.batch.stuck[left.samples[saturated]] = True
            left = left[(~saturated).nonzero()[:, 0]]
        if len(left):
            left._branch(budget)

    def _branch(self, budget: float) -> None:
        specifications, _ = self.specifications()
        root = self._optimised(specifications, AdamSchedule(steps=12))
        if not (unproven := root.bound <= 0).all():
            rows_left = specifications.sample[unproven].bincount(minlength=len(self))
            self.batch.certify(self.samples[rows_left == 0], Method.OPTIMISED_RELAXATION)
        with self.batch.search(self.samples, budget, Method.BRANCHING) as branch_budget:
            BranchAndBound(self.layer_bounds, specifications, branch_budget).run(root)
