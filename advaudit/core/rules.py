"""Decision rules: how scores become a class, and the margin rows that prove it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from advaudit.core.head import Head
from advaudit.results.counts import Label

_MOST_TARGET_ROWS = 256  # for each sample, in proofs that a third class beats a target
_FEW_VOTERS = 8  # up to so many classes, a proof bounds all duels at once


@dataclass(frozen=True)
class Rule(ABC):
    """Classes are numbered by their place in `classes`. Each has one margin row for each rival."""

    classes: tuple[Label, ...]
    head: Head = field(default=Head(), kw_only=True)  # what the runtime does to the scores before it decides
    # If given, proofs and attacks are about these classes alone, and y is any class that is not among them.
    targets: tuple[int, ...] | None = field(default=None, kw_only=True)

    @abstractmethod
    def predict(self, scores: Tensor) -> Tensor:
        """Class numbers, with the source library's rule for ties."""

    @abstractmethod
    def margins(self, scores: Tensor, y: Tensor) -> Tensor:
        """(samples, rivals): all positive only if the prediction is y. Linear in the scores."""

    @abstractmethod
    def row(self, y: Tensor, which: Tensor) -> Tensor:
        """Margin row number `which` of class y, as float64 coefficients on the scores. Broadcasts."""

    @abstractmethod
    def loses(self, lower: Tensor, upper: Tensor, y: Tensor) -> Tensor:
        """Whether the prediction is sure not to be y, for all scores between the bounds."""

    def answer(self, scores: Tensor) -> Tensor:
        """Class numbers after an emulation of the head. An estimate of what the runtime answers."""
        return self.predict(scores)

    @property
    def saturates(self) -> bool:
        """Whether the margin that survives the head depends on the scores. If not, it is `head.gap`."""
        return False

    def score_rows(self, y: Tensor) -> Tensor:
        """(samples, 1 + rivals, scores): the rows whose lower bounds `gaps` needs, if the rule saturates."""
        raise NotImplementedError

    def gaps(self, lowest: Callable[[Tensor], Tensor], y: Tensor) -> Tensor:
        """(samples, rivals), float64: the runtime makes no error if each of its margins is above its gap.

        `lowest(rows)` gives lower bounds on rows·scores, and is called only if the rule saturates or has
        targets. A gap can then be ∞, where no margin is enough, or −∞, where that rival cannot cause an error
        whatever the margin.
        """
        shape = (len(y), len(self.classes) - 1)
        return torch.full(shape, self.head.gap, dtype=torch.float64, device=y.device)

    def contested(self, y: Tensor) -> Tensor:
        """(samples, rivals): the margin rows that together keep the prediction from being an error."""
        return torch.ones(len(y), len(self.classes) - 1, dtype=torch.bool, device=y.device)

    def leads(self, scores: Tensor, y: Tensor) -> Tensor:
        """(samples, rivals): about how far the scores are from losing to each rival, head included."""
        return self.margins(scores, y)

    def margin(self, scores: Tensor, y: Tensor) -> Tensor:
        return self.margins(scores, y).amin(-1)

    def spread(self, scores: Tensor) -> Tensor:
        """The largest size of a margin row, over all labels."""
        return scores.abs().amax(1)

    def rows(self, y: Tensor) -> Tensor:
        """(samples, rivals, scores)."""
        return self.row(y[:, None], self._numbers(y))

    def proves(self, lowest: Callable[[Tensor, Tensor], Tensor], margins: Tensor, y: Tensor) -> Tensor:
        """Whether lower bounds on the margins keep the prediction at y, or from every target.

        `lowest(samples, rows)` gives lower bounds on further rows, should the rule need them.
        """
        return (margins > self.head.gap).all(1)

    def pressure(self, scores: Tensor, y: Tensor, which: Tensor) -> Tensor:
        """The row that an attacker lowers to make rival number `which` win."""
        return self.row(y, which)

    def rival(self, y: Tensor, which: Tensor) -> Tensor:
        """The class that margin row `which` of class y is against."""
        return which + (which >= y)

    def _numbers(self, y: Tensor) -> Tensor:
        return torch.arange(len(self.classes) - 1, device=y.device)


def _unit(index: Tensor, size: int) -> Tensor:
    rows = torch.zeros(*index.shape, size, dtype=torch.float64, device=index.device)
    return rows.scatter_(-1, index[..., None], 1.0)


