"""The full attack: every rival briefly, then ever longer runs on the most promising."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.attacks.descent import AttackModel
from advaudit.threats.region import Region


class _Round(NamedTuple):
    rivals: int  # the most promising ones so far
    restarts: int  # for each rival; 0 goes on from its best point
    steps: int
    within: float  # only where the margin has come down to this share of its clean value
    blurred: bool = False


_ROUNDS = (
    _Round(9, 0, 8, 1.0),
    _Round(9, 1, 8, 1.0, blurred=True),
    _Round(3, 0, 20, 1.0),
    _Round(3, 3, 30, 0.7),
    _Round(1, 0, 60, 0.4),
    _Round(1, 8, 50, 0.15),
)
PASSES = sum(part.rivals * max(1, part.restarts) * part.steps for part in _ROUNDS)


def search(
    target: AttackModel,
    x: Tensor,
    y: Tensor,
    region: Region,
    passes: int,
    generator: torch.Generator,
    batch: int,
    report: Callable[[Tensor, Tensor], None],
) -> Tensor:
    """Reports samples with a step on which the model errs, as they are found. Returns each one's best step.

    It spends at most `passes` gradients on a sample, and runs `batch` searches at once.
    """
    margins = target.rule.leads(target.function.forward(x), y)
    margins, rows = margins.topk(
        min(margins.shape[1], _ROUNDS[0].rivals, max(1, passes // 12)), largest=False
    )
    clean, steps = margins[:, 0].clone(), x.new_zeros(*rows.shape, x.shape[1])
    for part in _ROUNDS:
        rivals, restarts = min(part.rivals, rows.shape[1]), max(1, part.restarts)
        if rivals * restarts * part.steps > passes:
            continue
        passes -= rivals * restarts * part.steps
        lowest, ranks = margins.topk(rivals, largest=False)
        hopeful = (lowest[:, 0] > -torch.inf) & ((lowest[:, 0] <= part.within * clean) | (part.within == 1))
        for samples in hopeful.nonzero()[:, 0].split(max(1, batch // (rivals * restarts))):
            if not len(samples):
                continue
            owner = samples.repeat_interleave(rivals * restarts)
            rank = ranks[samples].flatten().repeat_interleave(restarts)
            area, start, which = region[owner], steps[owner, rank, None], rows[owner, rank]
            stride: Tensor | float = 1.5 if part is _ROUNDS[0] else 0.5
            if part.restarts:
                start, stride = _fresh_starts(target, x[owner], y[owner], which, area, part, generator)
            climber = target.blurred if part.blurred else target
            found = climber.descend(x[owner], y[owner], area, start, part.steps, which, stride, owner)
            margin, winner = found.margin.view(-1, restarts).min(1)
            winner += restarts * torch.arange(len(winner), device=x.device)
            winner = winner[margin < margins[owner[winner], rank[winner]]]
            margins[owner[winner], rank[winner]] = found.margin[winner]
            steps[owner[winner], rank[winner]] = found.step[winner, 0]
            margin, rank = margins[samples].min(1)
            wrong = margin == -torch.inf
            report(samples[wrong], steps[samples[wrong], rank[wrong], None])
    return steps[torch.arange(len(x), device=x.device), margins.argmin(1), None]


def _fresh_starts(
    target: AttackModel,
    x: Tensor,
    y: Tensor,
    which: Tensor,
    region: Region,
    part: _Round,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """Random starts and their strides. A rival's last restart stays near the sample, in case ε is far
    larger than the scale on which the model changes."""
    size = x.new_ones(len(x))
    if part.restarts > 1:
        size[part.restarts - 1 :: part.restarts] = 0.01 ** torch.rand(
            len(x) // part.restarts, generator=generator
        ).to(x)
    start = target.beacons(x, y, which) if part.blurred else None
    if start is None:
        noise = torch.randn(region.low.shape, generator=generator).to(x)
        start = region.steepest_descent(noise, 0 * noise) * size[:, None, None]
    return region.project(start), 1.5 * size
