"""Labelled samples, kept as they were stored and converted one batch at a time."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from advaudit.core.columns import InputColumn
from advaudit.results.counts import Label

BATCH_NUMBERS = 2**20


class StreamedSamples(ABC):
    """Pixels that stay in their files. Indexing decodes the samples asked for, and no others."""

    dtype: np.dtype[Any] = np.dtype(np.uint8)

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The number of samples, and then the shape of one."""

    @property
    @abstractmethod
    def settings(self) -> str:
        """Everything besides the files' bytes that the pixels depend on."""

    @abstractmethod
    def __getitem__(self, index: slice | NDArray[Any]) -> NDArray[Any]: ...

    @abstractmethod
    def select(self, index: NDArray[np.int64]) -> Self:
        """The samples at these positions, still undecoded."""

    @abstractmethod
    def hashes(self) -> NDArray[np.uint8]:
        """A row of bytes for each sample that identifies its file's content."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]


Stored = NDArray[Any] | StreamedSamples


@dataclass(frozen=True, eq=False)
class Dataset:
    stored: Stored  # (n, *shape), in the file's own dtype and layout
    y: Tensor  # (n,) class numbers, int64
    rows: NDArray[np.int64]  # (n,) each sample's row in the file, from 0
    scale: float = 1.0
    order: NDArray[np.int64] | None = None  # model feature i is flat stored feature order[i]
    held_out: bool = True
    path: str | None = None
    sha256: str | None = None
    feature_names: tuple[str, ...] | None = None  # in the model's order
    notes: tuple[str, ...] = ()  # sentences on how the file was read, and why it is not held out
    whole: Dataset | None = None  # all the rows of the file, if these are only some of them
    subsampled: bool = False  # the rows are a random draw from the file's
    # (n,) if the file consists of copies: equal rows share a number. None if each row is a draw of its own.
    originals: NDArray[np.int64] | None = None
    # In the model's order. Each has the model's categories, and after them those that only the data has.
    columns: tuple[InputColumn, ...] | None = None
    other_columns: tuple[str, ...] = ()  # the names in a table's header that are not features

    def __len__(self) -> int:
        return len(self.stored)

    @property
    def independent(self) -> int:
        """The number of independent draws among the rows: all of them, unless they are copies."""
        return len(self) if self.originals is None else len(np.unique(self.originals))

    def select(self, index: NDArray[np.int64]) -> Dataset:
        """The samples at these positions. They remember the whole file, on which features are measured."""
        return replace(
            self,
            stored=self.stored.select(index)
            if isinstance(self.stored, StreamedSamples)
            else self.stored[index],
            y=self.y[index],
            rows=self.rows[index],
            whole=self if self.whole is None else self.whole,
            originals=None if self.originals is None else self.originals[index],
        )

    @property
    def dim(self) -> int:
        return math.prod(self.stored.shape[1:])

    def take(self, index: slice | Tensor) -> Tensor:
        """Samples as flat float64 vectors, in the model's feature order and the units of ε."""
        x = self.stored[index if isinstance(index, slice) else index.numpy()].reshape(-1, self.dim)
        x = (x if self.order is None else x[:, self.order]).astype(np.float64, order="C")
        if self.scale != 1:
            np.divide(x, self.scale, out=x, where=self.numbers if self.columns else True)
        return torch.from_numpy(x)

    @property
    def numbers(self) -> NDArray[np.bool_]:
        """Which features are quantities, and neither categories nor unused, in the model's order."""
        return (
            np.array([column.movable for column in self.columns]) if self.columns else np.ones(self.dim, bool)
        )

    @property
    def stored_numbers(self) -> NDArray[np.bool_]:
        """As `numbers`, in the data's order."""
        return self.restore(self.numbers[None]).reshape(-1)

    def records(self, x: NDArray[Any]) -> list[list[Label | None]]:
        """Flat vectors in the model's order, as cells in the data's: text for a code, and None for a gap."""
        cells = x.astype(object)
        for at, column in enumerate(self.columns or ()):
            if column.categories and column.role != "code":
                codes = np.nan_to_num(x[:, at]).astype(np.int64)
                cells[:, at] = np.array(column.categories, object)[codes]
        cells[np.isnan(x)] = None
        records: list[list[Label | None]] = self.restore(cells).reshape(len(x), self.dim).tolist()
        return records

    def batches(self, width: int = 0) -> Iterator[slice]:
        """Slices small enough that `width` numbers a sample (at least its features) stay in the cache."""
        size = max(1, BATCH_NUMBERS // max(width, self.dim))
        return (slice(start, min(start + size, len(self))) for start in range(0, len(self), size))

    def restore(self, x: NDArray[Any]) -> NDArray[Any]:
        """Flat vectors in the model's order, back in the data's shape. They keep the units of ε."""
        return (x if self.order is None else x[:, self.order.argsort()]).reshape(-1, *self.stored.shape[1:])
