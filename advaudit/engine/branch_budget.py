"""The accounts of a branching search: what each sample still owes, and when to give up on it."""

from collections.abc import Callable

import torch
from torch import Tensor

# Takes samples and a step for each. Returns the samples that now have a confirmed example.
Probe = Callable[[Tensor, Tensor], Tensor]

_GAINS = 2.0 ** torch.arange(-12, 0.1, 0.5, dtype=torch.float64)  # as shares of the first deficit
_PATIENCE = 4  # budgets that a forecast may reach


class BranchBudget:
    """A sample is proven when every subproblem that was opened for it has been closed.

    If a split raises a bound by g on average, a bound of −b takes about 2^(b/g) more subproblems.
    That sum is kept for a range of g, and a sample is dropped once it is far past the budget.
    """

    def __init__(self, samples: int, budget: float, probe: Probe, device: torch.device) -> None:
        self._budget, self._probe = budget, probe
        self.alive = torch.ones(samples, dtype=torch.bool, device=device)
        self.is_stuck = torch.zeros_like(self.alive)
        self._opened = torch.zeros_like(self.alive)
        self._waiting = torch.zeros(samples, dtype=torch.long, device=device)
        self.spent, self._deficit, self._gain, self._splits = torch.zeros(
            4, samples, dtype=torch.float64, device=device
        )
        self._owed = self.spent.new_zeros(samples, len(_GAINS))

    @property
    def proven(self) -> Tensor:
        return self._opened & (self._waiting == 0)

    @property
    def forecast(self) -> Tensor:
        """Subproblems for the whole proof, those spent included."""
        gain = (self._gain / self._splits / self._deficit).nan_to_num(0)
        column = torch.bucketize(gain, _GAINS.to(gain.device)).clamp_(max=len(_GAINS) - 1)
        owed: Tensor = self._owed.gather(1, column[:, None])[:, 0].clamp(min=0)
        return owed.add_(self.spent).add_(self._waiting, alpha=2)

    def opened(self, sample: Tensor, bound: Tensor) -> None:
        """The first subproblems of some samples."""
        self._opened[sample] = True
        self._deficit.scatter_reduce_(0, sample, (-bound.double()).clamp(1e-300, 1e300), "amax")
        self._count(sample, bound, 1)

    def split(self, sample: Tensor, parents: Tensor, children: Tensor) -> None:
        """Each parent was replaced by the two children in its column."""
        self._count(sample, parents, -1)
        self._count(sample.repeat(2), children.flatten(), 1)
        gain = (children.double().clamp(max=0) - parents).nan_to_num_(0, 0, 0).mean(0)
        gain = gain.where((children <= 0).all(0), 2 * gain)  # a closed child would have gained more
        self._gain.index_add_(0, sample, gain)
        self._splits.index_add_(0, sample, torch.ones_like(gain))
        self.spent.index_add_(0, sample, torch.full_like(gain, 2))
        trial = self.spent >= min(self._budget / 16, 256) + 8
        self.alive &= (self.spent + 2 * self._waiting <= self._budget) & ~(
            trial & (self.forecast > _PATIENCE * self._budget)
        )

    def closed(self, sample: Tensor, bound: Tensor, cost: int) -> None:
        """Subproblems were proven without a split."""
        self._count(sample, bound, -1)
        self.spent[sample] += cost

    def stuck(self, sample: Tensor) -> None:
        """A subproblem can be neither split nor decided."""
        self.is_stuck[sample] |= self.alive[sample]
        self.alive[sample] = False

    def probe(self, sample: Tensor, steps: Tensor) -> None:
        self.alive[self._probe(sample, steps)] = False

    def _count(self, sample: Tensor, bound: Tensor, change: int) -> None:
        unproven = ~(bound > 0)
        sample, bound = sample[unproven], bound[unproven].double()
        self._waiting.index_add_(0, sample, torch.full_like(sample, change))
        depth = (-bound / self._deficit[sample])[:, None] / _GAINS.to(bound.device)
        self._owed.index_add_(0, sample, depth.clamp_(max=36).exp2_(), alpha=change)
