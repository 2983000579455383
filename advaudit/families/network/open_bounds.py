"""The steps by which a network's bounds are improved, and how they report to the batch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from advaudit.core.verdicts import Method, Obstacle
from advaudit.engine.attack_stages import follow
from advaudit.engine.batch import Batch
from advaudit.families.network.crown.ascent import Schedule, Tuned, raised, tune
from advaudit.families.network.crown.backward import finite
from advaudit.families.network.crown.branch import Brancher, Goals
from advaudit.families.network.crown.graph import BoundGraph
from advaudit.families.network.crown.layer_bounds import LayerBounds, Selector, all_unstable
from advaudit.families.network.tools import bound_graph
from advaudit.threats.region import rounding

_AMPLIFICATION = 16  # how much more than its share of the neurons' ranges rounding may cost a bound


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

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: Tensor) -> OpenBounds:
        return OpenBounds(
            self.batch, self.samples[index], self.layer_bounds[index], self.bounds[index], self.gaps[index]
        )

    @property
    def margins(self) -> Tensor:
        """Lower bounds on what the margins have to spare. All are positive for a certified sample."""
        return (self.bounds - self.gaps).masked_fill_(self.gaps == -torch.inf, torch.inf)

    def remaining(self, method: Method) -> OpenBounds:
        self.batch.certify(self.samples[(self.margins > 0).all(1)], method)
        left = self.batch.still_open(self.samples)
        self.batch.obstruct(self.samples[left & (self.bounds > 0).all(1)], Obstacle.SATURATION)
        return self if left.all() else self[left.nonzero()[:, 0]]

    @property
    def relative_gap(self) -> Tensor:
        """The weakest bound's shortfall, as a share of its distance from the clean margin."""
        rule = self.batch.context.model.rule
        clean = rule.margins(self.layer_bounds.centres[-1][:, 0], self.batch.y[self.samples])
        return (self.margins.clamp(max=0) / (self.margins - clean)).nan_to_num_(1).amax(1)

    @property
    def close_calls(self) -> Tensor:
        """Samples whose bound is short by no more than was set aside for rounding the terms summed."""
        scores = self.layer_bounds.centres[-1][:, 0]
        shortfall = -self.margins.amin(1)
        size = shortfall + 2 * scores.abs().amax(1)
        return self.samples[
            shortfall < rounding(self.layer_bounds.graph.working.width + 100, scores.dtype) * size
        ]

    def within(self, fall: float) -> OpenBounds:
        return self[(self.relative_gap < fall).nonzero()[:, 0]]

    def goals(self) -> tuple[Goals, Tensor]:
        """The rows that are still unproven, less their gaps where those are finite, and their numbers."""
        sample, which = (self.margins <= 0).nonzero().T
        rows = self.batch.context.model.rule.row(self.batch.y[self.samples[sample]], which)
        form, offset = self.layer_bounds.objective(rows[:, None], sample)
        gaps = self.gaps[sample, which, None].nan_to_num(posinf=0) * (1 + rounding(0, offset.dtype))
        return Goals(sample, form, (offset - gaps).to(offset.dtype)), which

    def crown(self, select: Selector | None) -> OpenBounds:
        """One pass of CROWN."""
        if not len(self):
            return self
        self._relax(select)
        self._narrow_gaps(None)
        return self.remaining(Method.RELAXATION)

    def note_rounding_obstacles(self) -> None:
        """Note the samples that CROWN would prove for the real-valued function. Only near misses can be."""
        if not len(self):
            return
        shares = (span.noise.sum(-1) / (span.upper - span.lower).sum(-1) for span in self.layer_bounds.spans)
        share = torch.cat([*shares], 1).sum(1).nan_to_num(torch.inf)
        samples = self.samples[self.relative_gap < _AMPLIFICATION * share]
        if len(samples):
            # Our own rounding has to be well below the runtime's.
            context = self.batch.context
            graph = (
                self.layer_bounds.graph
                if context.model.dtype.itemsize < 4
                else bound_graph(context, torch.float64)
            )
            real = OpenBounds._through(graph.real_valued, self.batch, samples)
            real._relax(all_unstable)
            self.batch.obstruct(samples[(real.bounds > 0).all(1)], Obstacle.ROUNDING)

    def _relax(self, select: Selector | None) -> None:
        self.layer_bounds.propagate(select)
        rule, y = self.batch.context.model.rule, self.batch.y[self.samples]
        found = self._lowest(lambda part, which: rule.row(y[part, None], which), self.bounds.shape[1], None)
        self.bounds = torch.maximum(self.bounds, found)

    def _narrow_gaps(self, schedule: Schedule | None) -> None:
        """Tighter bounds on the scores keep them further from where the head saturates."""

        def lowest(rows: Tensor) -> Tensor:
            return self._lowest(lambda part, which: rows[part, which], rows.shape[1], schedule)

        self.gaps = torch.minimum(
            self.gaps, self.batch.context.model.rule.gaps(lowest, self.batch.y[self.samples])
        )

    def _lowest(
        self, rows: Callable[[slice, Tensor], Tensor], count: int, schedule: Schedule | None
    ) -> Tensor:
        """Lower bounds on `count` rows a sample, which `rows(samples, numbers)` gives a batch at a time."""
        graph, relaxed = self.layer_bounds.graph, self.layer_bounds.relaxed
        found = self.bounds.new_empty(len(self), count)
        size = graph.batch_rows(len(graph.layers) - 1, tuned=schedule is not None)
        step = max(1, size // count)
        for part in (slice(first, first + step) for first in range(0, len(self), step)):
            for which in torch.arange(count, device=found.device).split(size):
                form, offset = self.layer_bounds.objective(rows(part, which), part)
                change = (
                    relaxed[part].lowest(form) if schedule is None else raised(relaxed[part], form, schedule)
                )
                found[part, which] = finite(change + offset).double()
        return found

    def tuned(self, goals: Goals, schedule: Schedule) -> Tuned:
        size = self.layer_bounds.graph.batch_rows(len(self.layer_bounds.graph.layers) - 1, tuned=True)
        found = []
        for part in (slice(first, first + size) for first in range(0, len(goals.sample), size)):
            relaxed = self.layer_bounds.relaxed[goals.sample[part]]
            form = {at: rows[part] for at, rows in goals.form.items()}
            found.append(tune(relaxed, form, goals.offset[part], relaxed.knobs, None, schedule))
        return Tuned(*map(torch.cat, zip(*found, strict=True)))

    def tighten_layers(self, steps: int) -> OpenBounds:
        """Tune the slopes behind the bounds of the neurons."""
        if len(self):
            self.layer_bounds.propagate(all_unstable, Schedule(steps, rate=0.5, decay=0.7))
        return self

    def alpha_crown(self, steps: int) -> OpenBounds:
        """Tune the slopes of the unproven rows."""
        if not len(self):
            return self
        self._narrow_gaps(Schedule(steps))
        goals, which = self.goals()
        if len(which):
            at = goals.sample, which
            bound = self.tuned(goals, Schedule(steps)).bound + self.gaps[at].nan_to_num(posinf=0)
            self.bounds[at] = torch.maximum(self.bounds[at], bound)
        return self.remaining(Method.OPTIMISED_RELAXATION)

    def attack(self, steps: int) -> OpenBounds:
        """Descend from the corner at which the weakest row's relaxation is lowest."""
        if not len(self):
            return self
        which = self.margins.argmin(1)
        rows = self.batch.context.model.rule.row(self.batch.y[self.samples], which)[:, None]
        slopes = self.layer_bounds.relaxed.substitute(self.layer_bounds.objective(rows)[0])[0]
        corners = self.layer_bounds.region.minimise(slopes.nan_to_num_(0, 0, 0))[1]
        follow(self.batch, self.samples, corners, which, steps, Method.CORNER_ATTACK)
        return self.remaining(Method.RELAXATION)

    def beta_crown(self, budget: float) -> None:
        """Branching raises the margins, which is no use to a sample whose head may saturate."""
        if not len(self):
            return
        self._narrow_gaps(Schedule(steps=12))
        left = self.remaining(Method.OPTIMISED_RELAXATION)
        if (saturated := (left.gaps == torch.inf).any(1)).any():
            self.batch.stuck[left.samples[saturated]] = True
            left = left[(~saturated).nonzero()[:, 0]]
        if len(left):
            left._branch(budget)

    def _branch(self, budget: float) -> None:
        goals, _ = self.goals()
        root = self.tuned(goals, Schedule(steps=12))
        if (root.bound <= 0).sum() < len(root.bound):
            unproven = torch.zeros_like(self.samples).index_add_(0, goals.sample, (root.bound <= 0).long())
            self.batch.certify(self.samples[unproven == 0], Method.OPTIMISED_RELAXATION)
        with self.batch.search(self.samples, budget, Method.BRANCHING) as ledger:
            Brancher(self.layer_bounds, goals, ledger).run(root)


O = OpenBounds  # TEMP
O.enclosure, O.fall = property(lambda s: s.layer_bounds), O.relative_gap  # TEMP
O.bound, O.optimise, O.tighten, O.branch = O.crown, O.alpha_crown, O.tighten_layers, O.beta_crown  # TEMP
O.blame_rounding = O.note_rounding_obstacles  # TEMP
