"""scikit-learn's one-vs-one rule, which breaks tied votes by the summed scores."""

from dataclasses import dataclass

import torch
from torch import Tensor

from advaudit.core.votes import Votes


@dataclass(frozen=True)
class VotesThenScores(Votes):
    """Among the classes with the most votes, the largest sum of pairwise scores wins.

    This is the rule of SVC(break_ties=True) and of OneVsOneClassifier.
    """

    at_zero: int = 0  # a pair's score of exactly zero is a vote for its first class (0) or its second (1)

    def predict(self, scores: Tensor) -> Tensor:
        for_first = scores > 0 if self.at_zero else scores >= 0
        return (self.tally(for_first, ~for_first) + self._tie_break(scores, scores)).argmax(-1)

    def class_scores(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Bounds on each class's votes plus its tie break, which is scikit-learn's decision_function."""
        first, second = lower > 0, upper < 0
        slack = len(self.classes) * torch.finfo(lower.dtype).eps * (1 + torch.maximum(upper, -lower))
        # Where a bound is infinite, the tie-break may lie anywhere in its range.
        least = self.tally(first, second) + self._tie_break(lower - slack, upper + slack).nan_to_num(-0.4)
        most = self.tally(~second, ~first) + self._tie_break(upper + slack, lower - slack).nan_to_num(0.4)
        return least, most

    def loses(self, lower: Tensor, upper: Tensor, y: Tensor) -> Tensor:
        least, most = self.class_scores(lower, upper)
        return least.amax(1) > most.gather(1, y[:, None])[:, 0]

    def _tie_break(self, as_first: Tensor, as_second: Tensor) -> Tensor:
        """Each class's summed scores, mapped into (−⅓, ⅓) as in scikit-learn's _ovr_decision_function."""
        first, second = self._pairs.to(as_first.device)
        sums = as_first.new_zeros(len(as_first), len(self.classes))
        sums.scatter_add_(1, first.expand_as(as_first), as_first)
        sums.scatter_add_(1, second.expand_as(as_second), -as_second)
        return sums / (3 * (sums.abs() + 1))

    def wins(self, lower: Tensor, upper: Tensor, y: Tensor) -> Tensor:
        """Only an outright lead in votes counts, since a tie could go either way."""
        first, second = lower > 0, upper < 0
        sure = self.tally(first, second).gather(1, y[:, None])
        return torch.all(self.tally(~second, ~first).scatter_(1, y[:, None], -1) < sure, 1)
