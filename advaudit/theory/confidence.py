"""Confidence limits for a fixed model on held-out data, under the 0-1 loss."""

from __future__ import annotations

import math
from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainccinv, betaincinv

from advaudit.outcome import Counts

QUANTILE_ERROR = 1e-12  # relative; the limits move outwards by this much
MOST_SAMPLES = 10**9


class Interval(NamedTuple):
    lower: float
    upper: float


def interval(counts: Counts, delta: float) -> Interval:
    """Clopper-Pearson limits that hold the adversarial risk with probability at least 1 − δ.

    Undecided samples count as correct in the lower limit and as errors in the upper.
    """
    n, errors = sum(counts), counts.misclassified + counts.attacked
    lower = float(betaincinv(errors, n - errors + 1, delta / 2)) if errors else 0.0
    return Interval(lower * (1 - QUANTILE_ERROR), _upper_limit(n - counts.certified, n, delta))


def _upper_limit(errors: float, n: int, delta: float) -> float:
    if errors >= n:
        return 1.0
    return min(1.0, float(betainccinv(errors + 1, n - errors, delta / 2)) * (1 + QUANTILE_ERROR))


def samples_needed(counts: Counts, delta: float, target: float) -> int | None:
    """The sample size at which the upper limit would reach `target`, were the same share certified.

    None if more data cannot get there, because the uncertified share itself is not below the target.
    """
    share = 1 - counts.certified / sum(counts)
    sizes = range(1, MOST_SAMPLES)
    at = bisect_left(sizes, True, key=lambda n: _upper_limit(share * n, n, delta) <= target)
    return sizes[at] if at < len(sizes) else None


def band_width(n: int, delta: float) -> float:
    """τ of the one-sided Dvoretzky-Kiefer-Wolfowitz inequality, which needs δ ≤ 1/2."""
    return math.sqrt(-math.log(min(delta, 0.5)) / (2 * n))


def risk_band(radii: NDArray[np.float64], eps: float, delta: float) -> float:
    """An upper bound on the risk at `eps` that holds for every ε at once.

    `radii` are proven lower bounds on each sample's distance to an error.
    """
    exposed = len(radii) - int(np.count_nonzero(radii > eps))
    return min(1.0, exposed / len(radii) + band_width(len(radii), delta))


def shift_risk(radii: NDArray[np.float64], eps: float, delta: float) -> float:
    """An upper bound on the risk under any label-preserving shift that moves inputs by `eps` on average.

    A fractional knapsack spends n·ε on the smallest radii first.
    """
    n, prices = len(radii), np.sort(np.where(radii > 0, radii, 0))
    spent = np.cumsum(prices)
    whole = int(np.searchsorted(spent, n * eps, side="right"))
    if whole == n:
        return 1.0
    left = n * eps - (spent[whole - 1] if whole else 0)
    return min(1.0, float(whole + left / prices[whole]) / n + band_width(n, delta))
