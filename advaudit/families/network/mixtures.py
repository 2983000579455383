"""Proofs that a target class is kept from winning by several classes together.

If a convex combination of the other classes' scores leads the target everywhere, then at each point one of
them does. The weights come from an attack, and only steer: branch and bound proves the combined row.
"""

from __future__ import annotations

import torch
from torch import Tensor

from advaudit.attacks.model import AttackModel
from advaudit.core.floats import sum_error
from advaudit.core.work import batch_size
from advaudit.engine.batch import Batch
from advaudit.families.network.crown.branch import Specifications
from advaudit.families.network.crown.layer_bounds import all_unstable
from advaudit.families.network.open_bounds import OpenBounds
from advaudit.threats.region import Region

_APPROACH_STEPS = 32
_COUNTED_STEPS = 64  # a power of two, so that the weights sum to exactly 1
_STEP_SIZE = 0.04  # in units of ε, once the descent has arrived


def branch_on_mixtures(batch: Batch, budget: float) -> None:
    """β-CROWN with `budget` subproblems a sample, for an arg-max whose head does not saturate."""
    model, samples = batch.context.model, batch.open
    size = batch_size(model.function.width * max(1, len(model.rule.classes) // 8), samples.device)
    for part in samples.split(size) if len(samples) else ():
        bounds = OpenBounds.on(batch, part, batch.dtype).crown(all_unstable).alpha_crown(steps=6)
        if len(bounds.tighten_layers(steps=4)):
            _Mixed(batch, bounds.samples, bounds.layer_bounds, bounds.bounds, bounds.gaps).prove(budget)


class _Mixed(OpenBounds):
    """Open samples in whose unproven margin rows a mixture of classes takes the place of the sample's own."""

    def prove(self, budget: float) -> None:
        self._branch(budget)

    def specifications(self, wanted: Tensor | bool = True) -> tuple[Specifications, Tensor]:
        sample, which = ((self.margins <= 0) & wanted).nonzero().T
        batch, model, at = self.batch, self.batch.context.attack_model, self.samples[sample]
        target = model.rule.rival(batch.y[at], which)
        rows = _mixed_rows(model, batch.x[at].to(model.dtype), target, batch.region(at, model.dtype))[:, None]
        form, offset = self.layer_bounds.objective(rows, sample)
        # Unlike a margin row, this one sums many scores, and that sum is rounded too.
        size = (rows.abs() * self.layer_bounds.centres[-1][sample].abs()).sum(-1) + offset.abs()
        needed = model.rule.head.gap + 2 * sum_error(rows.shape[-1], offset.dtype) * (
            size + model.rule.head.gap
        )
        return Specifications(sample, form, (offset - needed).to(offset.dtype)), which


def _mixed_rows(model: AttackModel, x: Tensor, target: Tensor, region: Region) -> Tensor:
    """Return (samples, classes): convex weights on the other classes, and −1 on the target.

    A subgradient descent lowers the best other class's lead over the target. The share of its last steps in
    which each class is the best estimates that class's Lagrange multiplier.
    """
    classes = len(model.rule.classes)
    own = torch.nn.functional.one_hot(target, classes)
    point, wins = torch.zeros_like(region.low), torch.zeros_like(own)
    for step in range(-_APPROACH_STEPS, _COUNTED_STEPS):
        model.check()
        scores, pullback = model.gradients.linearise_logits(model.perturb(x, point))
        best = torch.nn.functional.one_hot(scores.masked_fill(own > 0, -torch.inf).argmax(1), classes)
        wins += best * (step >= 0)
        size = _STEP_SIZE + (min(step, 0) / _APPROACH_STEPS) ** 2
        direction = region.steepest_descent(model.gradient(pullback, best - own), point)
        point = region.project(point + size * direction)
    return wins.double() / _COUNTED_STEPS - own
