"""The relative entropy of two coins, its inverse, and the prices of choices. All are in nats."""

import math
from collections.abc import Iterable

from advaudit.results.uniform import KlTerms

BOUNDS_TRIED = 2  # they share δ equally, whether or not both apply
_ERROR = 1e-12  # covers the rounding in `kl`


class NotCovered(Exception):
    """A bound does not apply. The message is a clause that says why."""


def kl(p: float, q: float) -> float:
    """kl(p ‖ q), for p ≤ q."""
    if q >= 1:
        return math.inf if p < 1 else 0.0
    return (p * math.log(p / q) if p else 0.0) + (1 - p) * (math.log1p(-p) - math.log1p(-q))


def upper_limit(candidate: KlTerms, n: int) -> float:
    """The bound for n samples, rounded up and at most 1. A term that is NaN gives 1."""
    low, high, allowed = candidate.empirical, 1.0, candidate.nats / n * (1 + _ERROR) + _ERROR
    if not low < 1:
        return 1.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (low, middle) if kl(candidate.empirical, middle) > allowed else (middle, high)
    return min(1.0, high / candidate.divisor * (1 + _ERROR))


def samples_needed(candidates: Iterable[KlTerms], target: float) -> float:
    """The least n at which a candidate would reach `target` if its terms stayed as they are, or ∞."""
    gains = (
        (one.nats, kl(one.empirical, top))
        for one in candidates
        if one.empirical < (top := target * one.divisor)
    )
    return min((nats / gain for nats, gain in gains if gain > 0), default=math.inf)


def natural_price(number: float) -> float:
    """−ln of the weight 1 / ((j + 1)(j + 2)). These weights add up to 1 over j = 0, 1, 2, …"""
    return math.log((number + 1) * (number + 2))


def integer_price(number: int) -> float:
    """As `natural_price`, with the integers in the order 0, −1, 1, −2, …"""
    return natural_price(2 * abs(number) - (number < 0))
