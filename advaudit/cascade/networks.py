"""The stages that prove a network robust."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from advaudit.cascade.attacks import follow
from advaudit.cascade.bench import Batch
from advaudit.cascade.outcome import Method
from advaudit.certify.ascent import Schedule, Tuned, tune
from advaudit.certify.backward import finite
from advaudit.certify.branch import Brancher, Goals
from advaudit.certify.enclosure import Enclosure, Selector, everything
from advaudit.certify.graph import Graph
from advaudit.certify.ledger import Ledger
from advaudit.region import rounding
from advaudit.work import batch_size

_SATURATED = 0.2  # a smooth neuron that bends less than this share of the layer's mean keeps its interval
_NEAR, _NEAR_FOR_SMOOTH = 0.2, 0.4  # values of `_Attempt.fall` that are worth a second look
_HOPELESS, _HOPELESS_FOR_SMOOTH = 0.996, 0.75  # and those that are not worth branching


@dataclass(eq=False)
class _Attempt:
    """Samples that are still open, with their bounds so far. Decided samples drop out."""

    batch: Batch
    samples: Tensor
    enclosure: Enclosure
    margins: Tensor  # lower bounds, (samples, rivals)

    @staticmethod
    def on(batch: Batch, samples: Tensor, dtype: torch.dtype) -> _Attempt:
        enclosure = Enclosure.around(batch.bench.graph(dtype), batch.x[samples], batch.region(samples, dtype))
        rivals = len(batch.bench.model.rule.classes) - 1
        return _Attempt(
            batch, samples, enclosure, enclosure.region.low.new_full((len(samples), rivals), -torch.inf)
        )

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: Tensor) -> _Attempt:
        return _Attempt(self.batch, self.samples[index], self.enclosure[index], self.margins[index])

    def remaining(self, method: Method) -> _Attempt:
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

    def within(self, fall: float) -> _Attempt:
        return self[(self.fall < fall).nonzero()[:, 0]]

    def goals(self) -> tuple[Goals, Tensor]:
        """The rows that are still unproven, and their numbers."""
        sample, which = (self.margins <= 0).nonzero().T
        rows = self.batch.bench.model.rule.row(self.batch.y[self.samples[sample]], which)
        return Goals(sample, *self.enclosure.objective(rows[:, None], sample)), which

    def bound(self, select: Selector | None) -> _Attempt:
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

    def tighten(self, steps: int) -> _Attempt:
        """Tune the slopes behind the bounds of the neurons."""
        if len(self):
            self.enclosure.propagate(everything, Schedule(steps, rate=0.5, decay=0.7))
        return self

    def optimise(self, steps: int) -> _Attempt:
        """Tune the slopes of the unproven rows."""
        if not len(self):
            return self
        goals, which = self.goals()
        bound = self.tuned(goals, Schedule(steps)).bound
        self.margins[goals.sample, which] = torch.maximum(self.margins[goals.sample, which], bound)
        return self.remaining(Method.OPTIMISED_RELAXATION)

    def attack(self, steps: int) -> _Attempt:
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

        def probe(at: Tensor, steps: Tensor) -> Tensor:
            return at[self.batch.probe(self.samples[at], steps, Method.BRANCHING_ATTACK)]

        goals, _ = self.goals()
        ledger = Ledger(len(self), budget, probe, self.samples.device)
        root = self.tuned(goals, Schedule(steps=12))
        if (root.bound <= 0).sum() < len(root.bound):
            unproven = torch.zeros_like(self.samples).index_add_(0, goals.sample, (root.bound <= 0).long())
            self.batch.certify(self.samples[unproven == 0], Method.OPTIMISED_RELAXATION)
        try:
            Brancher(self.enclosure, goals, ledger).run(root)
        finally:
            self.batch.settle(self.samples, ledger, Method.BRANCHING)


def _chunks(batch: Batch, samples: Tensor, copies: int = 1) -> tuple[Tensor, ...]:
    """Parts for which `copies` of the network's values, or one for every eight rivals, make one batch."""
    model = batch.bench.model
    width = model.function.width * max(copies, len(model.rule.classes) // 8)
    return samples.split(batch_size(width, samples.device)) if len(samples) else ()


def _unsaturated(graph: Graph) -> Selector:
    return lambda index, bends: bends > graph.smooth[index] * _SATURATED * bends.mean(-1, keepdim=True)


def relax_once(batch: Batch, attack_steps: int) -> None:
    """CROWN, with a second look at the near misses and an attack on the rest."""
    graph = batch.bench.graph(batch.dtype)
    share = 100 * batch.bench.work / max(1, graph.relaxation_work)
    _while_it_pays(batch, lambda samples: _Attempt.on(batch, samples, batch.dtype).bound(None), share)
    for samples in _chunks(batch, batch.open):
        attempt = _Attempt.on(batch, samples, batch.dtype).bound(_unsaturated(graph))
        batch.forecast[attempt.samples] = attempt.fall.double()
        near = attempt.within(_NEAR_FOR_SMOOTH).bound(everything) if any(graph.smooth) else attempt
        near.within(_NEAR).optimise(steps=3).within(_NEAR / 4).tighten(steps=1).optimise(steps=3)
        attempt = attempt.remaining(Method.RELAXATION).attack(attack_steps)
        if batch.dtype != torch.float64:
            for again in _chunks(batch, attempt.close_calls):
                _Attempt.on(batch, again, torch.float64).bound(everything)


def intervals(batch: Batch) -> None:
    """Interval arithmetic alone. It suits shallow networks, and those trained for it."""

    def attempt(samples: Tensor) -> None:
        batch.bench.check()
        # With no large products to feed, batches that fit the nearest cache are faster.
        for part in _chunks(batch, samples, copies=6):
            rows = batch.bench.model.rule.rows(batch.y[part])
            margins = _Attempt.on(batch, part, batch.dtype).enclosure.by_intervals(rows)
            batch.certify(part[(margins > 0).all(1)], Method.INTERVALS)

    work = batch.bench.work
    _while_it_pays(
        batch, attempt, 15 * work / (batch.bench.graph(batch.dtype).relaxation_work / 4 + 45 * work)
    )


def _while_it_pays(batch: Batch, attempt: Callable[[Tensor], object], share: float) -> None:
    """Try a shortcut on ever more samples, for as long as it decides this share of them."""
    samples, tried = batch.open, 0
    while share < 1 and tried < len(samples) and len(samples) - len(batch.open) >= share * tried:
        part = _chunks(batch, samples[tried : 3 * tried + 4])[0]
        attempt(part)
        tried += len(part)


def refine(batch: Batch, budget: float, level: int) -> None:
    """Optimised slopes, then optimised bounds on the neurons, then `budget` subproblems a sample.

    Level 0 passes over the hopeless. Later levels tighten for longer.
    """
    graph = batch.bench.graph(batch.dtype)
    for samples in _chunks(batch, batch.open):
        attempt = _Attempt.on(batch, samples, batch.dtype).bound(everything if level else _unsaturated(graph))
        attempt = attempt.optimise(steps=6)
        if not level:
            batch.forecast[attempt.samples] = torch.inf
            attempt = attempt.within(_HOPELESS_FOR_SMOOTH if any(graph.smooth) else _HOPELESS)
        attempt.tighten(steps=4 + min(level, 4)).branch(budget)
