"""ψ̄, the upper bound on the paper's ψ, and what Lemmas 1 and 2 read from it."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from advaudit.core.outward import ULP, finite
from advaudit.results.theorem import Lemma1


class Psi:
    """ψ̄(λ) = (1/n) Σ max(0, gain − λ·cost) over the pieces that a loss gives for n samples.

    It is convex and piecewise linear. With the pieces sorted by gain/cost, steepest first, its lines are
    their running sums.
    """

    def __init__(self, gain: Tensor, cost: Tensor, n: int) -> None:
        slopes = (gain / cost).masked_fill_(gain <= 0, -1).numpy()
        order = np.argsort(slopes)[::-1][: int((gain > 0).sum())]
        self._slopes = slopes = slopes[order]
        self._gains, self._costs = (
            torch.from_numpy(values.numpy()[order]).cumsum_(0).div_(n).numpy() for values in (gain, cost)
        )

    def __call__(self, multiplier: float) -> float:
        return float((self._gains - multiplier * self._costs).max(initial=0))

    @property
    def lambda_plus(self) -> float:
        """The smallest λ with ψ̄(λ) = 0, which is the largest gain/cost."""
        return float(self._slopes.max(initial=0)) * (1 + 8 * ULP)

    def minimiser(self, eps_b: float) -> float:
        """λ̄, the smallest minimiser of λ ε_B + ψ̄(λ): the slope at which the summed costs pass ε_B."""
        within = int(np.searchsorted(self._costs, eps_b, side="right"))
        return float(self._slopes[within]) if within < len(self._slopes) else 0.0

    def minimum(self, eps_b: float) -> float:
        """min_λ {λ ε_B + ψ̄(λ)}."""
        if eps_b == 0:
            return 0.0
        multiplier = self.minimiser(eps_b)
        if finite(multiplier) is None:
            multiplier = 0.0  # any λ gives an upper bound
        return (multiplier * eps_b + self(multiplier)) * (1 + len(self._slopes) * ULP)

    def inverse(self, value: float) -> float:
        """The largest λ with ψ̄(λ) = `value` > 0, or 0 if there is none."""
        above = slice(np.searchsorted(self._gains, value, side="right"), None)
        return float(((self._gains[above] - value) / self._costs[above]).max(initial=0))

    def lemma1(self, lambda_plus: float, eps_b: float, maximum: float) -> Lemma1:
        if lambda_plus == 0 or eps_b == 0:
            return Lemma1("trivial", finite(lambda_plus), finite(lambda_plus))
        case = "saturated" if lambda_plus * eps_b >= maximum else "bracketed"
        return Lemma1(case, self.inverse(lambda_plus * eps_b), finite(self.minimiser(eps_b)))
