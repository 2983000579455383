"""A way of settling ties that only scikit-learn has."""

from dataclasses import dataclass

import torch
from torch import Tensor

from advaudit.model import Votes


@dataclass(frozen=True)
class VotesThenScores(Votes):
    """Among the classes with the most votes, the largest sum of duel scores wins.

    This is the rule of SVC(break_ties=True) and of OneVsOneClassifier.
    """

    at_zero: int = 0  # a duel's score of exactly zero is a vote for its first class (0) or its second (1)

    def predict(self, scores: Tensor) -> Tensor:
        first, second = self._pairs.to(scores.device)
        sums = scores.new_zeros(len(scores), len(self.classes))
        sums.index_add_(1, first, scores).index_add_(1, second, -scores)
        for_first = scores > 0 if self.at_zero else scores >= 0
        return (self.tally(for_first, ~for_first) + sums / (3 * (sums.abs() + 1))).argmax(-1)

    def wins(self, lower: Tensor, upper: Tensor, y: Tensor) -> Tensor:
        """Only an outright lead in votes counts, since a tie could go either way."""
        first, second = lower > 0, upper < 0
        sure = self.tally(first, second).gather(1, y[:, None])
        return torch.all(self.tally(~second, ~first).scatter_(1, y[:, None], -1) < sure, 1)
