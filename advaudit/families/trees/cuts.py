"""Turn each library's kind of split into cuts, which compare float64 inputs exactly.

A *cut* c parts the inputs x ≤ c from those above it. A split sends x left if an even number of its cuts
lie below x. So a threshold is one cut, and a set of categories has a cut at both ends of each member.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Floats = NDArray[np.float64]
LARGEST = float(np.finfo(np.float64).max)


def at_most(thresholds: ArrayLike, cast: DTypeLike = np.float64) -> Floats:
    """The cuts of the tests `cast(x) ≤ threshold`, where `cast` is float32 or float64."""
    exact = np.asarray(thresholds, np.float64)
    if np.dtype(cast) == np.float64:
        return exact
    with np.errstate(over="ignore", invalid="ignore"):
        low = exact.astype(np.float32)
        low = np.where(low > exact, np.nextafter(low, np.float32(-np.inf)), low)
        # In float32's rounding, infinity stands in the place of 2¹²⁸.
        ends = np.array([low, np.nextafter(low, np.float32(np.inf))], np.float64).clip(-(2.0**128), 2.0**128)
        middle = ends.mean(0)
        cuts = np.where(middle.astype(np.float32) > low, np.nextafter(middle, -np.inf), middle)
    return np.where(exact == np.inf, np.inf, cuts)


def below(thresholds: ArrayLike, cast: DTypeLike = np.float64) -> Floats:
    """The cuts of the tests `cast(x) < threshold`."""
    with np.errstate(over="ignore"):
        return at_most(np.nextafter(np.asarray(thresholds, np.float64), -np.inf), cast)


def left_within(starts: ArrayLike, ends: ArrayLike) -> Floats:
    """The cuts of a split that sends x left if start < x ≤ end for one of some disjoint ranges."""
    return simplified(np.r_[-np.inf, np.asarray(starts), np.asarray(ends)])


def equal_to(values: ArrayLike, cast: DTypeLike = np.float64) -> Floats:
    """The cuts of a split that sends x left if `cast(x)` is among the values."""
    members = np.unique(np.asarray(values, np.float64))
    return left_within(below(members, cast), at_most(members, cast))


def simplified(cuts: Floats) -> Floats:
    """The same split with its cuts sorted, and without pairs of equal ones."""
    values, counts = np.unique(cuts, return_counts=True)
    return np.compress(counts % 2 == 1, values)


def last_where(holds: Callable[[Floats], NDArray[np.bool_]], low: Floats, high: Floats) -> Floats:
    """For each entry, the largest float64 in [low, high) at which `holds` is true.

    It must be true at `low`, false at `high`, and change once between them. This bisects the bit patterns.
    """
    first, last = _flip_negatives(low.view(np.int64)), _flip_negatives(high.view(np.int64))
    while (first + 1 < last).any():
        middle = (first >> 1) + (last >> 1) + (first & last & 1)
        true = holds(_flip_negatives(middle).view(np.float64))
        first, last = np.where(true, middle, first), np.where(true, last, middle)
    return _flip_negatives(first).view(np.float64)


def _flip_negatives(bits: NDArray[np.int64]) -> NDArray[Any]:
    """Map the bits of floats to integers in the same order. The map is its own inverse."""
    return bits ^ ((bits >> 63) & (2**63 - 1))
