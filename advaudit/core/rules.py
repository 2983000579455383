"""Decision rules: how scores become a class, and the margin rows that prove it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from advaudit.core.head import Head
from advaudit.results.counts import Label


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
        """(samples, rivals), float64: the runtime answers y if each of its margins is above its gap.

        `lowest(rows)` gives lower bounds on rows·scores, and is called only if the rule saturates. A gap can
        then be ∞, where no margin is enough, or −∞, where that rival cannot win whatever the margin.
        """
        shape = (len(y), len(self.classes) - 1)
        return torch.full(shape, self.head.gap, dtype=torch.float64, device=y.device)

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
        """Whether lower bounds on the margins keep the prediction at y.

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
    return (index[..., None] == torch.arange(size, device=index.device)).double()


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

    def gaps(self, lowest: Callable[[Tensor], Tensor], y: Tensor) -> Tensor:
        if not self.saturates:
            return super().gaps(lowest, y)
        bounds = lowest(self.score_rows(y))
        return self.head.gaps(bounds[:, :1], -bounds[:, 1:], self._wins_ties(y[:, None], self._numbers(y)))

    def proves(self, lowest: Callable[[Tensor, Tensor], Tensor], margins: Tensor, y: Tensor) -> Tensor:
        samples = torch.arange(len(y), device=y.device)
        return (margins > self.gaps(lambda rows: lowest(samples, rows), y)).all(1)

    def leads(self, scores: Tensor, y: Tensor) -> Tensor:
        return self._goals(scores, y, self._numbers(y))[0] if self.saturates else self.margins(scores, y)

    def pressure(self, scores: Tensor, y: Tensor, which: Tensor) -> Tensor:
        if not self.saturates:
            return self.row(y, which)
        _, lower_own, raise_rival = self._goals(scores, y, which[:, None])
        size = len(self.classes)
        return lower_own * _unit(y, size) - raise_rival * _unit(self.rival(y, which), size)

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
        return votes.index_add_(1, first, for_first.long()).index_add_(1, second, for_second.long())

    def predict(self, scores: Tensor) -> Tensor:
        return self.tally(scores > 0, scores <= 0).argmax(-1)

    def wins(self, lower: Tensor, upper: Tensor, y: Tensor) -> Tensor:
        """Whether y is elected for all scores between the bounds."""
        first, second = lower > 0, upper < 0
        sure, possible = self.tally(first, second), self.tally(~second, ~first)
        return possible.scatter_(1, y[:, None], sure.gather(1, y[:, None])).argmax(-1) == y

    def loses(self, lower: Tensor, upper: Tensor, y: Tensor) -> Tensor:
        first, second = lower > 0, upper < 0
        sure, possible = self.tally(first, second), self.tally(~second, ~first)
        return sure.scatter_(1, y[:, None], possible.gather(1, y[:, None])).argmax(-1) != y

    def proves(self, lowest: Callable[[Tensor, Tensor], Tensor], margins: Tensor, y: Tensor) -> Tensor:
        # A lost duel is not yet an error, though with under half of its duels y is below the average.
        proven = (margins > 0).all(1)
        samples = (~proven & (2 * (margins > 0).sum(1) >= margins.shape[1])).nonzero()[:, 0]
        if len(samples):
            duels = torch.eye(self._pairs.shape[1], dtype=torch.float64, device=y.device)
            rows = torch.cat([duels, -duels]).expand(len(samples), -1, -1)
            lower, upper = lowest(samples, rows).chunk(2, 1)
            proven[samples] = self.wins(lower, -upper, y[samples])
        return proven

    def pressure(self, scores: Tensor, y: Tensor, which: Tensor) -> Tensor:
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
        return _unit(duel, self._pairs.shape[1]) * sign[..., None]

    def _duel(self, y: Tensor, which: Tensor) -> tuple[Tensor, Tensor]:
        rival = self.rival(y, which)
        i, j = torch.minimum(y, rival), torch.maximum(y, rival)
        return i * (2 * len(self.classes) - i - 1) // 2 + j - i - 1, (rival - y).sign()
