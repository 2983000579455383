"""Hashes that recognise a row, or a set of rows, whatever file it came in."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.core.dataset import Dataset


def row_hashes(parts: Iterable[NDArray[Any]], dtype: type[np.floating[Any]]) -> NDArray[np.uint64]:
    """Return 64 bits for each row of these matrices, equal for rows that are equal as `dtype`.

    The hash is a sum of the row's 32-bit words with fixed pseudo-random factors. Model files store digests
    of it, so it must not change.
    """
    hashes, factors = [], None
    for part in parts:
        with np.errstate(over="ignore"):
            words = np.add(part, 0, dtype=dtype, order="C").view(np.uint32)  # adding 0 turns −0 into 0
        if factors is None:
            factors = np.frombuffer(hashlib.shake_256(b"advaudit").digest(8 * words.shape[1]), "<u8")
        hashes.append(np.einsum("ij,j->i", words, factors))
    return np.concatenate(hashes)


def rows_digest(data: Dataset) -> str:
    """Return the SHA-256 of the set of the file's rows, as float32 inputs and without their labels."""
    whole = data.whole or data
    hashes = np.sort(row_hashes((whole.take(part).numpy() for part in whole.batches()), np.float32))
    distinct = hashes[np.append(True, hashes[1:] != hashes[:-1])]
    return hashlib.sha256(distinct.astype("<u8").tobytes()).hexdigest()
