"""The budget of branch and bound: each sample's open subproblems, and when to give up on it."""

from collections.abc import Callable

import torch
from torch import Tensor

# Takes samples and a perturbation for each. Returns the samples that now have a confirmed example.
Probe = Callable[[Tensor, Tensor], Tensor]

_GAINS = 2.0 ** torch.arange(-12, 0.1, 0.5, dtype=torch.float64)  # as shares of the root's gap to zero
_PATIENCE = 4  # a sample is dropped once its forecast exceeds so many budgets


class BranchBudget:
    """A sample is proven when every subproblem that was opened for it has been closed.

    If a split raises a bound by g on average, a bound of −b takes about 2^(b/g) more subproblems.
    That sum is kept for a range of g, and a sample is dropped once it is far past the budget.
    """

    def __init__(self, samples: int, budget: float, probe: Probe, device: torch.device) -> None:
        self._budget, self._probe = budget, probe
        self.active = torch.ones(samples, dtype=torch.bool, device=device)
        self.is_stuck = torch.zeros_like(self.active)
        self._opened = torch.zeros_like(self.active)
        self._waiting = torch.zeros(samples, dtype=torch.long, device=device)
        self.spent = torch.zeros(samples, dtype=torch.float64, device=device)
        self._root_gap = torch.zeros_like(self.spent)  # how far the weakest first bound was below zero
        self._gain = torch.zeros_like(self.spent)  # summed over the splits
        self._splits = torch.zeros_like(self.spent)
        self._remaining = self.spent.new_zeros(samples, len(_GAINS))  # subproblems to come, by gain

    @property
    def proven(self) -> Tensor:
        return self._opened & (self._waiting == 0)

    @property
    def forecast(self) -> Tensor:
        """An estimate of the subproblems that the whole proof takes, those spent included."""
        gain = (self._gain / self._splits / self._root_gap).nan_to_num(0)
        column = torch.bucketize(gain, _GAINS.to(gain.device)).clamp_(max=len(_GAINS) - 1)
        remaining: Tensor = self._remaining.gather(1, column[:, None])[:, 0].clamp(min=0)
        return remaining.add_(self.spent).add_(self._waiting, alpha=2)

    def opened(self, sample: Tensor, bound: Tensor) -> None:
        """Record the root subproblems of some samples."""
        self._opened[sample] = True
        self._root_gap.scatter_reduce_(0, sample, (-bound.double()).clamp(1e-300, 1e300), "amax")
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
        affordable = self.spent + 2 * self._waiting <= self._budget
        forecast_is_reliable = self.spent >= min(self._budget / 16, 256) + 8
        hopeless = forecast_is_reliable & (self.forecast > _PATIENCE * self._budget)
        self.active &= affordable & ~hopeless

    def closed(self, sample: Tensor, bound: Tensor, cost: int) -> None:
        """Subproblems were proven without a split."""
        self._count(sample, bound, -1)
        self.spent[sample] += cost

    def stuck(self, sample: Tensor) -> None:
        """A subproblem can be neither split nor decided."""
        self.is_stuck[sample] |= self.active[sample]
        self.active[sample] = False

    def probe(self, sample: Tensor, perturbations: Tensor) -> None:
        """Try perturbations as adversarial examples, and drop the samples for which one is confirmed."""
        self.active[self._probe(sample, perturbations)] = False

    def _count(self, sample: Tensor, bound: Tensor, change: int) -> None:
        """Add (1) or remove (−1) the unproven ones among these subproblems."""
        unproven = ~(bound > 0)
        sample, bound = sample[unproven], bound[unproven].double()
        self._waiting.index_add_(0, sample, torch.full_like(sample, change))
        depth = (-bound / self._root_gap[sample])[:, None] / _GAINS.to(bound.device)
        self._remaining.index_add_(0, sample, depth.clamp_(max=36).exp2_(), alpha=change)
