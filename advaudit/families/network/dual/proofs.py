"""The separable dual on the open samples of a batch, recording the verdicts that it finds."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from advaudit.core.floats import length, lowest_in_box, sum_error
from advaudit.core.verdicts import Method
from advaudit.families.network.crown.backward import LinearForm
from advaudit.families.network.crown.branch import Specifications
from advaudit.families.network.crown.optimise import AdamSchedule
from advaudit.families.network.dual.ascent import Schedule, ascended_bounds
from advaudit.families.network.dual.balls import Ball, map_norms, propagate_balls
from advaudit.families.network.dual.branch import DualBranching
from advaudit.families.network.dual.tighten import tighten_last_layer
from advaudit.families.network.open_bounds import OpenBounds
from advaudit.families.network.relaxation import output_range

DUAL = "separable dual"
_NEAR = 0.2  # a relative gap at which the rule's further rows are worth the dual too


@dataclass(eq=False)
class OpenDuals(OpenBounds):
    """Open samples with a ball around each layer's change. They need no linear relaxation."""

    balls: list[Ball]

    @staticmethod
    def of(bounds: OpenBounds, blocks: bool) -> OpenDuals:
        """Start from the balls alone, which is a Lipschitz bound. It shares the boxes of `bounds`."""
        sizes = bounds.batch.context.tool(map_norms)
        balls = propagate_balls(bounds.layer_bounds, sizes, blocks)
        duals = OpenDuals(
            bounds.batch, bounds.samples, bounds.layer_bounds, bounds.bounds, bounds.gaps, balls
        )
        duals._bound_margins()
        duals._lower_required_gaps(None)
        return duals

    def __getitem__(self, index: Tensor) -> Self:
        return replace(super().__getitem__(index), balls=[ball.pick(index) for ball in self.balls])

    def _lowest_change(self, part: slice, form: LinearForm, schedule: AdamSchedule | None) -> Tensor:
        """By the balls or the boxes of the last layer's sources or, given a schedule, by the dual."""
        bounds, dtype = self.layer_bounds, self.layer_bounds.graph.dtype
        lowest = []
        for source, rows in form.items():
            if not source:
                lowest.append(bounds.region[part].lowest(rows).double())
                continue
            layer, ball = bounds.graph.layers[source - 1], self.balls[source - 1].pick(part)
            in_box = lowest_in_box(
                rows, *output_range(layer.nonlinearity, bounds.neurons[source - 1].pick(part))
            )
            size = length((rows * layer.spread(ball.live).sign()).double()) + 1e-150
            in_ball = (size * ball.output_radius)[..., 0] * (-1 - sum_error(rows.shape[-1], torch.float64))
            lowest.append(torch.fmax(in_box, in_ball))
        found = torch.stack(lowest).sum(0)
        if schedule is None:
            return found
        sample = torch.arange(len(self), device=found.device)[part].repeat_interleave(found.shape[1])
        single = {source: rows.flatten(0, 1)[:, None] for source, rows in form.items()}
        each = Specifications(sample, single, found.new_zeros(len(sample), 1, dtype=dtype))
        return torch.maximum(
            found, self._ascend(each, Schedule(schedule.steps, gives_up=False, goal=torch.inf)).view_as(found)
        )

    def _ascend(self, specifications: Specifications, schedule: Schedule) -> Tensor:
        return ascended_bounds(self.layer_bounds, self.balls, specifications, schedule)

    def _raise(self, wanted: Tensor, schedule: Schedule) -> None:
        """Raise the bounds of the unproven rows in a mask (samples, rivals)."""
        specifications, which = self.specifications(wanted)
        if len(which):
            at = specifications.sample, which
            bound = self._ascend(specifications, schedule) + self.gaps[at].nan_to_num(posinf=0)
            self.bounds[at] = torch.maximum(self.bounds[at], bound)

    def ascend(self, schedule: Schedule, within: float = 0.0) -> Self:
        """The weakest row of each sample, then the others if it falls short by at most this relative gap."""
        left = self.remaining(DUAL)
        if not len(left):
            return left
        gaps = left.relative_gaps
        weakest = torch.zeros_like(gaps, dtype=torch.bool).scatter_(1, gaps.argmax(1, keepdim=True), True)
        left._raise(weakest, schedule)
        near = (left.relative_gaps[weakest] <= within) | (left.gaps == torch.inf)[weakest] & (
            left.bounds > 0
        )[weakest]
        left._raise(near[:, None] & ~weakest, schedule)
        left = left.remaining(DUAL)
        # Only a head that saturates, or a target, makes the gaps depend on further rows.
        close = ((left.bounds > 0).all(1) | (left.relative_gap < _NEAR)).nonzero()[:, 0]
        if len(close):
            some = left[close]
            some._lower_required_gaps(AdamSchedule(schedule.steps))
            left.gaps[close] = some.gaps
        return left.remaining(DUAL)

    def tightened(self) -> OpenDuals:
        """With the dual's own boxes on the last hidden layer, and the smaller balls that follow."""
        tighten_last_layer(self.layer_bounds, self.balls)
        return OpenDuals.of(self, blocks=True)

    def branch(self, budget: float) -> None:
        """Branch and bound, with up to `budget` subproblems a sample."""
        left = self.remaining(DUAL)
        left = left[(left.gaps < torch.inf).all(1).nonzero()[:, 0]]  # no margin is enough for the others
        if len(left):
            with self.batch.search(left.samples, budget, Method.BRANCHING) as account:
                DualBranching(left.layer_bounds, left.balls, left.specifications()[0], account).search()