@dataclass(frozen=True)
class ArgMax(Rule):
    """One score a class. The first of the largest wins."""

    def predict(self, scores: Tensor) -> Tensor:
        return scores.argmax(-1)

    def margins(self, scores: Tensor, y: Tensor) -> Tensor:
        return scores.gather(1, y[:, None]) - scores.gather(1, self.rival(y[:, None], self._numbers(y)))

    def spread(self, scores: Tensor) -> Tensor:
        return scores.amax(1) - scores.amin(1)

    def row(self, y: Tensor, which: Tensor) -> Tensor:
        return _unit(y, len(self.classes)) - _unit(self.rival(y, which), len(self.classes))

    def loses(self, lower: Tensor, upper: Tensor, y: Tensor) -> Tensor:
        own = y[:, None]
        leads = lower.gather(1, self.rival(own, self._numbers(y))) - upper.gather(1, own)
        # Behind a saturating head, y can still tie with a rival that leads it.
        return (leads > self.head.gap).any(1) & (not self.saturates)

    def answer(self, scores: Tensor) -> Tensor:
        return self.predict(self.head.apply(scores))

    @property
    def saturates(self) -> bool:
        return self.head.saturates

    def score_rows(self, y: Tensor) -> Tensor:
        rivals = self.rival(y[:, None], self._numbers(y))
        return torch.cat([_unit(y[:, None], len(self.classes)), -_unit(rivals, len(self.classes))], 1)

    def contested(self, y: Tensor) -> Tensor:
        if self.targets is None:
            return super().contested(y)
        return torch.isin(self.rival(y[:, None], self._numbers(y)), y.new_tensor(self.targets))

    def gaps(self, lowest: Callable[[Tensor], Tensor], y: Tensor) -> Tensor:
        gaps = self._own_gaps(lowest, y)
        return gaps if self.targets is None else gaps.masked_fill(self._outscored(lowest, y), -torch.inf)

    def _own_gaps(self, lowest: Callable[[Tensor], Tensor], y: Tensor) -> Tensor:
        if self.saturates:
            bounds, wins_ties = lowest(self.score_rows(y)), self._wins_ties(y[:, None], self._numbers(y))
            gaps = self.head.gaps(bounds[:, :1], -bounds[:, 1:], wins_ties)
        else:
            gaps = super().gaps(lowest, y)
        return gaps if self.targets is None else gaps.masked_fill(~self.contested(y), -torch.inf)

    def _outscored(self, lowest: Callable[[Tensor], Tensor], y: Tensor) -> Tensor:
        """(samples, rivals): the targets that any one class is sure to beat, be it y or not."""
        targets, size = y.new_tensor(self.targets), len(self.classes)
        beaten = torch.zeros(len(y), size, dtype=torch.bool, device=y.device)
        if len(targets) * size <= _MOST_TARGET_ROWS:
            leads = lowest(-self.rows(targets).flatten(0, 1).expand(len(y), -1, -1))
            gaps = self.target_gaps(lowest, y)
            beaten[:, targets] = (leads.view(gaps.shape) > gaps).any(2)
        return beaten.gather(1, self.rival(y[:, None], self._numbers(y)))

    def target_gaps(self, lowest: Callable[[Tensor], Tensor], y: Tensor) -> Tensor:
        """(samples, targets, rivals): the lead with which each of a target's rivals is sure to beat it."""
        targets, size = y.new_tensor(self.targets)[:, None], len(self.classes)
        if not self.saturates:
            shape = (len(y), len(targets), size - 1)
            return torch.full(shape, self.head.gap, dtype=torch.float64, device=y.device)
        scores = _unit(torch.arange(size, device=y.device), size)
        lower, negated_upper = lowest(torch.cat([scores, -scores]).expand(len(y), -1, -1)).chunk(2, 1)
        others = self.rival(targets, self._numbers(y))
        wins_ties = self._wins_ties(others, targets - (targets > others).long())
        return self.head.gaps(lower[:, others], -negated_upper[:, targets], wins_ties)

    def proves(self, lowest: Callable[[Tensor, Tensor], Tensor], margins: Tensor, y: Tensor) -> Tensor:
        samples = torch.arange(len(y), device=y.device)
        safe = margins > self._own_gaps(lambda rows: lowest(samples, rows), y)
        if self.targets is not None and len(left := samples[~safe.all(1)]):
            safe[left] |= self._outscored(lambda rows: lowest(left, rows), y[left])
        return safe.all(1)

    def leads(self, scores: Tensor, y: Tensor) -> Tensor:
        if self.targets is None and not self.saturates:
            return self.margins(scores, y)
        y, which = self._strongest_defence(scores, y, self._numbers(y))
        if self.saturates:
            return self._goals(scores, y, which)[0]
        return self.margins(scores, y).gather(1, which)

    def pressure(self, scores: Tensor, y: Tensor, which: Tensor) -> Tensor:
        y, which = self._strongest_defence(scores, y, which[:, None])
        if not self.saturates:
            return self.row(y, which[:, 0])
        _, lower_own, raise_rival = self._goals(scores, y, which)
        size = len(self.classes)
        return lower_own * _unit(y, size) - raise_rival * _unit(self.rival(y, which[:, 0]), size)

    def _strongest_defence(self, scores: Tensor, y: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        """The class that a rival has to overtake, and its margin rows against y's rivals number `which`.

        It is y, or with targets the highest-scoring class that is not among them.
        """
        if self.targets is None:
            return y, which
        leader = scores.index_fill(1, y.new_tensor(self.targets), -torch.inf).argmax(1)
        rival = self.rival(y[:, None], which)
        return leader, (rival - (rival > leader[:, None]).long()).clamp_(max=len(self.classes) - 2)

    def _goals(self, scores: Tensor, y: Tensor, which: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The distance to the nearest way of losing, whether it lowers y, and whether it raises the rival."""
        floor, ceiling = self.head.ends
        own, rival = scores.gather(1, y[:, None]), scores.gather(1, self.rival(y[:, None], which))
        # A rival that wins ties can also saturate, or wait for y to vanish. Any other has to avoid both.
        ways = torch.stack(torch.broadcast_tensors(own - rival, own - floor, ceiling - rival))
        hurdles = torch.stack(torch.broadcast_tensors(own - rival, own - ceiling, floor - rival))
        wins_ties = self._wins_ties(y[:, None], which)
        (shortest, way), (highest, hurdle) = ways.min(0), hurdles.max(0)
        goal = torch.where(wins_ties, hurdle, way)
        return torch.where(wins_ties, highest, shortest), goal != 2, goal != 1

    def _wins_ties(self, y: Tensor, which: Tensor) -> Tensor:
        return which >= y


@dataclass(frozen=True)
class LastArgMax(ArgMax):
    """The last of the largest scores wins."""

    def predict(self, scores: Tensor) -> Tensor:
        return scores.shape[-1] - 1 - scores.flip(-1).argmax(-1)

    def _wins_ties(self, y: Tensor, which: Tensor) -> Tensor:
        # Normalising all zeros gives NaN, among which the last does not win. So no tie is relied on.
        return torch.zeros_like(which >= y)


@dataclass(frozen=True)
class OneScore(Rule):
    """Two classes and one score: positive is the second class, and exactly zero is class `at_zero`."""

    at_zero: int = 0

    def predict(self, scores: Tensor) -> Tensor:
        return (scores[:, 0] >= 0 if self.at_zero else scores[:, 0] > 0).long()

    def loses(self, lower: Tensor, upper: Tensor, y: Tensor) -> Tensor:
        return torch.where(y == 1, -upper[:, 0], lower[:, 0]) > self.head.gap

    def answer(self, scores: Tensor) -> Tensor:
        if not self.head.saturates:
            return self.predict(scores)
        return self.predict(self.head.steps[0].apply(scores) - 0.5)

    def margins(self, scores: Tensor, y: Tensor) -> Tensor:
        return scores * (2 * y[:, None] - 1)

    def row(self, y: Tensor, which: Tensor) -> Tensor:
        return (2 * y - 1 + 0 * which)[..., None].double()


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
        proven, seen = self.is_safe(lower, upper, y), _unit(y, len(self.classes)) > 0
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
                hopeful &= seen[at].sum(1) <= len(targets) + max(2, _MOST_TARGET_ROWS // len(self.classes))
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
        return _unit(duel, self._pairs.shape[1]).mul_(sign[..., None])

    def _duel(self, y: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        rival = self.rival(y, which)
        i, j = torch.minimum(y, rival), torch.maximum(y, rival)
        return i * (2 * len(self.classes) - i - 1) // 2 + j - i - 1, (rival - y).sign()
