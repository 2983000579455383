"""Random searches that only ask the model for its answers. All tensors are on the CPU.

`lower_margins` follows the scores, as the Square attack does. Where the scores are flat, or the model gives
labels only, `shrink_errors` finds an error beyond ε and walks it towards the sample, as a boundary attack
does.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from advaudit.attacks.proposals import Proposals
from advaudit.core.rules import Rule
from advaudit.threats.region import Region
from advaudit.threats.threat import Threat

_FIRST_TRIES = 40  # for an error at any distance
_FARTHEST = 2.0**10  # times ε
_LARGEST_CUT, _SMALLEST_CUT = 0.5, 0.002  # shares by which a step shortens an error's distance


@dataclass(frozen=True, eq=False)
class Oracle:
    """The samples of a task, and the model's answers near them."""

    scores: Callable[[Tensor], Tensor]
    rule: Rule
    threat: Threat
    x: Tensor  # float64
    y: Tensor
    eps: Tensor
    dtype: torch.dtype  # of perturbations
    offer: Callable[[Tensor, Tensor], Tensor]  # takes samples and perturbations; returns which are witnesses
    check: Callable[[], None]

    def region(self, samples: Tensor, stretch: Tensor | float = 1.0) -> Region:
        return self.threat.region(self.x[samples], self.eps[samples] * stretch, self.dtype)

    def ask(self, samples: Tensor, perturbations: Tensor) -> Tensor:
        """Return the margin at each perturbation, which is −∞ at an error."""
        self.check()
        x, y = self.x[samples], self.y[samples]
        points = self.threat.input_map.perturb(x, perturbations[:, 0].double())
        if self.threat.has_whole_numbers:
            points = self.threat.representable(x, points, np.dtype(np.float64))
        scores = self.scores(points)
        is_error = self.threat.is_error(self.rule.answer(scores), y) & ~scores.isnan().any(1)
        if scores.shape[1] > 1 and (scores >= 0).all() and ((scores.sum(1) - 1).abs() < 1e-3).all():
            # Probabilities flatten out near 1, and their logarithms do not.
            margins = self.rule.margins(scores.double().clamp(min=1e-300).log(), y)
        else:
            margins = self.rule.leads(scores, y).double()
        margins = margins.where(self.threat.rivals(self.rule, y), torch.inf)
        return margins.amin(1).nan_to_num(torch.inf).masked_fill_(is_error, -torch.inf)


class Searched(NamedTuple):
    """One entry for each sample."""

    perturbation: Tensor
    margin: Tensor  # −∞ if it has a witness
    flat: Tensor  # the share of the proposals that left the margin as it was


def lower_margins(oracle: Oracle, proposals: Proposals, samples: Tensor, steps: int, tries: int) -> Searched:
    """At each step, move to the best of `tries` random neighbours unless it has a higher margin."""
    count, whole = len(samples), oracle.region(samples)
    best, lowest = torch.zeros_like(whole.low), torch.full((count,), torch.inf, dtype=torch.float64)
    ties, going = torch.zeros(count), torch.arange(count)
    runs = going.repeat_interleave(tries)
    region = whole[runs]
    for step in range(steps):
        points = proposals.near(best[runs], region, step / steps) if step else proposals.start(region)
        margins = oracle.ask(samples[runs], points).view(-1, tries)
        ties[going] += (margins == lowest[going, None]).float().mean(1)
        margin, winner = margins.min(1)
        points = points[tries * torch.arange(len(going)) + winner]
        is_error = margin == -torch.inf
        if is_error.any():  # an error that the runtime does not confirm is no progress
            confirmed = oracle.offer(samples[going[is_error]], points[is_error])
            margin[is_error] = torch.where(confirmed, -torch.inf, torch.inf).double()
        better = margin <= lowest[going]
        best[going[better]], lowest[going[better]] = points[better], margin[better]
        if is_error.any():
            going = going[margin > -torch.inf]
            if not len(going):
                break
            runs = going.repeat_interleave(tries)
            region = whole[runs]
    return Searched(best, lowest, ties / steps)


def shrink_errors(oracle: Oracle, proposals: Proposals, samples: Tensor, steps: int, tries: int) -> None:
    """Keep an error for each sample, and replace it by any neighbour that is an error and no farther away."""
    points, stretch = _distant_errors(oracle, proposals, samples, tries)
    cut = torch.full_like(stretch, _LARGEST_CUT)
    for step in range(steps):
        if (arrived := stretch <= 1).any():
            confirmed = oracle.offer(samples[arrived], points[arrived])
            stretch[arrived] = torch.where(confirmed, torch.inf, 1.0).double()
        kept = stretch.isfinite()
        samples, points, stretch, cut = samples[kept], points[kept], stretch[kept], cut[kept]
        if not len(samples):
            return
        runs = torch.arange(len(samples)).repeat_interleave(tries)
        shares = torch.rand(len(runs), generator=proposals.generator)
        nearer = (stretch[runs] * (1 - cut[runs] * shares)).clamp_(min=1)
        region = oracle.region(samples[runs], nearer)
        trial = region.project(points[runs] * (nearer / stretch[runs]).to(points)[:, None, None])
        if step % 4:  # the other steps only shorten
            trial = proposals.near(trial, region, step / steps)
        is_error = oracle.ask(samples[runs], trial) == -torch.inf
        reached, winner = nearer.where(is_error, torch.inf).view(-1, tries).min(1)
        moved = reached.isfinite()
        points[moved] = trial[tries * torch.arange(len(samples)) + winner][moved]
        stretch = torch.minimum(stretch, reached)
        cut = (cut * torch.where(moved, 1.5, 0.85)).clamp_(_SMALLEST_CUT, _LARGEST_CUT)
    if (arrived := stretch <= 1).any():
        oracle.offer(samples[arrived], points[arrived])


def _distant_errors(
    oracle: Oracle, proposals: Proposals, samples: Tensor, tries: int
) -> tuple[Tensor, Tensor]:
    """Return the nearest error found for each sample, and its distance in units of ε, which is ∞ for none.

    It looks in random directions and towards the task's other samples, ever farther away.
    """
    points = torch.zeros_like(oracle.region(samples).low)
    stretch = torch.full((len(samples),), torch.inf, dtype=torch.float64)
    attempts = _FIRST_TRIES * tries
    for attempt in range(attempts):
        if not len(left := stretch.isinf().nonzero()[:, 0]):
            break
        distance = _FARTHEST ** (attempt / (attempts - 1))
        region = oracle.region(samples[left], distance)
        trial = proposals.start(region)
        if attempt % 2 and len(oracle.x) > 1:
            others = torch.randint(len(oracle.x), (len(left),), generator=proposals.generator)
            change = oracle.threat.input_map.inverse(oracle.x[others] - oracle.x[samples[left]])
            trial = region.project(change.nan_to_num(0, 0, 0)[:, None].to(trial))
        is_error = oracle.ask(samples[left], trial) == -torch.inf
        points[left[is_error]], stretch[left[is_error]] = trial[is_error], distance
    return points, stretch
