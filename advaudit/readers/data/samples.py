"""Features and labels as a file holds them, and what all the data readers share."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.core.columns import InputColumn
from advaudit.core.dataset import Stored
from advaudit.errors import InputError
from advaudit.readers.files import in_units

MAX_DATA_BYTES = 32 * 2**30  # of a data file, and of the numbers that it holds
CHUNK_NUMBERS = 2**20
LABEL_NAMES = {"label", "labels", "target", "targets", "class", "y", "y true", "y test", "class label"}


@dataclass(frozen=True, eq=False)
class Samples:
    name: str  # what messages call the source
    x: Stored
    y: NDArray[Any] | None = None
    columns: tuple[str, ...] | None = None  # the features' names, in the order of `x`
    training: bool = False  # stored under a key such as x_train
    notes: tuple[str, ...] = ()
    specs: tuple[InputColumn, ...] | None = None  # how the model takes each column, in the order of `x`
    order: NDArray[np.int64] | None = None  # as in Dataset, if the columns were matched by name
    other_columns: tuple[str, ...] = ()
    places: tuple[int, ...] = ()  # of the columns of `x` in a table. Any others are absent from it.
    sha256: str | None = None  # of a source that is not one file

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.x.shape[1:] or (1,)


def chunks(x: Stored) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield chunks of samples as matrices in the stored dtype, each after the number of its first row."""
    dim = math.prod(x.shape[1:])
    step = max(1, CHUNK_NUMBERS // dim)
    return ((start, x[start : start + step].reshape(-1, dim)) for start in range(0, len(x), step))


def check_size(name: str, size: int) -> None:
    """Refuse `size` bytes of numbers before they are allocated."""
    if size > MAX_DATA_BYTES:
        raise InputError(
            f"{name}: declares {in_units(size)} of numbers, above the limit of {in_units(MAX_DATA_BYTES)}. "
            "Save a random subsample of the rows."
        )


def fold(name: str) -> str:
    """Normalise a name for comparison, ignoring case, spacing and Unicode form."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def listing(items: Iterable[object], most: int = 12) -> str:
    """List values for a message, with long lists and long texts cut short."""
    shown = [repr(item[:40]) if isinstance(item, str) else str(item) for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")
