"""Decision rules: how scores become a class, and the margin rows that prove it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from advaudit.core.head import Head
from advaudit.results.counts import Label

MOST_TARGET_ROWS = 256  # for each sample, in proofs that a third class beats a target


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


def unit_rows(index: Tensor, size: int) -> Tensor:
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
        return unit_rows(y, len(self.classes)) - unit_rows(self.rival(y, which), len(self.classes))

    def loses(self, lower: Tensor, upper: Tensor, y: Tensor) -> Tensor:
        own = y[:, None]
        rivals, most = self.rival(own, self._numbers(y)), upper.gather(1, own)
        least = lower.gather(1, rivals)
        if not self.saturates:
            return (least - most > self.head.gap).any(1)
        return (least - most > self.head.gaps(least, most, self._wins_tie_with(rivals, own))).any(1)

    def answer(self, scores: Tensor) -> Tensor:
        return self.predict(self.head.apply(scores))

    @property
    def saturates(self) -> bool:
        return self.head.saturates

    def score_rows(self, y: Tensor) -> Tensor:
        rivals = self.rival(y[:, None], self._numbers(y))
        return torch.cat([unit_rows(y[:, None], len(self.classes)), -unit_rows(rivals, len(self.classes))], 1)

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
        if len(targets) * size <= MOST_TARGET_ROWS:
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
        scores = unit_rows(torch.arange(size, device=y.device), size)
        lower, negated_upper = lowest(torch.cat([scores, -scores]).expand(len(y), -1, -1)).chunk(2, 1)
        others = self.rival(targets, self._numbers(y))
        wins_ties = self._wins_tie_with(others, targets)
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
        return lower_own * unit_rows(y, size) - raise_rival * unit_rows(self.rival(y, which[:, 0]), size)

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

    def _wins_tie_with(self, y: Tensor, other: Tensor) -> Tensor:
        """`_wins_ties` for a rival that is given by its class, and not by its number among y's rivals."""
        return self._wins_ties(y, other - (other > y).long())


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
