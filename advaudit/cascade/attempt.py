"""The steps by which a network's bounds are improved, and how they report to the batch."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from advaudit.cascade.attacks import follow
from advaudit.cascade.bench import Batch
from advaudit.certify.ascent import Schedule, Tuned, tune
from advaudit.certify.backward import finite
from advaudit.certify.branch import Brancher, Goals
from advaudit.certify.enclosure import Enclosure, Selector, everything
from advaudit.outcome import Method
from advaudit.region import rounding


@dataclass(eq=False)
class Attempt:
    """Samples that are still open, with their bounds so far. Decided samples drop out."""

    batch: Batch
    samples: Tensor
    enclosure: Enclosure
    margins: Tensor  # lower bounds, (samples, rivals)

    @staticmethod
    def on(batch: Batch, samples: Tensor, dtype: torch.dtype) -> Attempt:
        enclosure = Enclosure.around(batch.bench.graph(dtype), batch.x[samples], batch.region(samples, dtype))
        rivals = len(batch.bench.model.rule.classes) - 1
        return Attempt(
            batch, samples, enclosure, enclosure.region.low.new_full((len(samples), rivals), -torch.inf)
        )

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: Tensor) -> Attempt:
        return Attempt(self.batch, self.samples[index], self.enclosure[index], self.margins[index])

    def remaining(self, method: Method) -> Attempt:
        self.batch.certify(self.samples[(self.margins > 0).all(1)], method)
        left = self.batch.still_open(self.samples)
        return self if left.all() else self[left.nonzero()[:, 0]]

    @property
    def fall(self) -> Tensor:
        """The weakest bound's shortfall, as a share of its distance from the clean margin."""
        rule = self.batch.bench.model.rule
        clean = rule.margins(self.enclosure.centres[-1][:, 0], self.batch.y[self.samples])
        return (self.margins.clamp(max=0) / (self.margins - clean)).nan_to_num_(1).amax(1)

    @property
    def close_calls(self) -> Tensor:
        """Samples whose bound is short by no more than was set aside for rounding the terms summed."""
        scores = self.enclosure.centres[-1][:, 0]
        shortfall = -self.margins.amin(1)
        size = shortfall + 2 * scores.abs().amax(1)
        return self.samples[shortfall < rounding(self.enclosure.graph.steps.width + 100, scores.dtype) * size]

    def within(self, fall: float) -> Attempt:
        return self[(self.fall < fall).nonzero()[:, 0]]

    def goals(self) -> tuple[Goals, Tensor]:
        """The rows that are still unproven, and their numbers."""
        sample, which = (self.margins <= 0).nonzero().T
        rows = self.batch.bench.model.rule.row(self.batch.y[self.samples[sample]], which)
        return Goals(sample, *self.enclosure.objective(rows[:, None], sample)), which

    def bound(self, select: Selector | None) -> Attempt:
        """One pass of CROWN."""
        if not len(self):
            return self
        self.enclosure.propagate(select)
        relaxed, y = self.enclosure.relaxed, self.batch.y[self.samples]
        size = self.enclosure.graph.batch_rows(len(self.enclosure.graph.layers) - 1)
        step = max(1, size // self.margins.shape[1])
        for part in (slice(first, first + step) for first in range(0, len(self), step)):
            for which in torch.arange(self.margins.shape[1], device=y.device).split(size):
                form, offset = self.enclosure.objective(
                    self.batch.bench.model.rule.row(y[part, None], which), part
                )
                bounds = finite(relaxed[part].lowest(form) + offset)
                self.margins[part, which] = torch.maximum(self.margins[part, which], bounds)
        return self.remaining(Method.RELAXATION)

    def tuned(self, goals: Goals, schedule: Schedule) -> Tuned:
        size = self.enclosure.graph.batch_rows(len(self.enclosure.graph.layers) - 1, tuned=True)
        found = []
        for part in (slice(first, first + size) for first in range(0, len(goals.sample), size)):
            relaxed = self.enclosure.relaxed[goals.sample[part]]
            form = {at: rows[part] for at, rows in goals.form.items()}
            found.append(tune(relaxed, form, goals.offset[part], relaxed.knobs, None, schedule))
        return Tuned(*map(torch.cat, zip(*found, strict=True)))

    def tighten(self, steps: int) -> Attempt:
        """Tune the slopes behind the bounds of the neurons."""
        if len(self):
            self.enclosure.propagate(everything, Schedule(steps, rate=0.5, decay=0.7))
        return self

    def optimise(self, steps: int) -> Attempt:
        """Tune the slopes of the unproven rows."""
        if not len(self):
            return self
        goals, which = self.goals()
        bound = self.tuned(goals, Schedule(steps)).bound
        self.margins[goals.sample, which] = torch.maximum(self.margins[goals.sample, which], bound)
        return self.remaining(Method.OPTIMISED_RELAXATION)

    def attack(self, steps: int) -> Attempt:
        """Descend from the corner at which the weakest row's relaxation is lowest."""
        if not len(self):
            return self
        which = self.margins.argmin(1)
        rows = self.batch.bench.model.rule.row(self.batch.y[self.samples], which)[:, None]
        slopes = self.enclosure.relaxed.substitute(self.enclosure.objective(rows)[0])[0]
        corners = self.enclosure.region.minimise(slopes.nan_to_num_(0, 0, 0))[1]
        follow(self.batch, self.samples, corners, which, steps, Method.CORNER_ATTACK)
        return self.remaining(Method.RELAXATION)

    def branch(self, budget: float) -> None:
        if not len(self):
            return
        goals, _ = self.goals()
        root = self.tuned(goals, Schedule(steps=12))
        if (root.bound <= 0).sum() < len(root.bound):
            unproven = torch.zeros_like(self.samples).index_add_(0, goals.sample, (root.bound <= 0).long())
            self.batch.certify(self.samples[unproven == 0], Method.OPTIMISED_RELAXATION)
        with self.batch.search(self.samples, budget, Method.BRANCHING) as ledger:
            Brancher(self.enclosure, goals, ledger).run(root)
