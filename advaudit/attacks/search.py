"""The full attack: targeted PGD against the nearest rivals, as in APGD-T, with successive halving.

Every rival gets a brief run, and the most promising get ever longer ones with random restarts.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.attacks.model import AttackModel
from advaudit.attacks.pgd import descend_in_parts, rescored
from advaudit.threats.region import Region

_FIRST_STEP_SIZE, _RESUMED_STEP_SIZE = 1.5, 0.5  # in units of ε
_CLOSE, _SPREADS = 0.25, 10  # a smooth margin has to come this much nearer, or within so many spreads of 0
_SMALLEST_START = 0.01  # as a share of ε


class _Round(NamedTuple):
    rivals: int  # the most promising ones so far
    restarts: int  # for each rival; 0 goes on from its best point
    steps: int
    within: float  # only where the margin has come down to this share of its clean value
    smoothed: bool = False  # follow the surrogate gradient, from the family's own starts if it has any
    precise: bool = False  # never in bfloat16


_ROUNDS = (
    _Round(9, 0, 8, 1.0),
    _Round(9, 1, 8, 1.0, smoothed=True),
    _Round(3, 0, 20, 1.0),
    _Round(3, 3, 30, 0.7),
    _Round(1, 0, 60, 0.4, precise=True),
    _Round(1, 8, 50, 0.15),
)
PASSES = sum(round_.rivals * max(1, round_.restarts) * round_.steps for round_ in _ROUNDS)
BRIEF_RIVALS, BRIEF_STEPS = 3, 8
BRIEF_PASSES = BRIEF_RIVALS * BRIEF_STEPS


def search(
    model: AttackModel,
    x: Tensor,
    y: Tensor,
    region: Region,
    passes: int,
    generator: torch.Generator,
    batch: int,
    report: Callable[[Tensor, Tensor], None],
) -> Tensor:
    """Return each sample's best perturbation, and `report` the samples with an error as they are found.

    It spends at most `passes` gradients on a sample, and makes `batch` runs at once.
    """
    fast = model.fastest(x, y)
    margins = model.margins(torch.cat([model.gradients.scores(part) for part in x.split(batch)]), y)
    nearest = min(margins.shape[1], _ROUNDS[0].rivals)
    # For each sample and each of its nearest rivals: the lowest margin so far, and the point that gave it.
    margins, rows = margins.topk(nearest, largest=False)
    best, clean = x.new_zeros(*rows.shape, x.shape[1]), margins[:, 0].clone()
    # The most by which two runs against each rival have differed. It is small where the margin is smooth.
    spread = torch.zeros_like(margins)

    def attack(round_: _Round, samples: Tensor, ranks: Tensor) -> None:
        """Run a round on `samples`, against the rivals in the columns `ranks` of the tables."""
        restarts = max(1, round_.restarts)
        pair_sample, pair_rank = samples.repeat_interleave(ranks.shape[1]), ranks.flatten()
        sample, rank = pair_sample.repeat_interleave(restarts), pair_rank.repeat_interleave(restarts)
        inputs, labels, regions, which = x[sample], y[sample], region[sample], rows[sample, rank]
        if round_.restarts:
            start, step_size = _restarts(model, inputs, labels, which, regions, round_, generator)
        else:
            start = best[sample, rank, None]
            step_size = x.new_full(
                (len(start),), _FIRST_STEP_SIZE if round_ is _ROUNDS[0] else _RESUMED_STEP_SIZE
            )
        attacked = model if round_.precise else fast
        attacked = attacked.smoothed if round_.smoothed else attacked
        found = descend_in_parts(
            attacked, inputs, labels, regions, start, round_.steps, which, step_size, sample, batch
        )
        if fast is not model and not round_.precise:
            found = rescored(model, inputs, labels, which, found, batch)

        margin, restart = found.margin.view(-1, restarts).min(1)
        if round_ is not _ROUNDS[0] and not round_.smoothed:
            change = (margin - margins[pair_sample, pair_rank]).abs().nan_to_num(0, 0)
            spread[pair_sample, pair_rank] = torch.maximum(spread[pair_sample, pair_rank], change)
        pairs = (margin < margins[pair_sample, pair_rank]).nonzero()[:, 0]
        improved = pair_sample[pairs], pair_rank[pairs]
        margins[improved] = margin[pairs]
        best[improved] = found.perturbation[restarts * pairs + restart[pairs], 0]

    for round_ in _ROUNDS:
        rivals = min(round_.rivals, nearest)
        runs = rivals * max(1, round_.restarts)
        if runs * round_.steps > passes:
            continue
        passes -= runs * round_.steps
        lowest, ranks = margins.topk(rivals, largest=False)
        promising = lowest[:, 0] > -torch.inf
        if round_.within < 1:
            promising &= lowest[:, 0] <= round_.within * clean
            promising &= lowest[:, 0] <= _CLOSE * round_.within * clean + _SPREADS * spread.amax(1)
        if not promising.any():
            continue
        for samples in promising.nonzero()[:, 0].split(max(1, batch // runs)):
            attack(round_, samples, ranks[samples])
            margin, rank = margins[samples].min(1)
            is_error = margin == -torch.inf
            report(samples[is_error], best[samples[is_error], rank[is_error], None])
    return best[torch.arange(len(x), device=x.device), margins.argmin(1), None]


def _restarts(
    model: AttackModel,
    x: Tensor,
    y: Tensor,
    which: Tensor,
    region: Region,
    round_: _Round,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """Return random starts and their step sizes.

    A rival's last restart stays near the sample, in case the model changes on a far smaller scale than ε.
    """
    size, restarts = x.new_ones(len(x)), round_.restarts
    if restarts > 1:
        exponents = torch.rand(len(x) // restarts, generator=generator).to(x)
        size[restarts - 1 :: restarts] = _SMALLEST_START**exponents
    start = model.gradients.starts(x, model.rule.row(y, which)) if round_.smoothed else None
    if start is None:
        noise = torch.randn(region.low.shape, generator=generator).to(x)
        start = region.steepest_descent(noise, torch.zeros_like(noise)) * size[:, None, None]
    return region.project(start), _FIRST_STEP_SIZE * size
