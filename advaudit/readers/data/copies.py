"""Rows that were copied are not independent draws, so they must not narrow a confidence interval."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.core.dataset import Dataset, StreamedSamples
from advaudit.readers.data.hashing import row_hashes
from advaudit.readers.data.samples import chunks

PROBED_FEATURES = 8  # these are hashed first, since they usually tell the rows apart already
SAMPLED_NUMBERS = 2**22  # this many values of the distinct rows decide whether data is discrete
WIDEST_MEAN_GAP = 100  # between a feature's whole numbers; beyond it they are measurements, such as prices
GRID_TOLERANCE = 0.01  # of a step
# Features that depend on each other, as one-hot columns do, have more entropy one by one than together.
# This much more is put down to dependence, for whole numbers and flags, and for data with fractions.
SPARE_BITS_WHOLE, SPARE_BITS_FRACTIONS = 32, 2


def mark_copies(data: Dataset) -> Dataset:
    """Mark equal rows as copies if most distinct rows recur and the data is not discrete."""
    stored = data.stored
    if isinstance(stored, StreamedSamples):
        hashes = row_hashes([stored.hashes()], np.float32)
    elif _many_are_unique(data):
        return data
    else:
        exact = np.float32 if np.can_cast(stored.dtype, np.float32) else np.float64
        hashes = row_hashes((part for _, part in chunks(stored)), exact)
    _, first, originals, counts = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    repeated = int(np.count_nonzero(counts > 1))
    if 2 * repeated <= len(counts):
        return data
    sampled = first[: max(100, SAMPLED_NUMBERS // data.dim)]  # the order of the hashes is a random one
    if isinstance(stored, np.ndarray) and _is_discrete(stored[sampled].reshape(-1, data.dim), len(counts)):
        return data
    note = (
        f"Of the {len(data):,} rows only {len(counts):,} are distinct, and {repeated:,} of those occur more "
        "than once. They count as copies, so confidence bounds rest on the number of distinct rows."
    )
    return replace(data, originals=originals, notes=(*data.notes, note))


def _many_are_unique(data: Dataset) -> bool:
    """Whether a few features show a third of the rows to be unique. Most distinct rows cannot recur then."""
    probed = np.linspace(0, data.dim - 1, min(data.dim, PROBED_FEATURES)).astype(np.int64)
    hashes = row_hashes((part[:, probed] for _, part in chunks(data.stored)), np.float64)
    return 3 * int(np.count_nonzero(np.unique(hashes, return_counts=True)[1] == 1)) >= len(data)


def _is_discrete(rows: NDArray[Any], distinct: int) -> bool:
    """Whether independent draws could repeat, judged by `rows` of the `distinct` ones.

    Every feature must be discrete, and together they must allow few enough rows. The pixels of an image are
    discrete too, but they allow so many images that none is drawn twice.
    """
    bits, spare = 0.0, SPARE_BITS_WHOLE
    for feature in rows.T:
        levels, counts = np.unique(feature.astype(np.float64), return_counts=True)
        levels = levels[~np.isnan(levels)]  # a gap adds to the entropy, and has no place on a grid
        if len(levels) <= 1:
            continue
        whole = np.array_equal(levels, np.rint(levels))
        if not _has_few_levels(levels, whole, len(rows)):
            return False
        bits -= float(counts @ np.log2(counts / len(rows))) / len(rows)
        if not whole and len(levels) > 2:
            spare = SPARE_BITS_FRACTIONS
    return distinct > 1 and bits <= 2 * math.log2(distinct) + spare


def _has_few_levels(levels: NDArray[np.float64], whole: bool, rows: int) -> bool:
    """Whether a feature with these sorted values is a count or a category, even after scaling."""
    span = levels[-1] - levels[0]
    if 2 * len(levels) <= rows or (whole and span <= WIDEST_MEAN_GAP * len(levels)):
        return True
    step = np.diff(levels).min()
    if rows <= 2 or span / 2 >= step * len(levels):
        return False
    # The values fill at least half of a grid. They are discrete if they all lie on it.
    places = (levels - levels[0]) / span * np.rint(span / step)
    return bool(np.abs(places - np.rint(places)).max() <= GRID_TOLERANCE)
