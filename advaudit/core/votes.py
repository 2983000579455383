"""The decision rule of a one-vs-one classifier."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from advaudit.core.rules import MOST_TARGET_ROWS, Rule, unit_rows

_FEW_VOTERS = 8  # up to so many classes, a proof bounds all duels at once


@dataclass(frozen=True)
class Votes(Rule):
    """One-vs-one, as libsvm does it: one score for each pair i < j, in the order (0, 1), (0, 2), …

    A positive score is a vote for i, any other for j. The first class with the most votes wins.
    """

    @cached_property
    def _pairs(self) -> Tensor:
        return torch.triu_indices(len(self.classes), len(self.classes), 1)

    def tally(self, for_first: Tensor, for_second: Tensor) -> Tensor:
        """Votes of each class, given for each duel whether it counts for i and whether for j."""
        first, second = self._pairs.to(for_first.device)
        votes = torch.zeros(len(for_first), len(self.classes), dtype=torch.long, device=for_first.device)
        votes.scatter_add_(1, first.expand_as(for_first), for_first.long())
        return votes.scatter_add_(1, second.expand_as(for_second), for_second.long())

    def predict(self, scores: Tensor) -> Tensor:
        return self.tally(scores > 0, scores <= 0).argmax(-1)

    def wins(self, lower: Tensor, upper: Tensor, y: Tensor) -> Tensor:
        """Whether y is elected for all scores between the bounds."""
        first, second = lower > 0, upper < 0
        sure, possible = self.tally(first, second), self.tally(~second, ~first)
        return possible.scatter_(1, y[:, None], sure.gather(1, y[:, None])).argmax(-1) == y

    def is_safe(self, lower: Tensor, upper: Tensor, y: Tensor) -> Tensor:
        """Whether y is elected, or no target is, for all scores between the bounds."""
        if self.targets is None:
            return self.wins(lower, upper, y)
        return torch.stack([self.loses(lower, upper, torch.full_like(y, one)) for one in self.targets]).all(0)

    def loses(self, lower: Tensor, upper: Tensor, y: Tensor) -> Tensor:
        first, second = lower > 0, upper < 0
        sure, possible = self.tally(first, second), self.tally(~second, ~first)
        return sure.scatter_(1, y[:, None], possible.gather(1, y[:, None])).argmax(-1) != y

    def proves(self, lowest: Callable[[Tensor, Tensor], Tensor], margins: Tensor, y: Tensor) -> Tensor:
        # A lost duel is not yet an error, though with under half of its duels y is below the average.
        proven = (margins > 0).all(1)
        hopeful = (2 * (margins > 0).sum(1) >= margins.shape[1]) | (self.targets is not None)
        samples = (~proven & hopeful).nonzero()[:, 0]
        if len(self.classes) > _FEW_VOTERS:
            proven[samples] = self._proves_class_by_class(lowest, samples, margins[samples], y[samples])
        elif len(samples):
            duels = torch.eye(self._pairs.shape[1], dtype=torch.float64, device=y.device)
            rows = torch.cat([duels, -duels]).expand(len(samples), -1, -1)
            lower, upper = lowest(samples, rows).chunk(2, 1)
            proven[samples] = self.is_safe(lower, -upper, y[samples])
        return proven

    def _proves_class_by_class(
        self, lowest: Callable[[Tensor, Tensor], Tensor], samples: Tensor, margins: Tensor, y: Tensor
    ) -> Tensor:
        """Bound the duels of one class at a time, the strongest first, for as long as they can matter."""
        lower = margins.new_full((len(y), self._pairs.shape[1]), -torch.inf)
        upper, numbers = -lower, self._numbers(y)

        def record(at: Tensor, classes: Tensor, bounds: Tensor, side: int) -> None:
            """Take in lower bounds on `side` times the margins of `classes`."""
            duel, sign = self._duel(classes[:, None], numbers)
            index, rising = (at[:, None], duel), sign * side > 0
            lower[index] = torch.fmax(lower[index], bounds.where(rising, -torch.inf))
            upper[index] = torch.fmin(upper[index], (-bounds).where(~rising, torch.inf))

        at = torch.arange(len(y), device=y.device)
        record(at, y, margins, 1)
        proven, seen = self.is_safe(lower, upper, y), unit_rows(y, len(self.classes)) > 0
        # Among classes with as many possible votes, the one that comes closest to y is likely the stronger.
        closeness = margins.new_zeros(seen.shape)
        closeness.scatter_(1, self.rival(y[:, None], numbers), (-margins).nan_to_num(0).atan() / 4)
        targets = y.new_tensor(self.targets or (), dtype=torch.long)
        closeness[:, targets] = torch.inf
        while len(at := at[~proven[at] & ~seen[at].all(1)]):
            first, second = lower[at] > 0, upper[at] < 0
            sure, possible = self.tally(first, second), self.tally(~second, ~first)
            # The votes of a class whose duels have all been bounded are final.
            if self.targets is None:
                rivals = possible.where(seen[at], -1).scatter_(1, y[at, None], -1)
                hopeful = rivals.amax(1) <= sure.gather(1, y[at, None])[:, 0]
            else:
                to_beat = possible.where(seen[at], 0)[:, targets].amax(1)
                hopeful = sure.where(seen[at], possible).amax(1) >= to_beat
                hopeful &= seen[at].sum(1) <= len(targets) + max(2, MOST_TARGET_ROWS // len(self.classes))
            strongest = (possible + closeness[at]).masked_fill(seen[at], -torch.inf).argmax(1)[hopeful]
            at = at[hopeful]
            seen[at, strongest] = True
            # A rival or a target has to lose duels, and a class that is to outvote a target has to win them.
            first_side = -1 if self.targets is None or seen[at].sum(1).le(1 + len(targets)).all() else 1
            for side in (first_side, -first_side):
                if len(at):
                    record(at, strongest, lowest(samples[at], side * self.rows(strongest)), side)
                    proven[at] = done = self.is_safe(lower[at], upper[at], y[at])
                    at, strongest = at[~done], strongest[~done]
        return proven

    def leads(self, scores: Tensor, y: Tensor) -> Tensor:
        if self.targets is None:
            return self.margins(scores, y)
        # A target is as far from winning as the sum of the duels that it loses.
        shortfalls = scores.new_full((len(y), len(self.classes)), torch.inf)
        for target in self.targets:
            duels = self.margins(scores, torch.full_like(y, target))
            shortfalls[:, target] = -duels.clamp(max=0).sum(1) - duels.amin(1).clamp(min=0)
        return shortfalls.gather(1, self.rival(y[:, None], self._numbers(y)))

    def pressure(self, scores: Tensor, y: Tensor, which: Tensor) -> Tensor:
        if self.targets is not None:
            target = self.rival(y, which)
            duels = self.margins(scores, target)
            lost = duels <= duels.amin(1, keepdim=True).clamp(min=0)
            duel, sign = self._duel(target[:, None], self._numbers(y))
            return torch.zeros_like(scores, dtype=torch.float64).scatter_(1, duel, (-sign * lost).double())
        # First the rival's duel with y. Once that is won, the closest duel that closes the gap.
        rival, own = self.rival(y, which), self.margins(scores, y)
        lost = -self.margins(scores, rival)
        nearest = torch.cat([own, lost], 1)
        nearest = nearest.masked_fill(nearest <= 0, torch.inf).argmin(1)
        rivals = own.shape[1]
        further = torch.where(
            (nearest < rivals)[:, None], self.row(y, nearest % rivals), -self.row(rival, nearest % rivals)
        )
        return torch.where(
            own.gather(1, which[:, None]) > 0, self.row(y, which), further + self.row(y, which) / 2
        )

    def margins(self, scores: Tensor, y: Tensor) -> Tensor:
        duel, sign = self._duel(y[:, None], self._numbers(y))
        return scores.gather(1, duel) * sign

    def row(self, y: Tensor, which: Tensor) -> Tensor:
        duel, sign = self._duel(y, which)
        return unit_rows(duel, self._pairs.shape[1]).mul_(sign[..., None])

    def _duel(self, y: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        rival = self.rival(y, which)
        i, j = torch.minimum(y, rival), torch.maximum(y, rival)
        return i * (2 * len(self.classes) - i - 1) // 2 + j - i - 1, (rival - y).sign()
