"""Confidence limits for a fixed model on held-out data, under the 0-1 loss."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainccinv, betaincinv

from advaudit.results.counts import Counts
from advaudit.results.holdout import Interval

QUANTILE_ERROR = 1e-12  # relative; the limits move outwards by this much
MOST_SAMPLES = 10**9
Rows = NDArray[np.int64] | slice
ALL = slice(None)


def interval(counts: Counts, delta: float, distinct: Counts | None = None) -> Interval:
    """Clopper-Pearson limits that hold the adversarial risk with probability at least 1 − δ.

    Undecided samples count as correct in the lower limit and as errors in the upper. If the rows are
    copies, `distinct` counts each of them once, and only those are draws. Nobody knows whether a row's
    number of copies is its weight or an accident, so the limits cover both readings.
    """
    draws = distinct or counts
    views, n = (counts, draws), sum(draws)
    if not n:
        return Interval(0.0, 1.0)
    fewest = min((view.misclassified + view.attacked) * n / sum(view) for view in views)
    most = max((sum(view) - view.certified) * n / sum(view) for view in views)
    lower = float(betaincinv(fewest, n - fewest + 1, delta / 2)) if fewest else 0.0
    return Interval(lower * (1 - QUANTILE_ERROR), _upper_limit(most, n, delta))


def attack_interval(counts: Counts, delta: float, distinct: Counts | None = None) -> Interval:
    """Limits on the share of inputs on which this audit's search finds an error. They prove no robustness."""
    return interval(counts.all_decided("certified"), delta, distinct and distinct.all_decided("certified"))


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


def risk_band(radii: NDArray[np.float64], eps: float, delta: float, distinct: Rows = ALL) -> float:
    """An upper bound on the risk at `eps` that holds for every ε at once.

    `radii` are proven lower bounds on each sample's distance to an error. If the rows are copies,
    `distinct` picks one of each, and the bound covers both readings, as in `interval`.
    """
    return _with_band(_uncertified_share, radii, eps, delta, distinct)


def shift_risk(radii: NDArray[np.float64], eps: float, delta: float, distinct: Rows = ALL) -> float:
    """An upper bound on the risk under any label-preserving shift that moves inputs by `eps` on average."""
    return _with_band(_transportable_share, radii, eps, delta, distinct)


def _with_band(
    share: Callable[[NDArray[np.float64], float], float],
    radii: NDArray[np.float64],
    eps: float,
    delta: float,
    distinct: Rows,
) -> float:
    draws = radii[distinct]
    views = [radii] if len(draws) == len(radii) else [radii, draws]
    return min(1.0, max(share(view, eps) for view in views) + band_width(len(draws), delta))


def _uncertified_share(radii: NDArray[np.float64], eps: float) -> float:
    return (len(radii) - int(np.count_nonzero(radii > eps))) / len(radii)


def _transportable_share(radii: NDArray[np.float64], eps: float) -> float:
    """The share of samples that a total movement of n·ε can make errors: a fractional knapsack."""
    n, distances = len(radii), np.sort(np.where(radii > 0, radii, 0))
    spent = np.cumsum(distances)
    whole = int(np.searchsorted(spent, n * eps, side="right"))
    if whole == n:
        return 1.0
    left = n * eps - (spent[whole - 1] if whole else 0)
    return float(whole + left / distances[whole]) / n
