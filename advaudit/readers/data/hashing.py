"""Hashes that recognise a row, or a set of rows, whatever file it came in."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.core.dataset import Dataset, StreamedSamples
from advaudit.readers.data.table import narrowest


def row_hashes(parts: Iterable[NDArray[Any]], dtype: type[np.floating[Any]]) -> NDArray[np.uint64]:
    """Return 64 bits for each row of these matrices, equal for rows that are equal as `dtype`.

    The hash is a sum of the row's 32-bit words with fixed pseudo-random factors. Model files store digests
    of it, so it must not change.
    """
    hashes, factors = [], None
    for part in parts:
        with np.errstate(over="ignore"):
            values = np.add(part, 0, dtype=dtype, order="C")  # adding 0 turns −0 into 0
        values[np.isnan(values)] = np.nan  # a NaN has many bit patterns
        words = values.view(np.uint32)
        if factors is None:
            factors = np.frombuffer(hashlib.shake_256(b"advaudit").digest(8 * words.shape[1]), "<u8")
        hashes.append(np.einsum("ij,j->i", words, factors))
    return np.concatenate(hashes)


def identifying_parts(data: Dataset) -> Iterator[NDArray[Any]]:
    """Yield arrays that identify the samples, and are the same for any model that reads these columns.

    A category's code depends on the model, so it is replaced by its value or by a checksum of its text.
    """
    if isinstance(data.stored, StreamedSamples):
        yield from (data.stored.hashes(), np.frombuffer(data.stored.settings.encode(), np.uint8))
        return
    places = range(data.dim) if data.order is None else data.order.tolist()
    values = {
        place: np.array(
            [zlib.crc32(v.strip().encode()) if isinstance(v, str) else v for v in column.categories], float
        )
        for place, column in zip(places, data.columns or (), strict=False)
        if column.categories and column.role != "code"
    }
    dtype = (
        narrowest(np.concatenate(list(values.values())), data.stored.dtype) if values else data.stored.dtype
    )
    for part in data.batches():
        x = data.stored[part].astype(dtype, copy=bool(values))
        for place, value in values.items():
            known = ~np.isnan(x[:, place])
            x[known, place] = value[x[known, place].astype(np.int64)]
        yield x


def rows_digest(data: Dataset) -> str:
    """Return the SHA-256 of the set of the file's rows, as float32 inputs and without their labels."""
    whole = data.whole or data
    hashes = np.sort(row_hashes((whole.take(part).numpy() for part in whole.batches()), np.float32))
    distinct = hashes[np.append(True, hashes[1:] != hashes[:-1])]
    return hashlib.sha256(distinct.astype("<u8").tobytes()).hexdigest()
