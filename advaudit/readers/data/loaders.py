"""A torch DataLoader or Dataset.

It is read once, into a temporary file. A second pass could give other samples, as it does after shuffling or
a random transform, and a verdict would then be about a sample that was never seen again.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset, IterableDataset, RandomSampler, SequentialSampler, Subset

from advaudit.errors import InputError
from advaudit.readers.data.arrays import FEATURE_KEYS, LABEL_KEYS
from advaudit.readers.data.memory import as_array
from advaudit.readers.data.samples import Samples, check_size, listing


def is_loader(data: object) -> bool:
    return isinstance(data, DataLoader | Dataset)


def indexed_length(data: object) -> int:
    """How many items `only_items` can choose from. It is 0 for data that has to be read in order."""
    if type(data) is DataLoader and data.batch_size and not data.drop_last:
        sampler = data.sampler
        shuffles = type(sampler) is RandomSampler and not sampler.replacement
        count = indexed_length(data.dataset) if shuffles or type(sampler) is SequentialSampler else 0
        return count if isinstance(sampler, Sized) and count and len(sampler) == count else 0
    is_indexed = isinstance(data, Dataset) and not isinstance(data, IterableDataset)
    return len(data) if is_indexed and isinstance(data, Sized) else 0


def only_items(data: Any, rows: list[int]) -> Any:
    """The same kind of data with only these items, in this order."""
    if not isinstance(data, DataLoader):
        return Subset(data, rows)
    kept = ("batch_size", "collate_fn", "num_workers", "worker_init_fn", "multiprocessing_context")
    return DataLoader(Subset(data.dataset, rows), **{name: getattr(data, name) for name in kept})


def read_loader(data: Any, x_key: str | None, y_key: str | None) -> Samples:
    name = f"The {type(data).__name__}"
    labels: list[NDArray[Any]] = []
    first, rows = None, 0
    with tempfile.TemporaryFile() as file:
        for item in _items(data, name):
            x, y = (
                part if part is None else as_array(part, name) for part in _parts(item, x_key, y_key, name)
            )
            assert x is not None
            if not isinstance(data, DataLoader) or data.batch_sampler is None:
                x, y = x[None], y if y is None else y[None]
            first = x if first is None else first
            if x.dtype.kind not in "biuf" or (x.shape[1:], x.dtype) != (first.shape[1:], first.dtype):
                raise InputError(
                    f"{name}: sample {rows} has shape {x.shape[1:]} and type {x.dtype}. Give it a transform "
                    "that makes every sample a tensor of numbers with one shape and type."
                )
            rows += len(x)
            check_size(name, file.tell() + x.nbytes)
            file.write(x.tobytes())
            labels += [] if y is None else [y.copy()]  # a view would keep a worker's shared memory open
        if first is None or not file.tell():
            raise InputError(f"{name}: holds no samples.")
        file.flush()
        stored = np.memmap(file, first.dtype, "r", shape=(rows, *first.shape[1:])).view(np.ndarray)
    dataset = getattr(data, "dataset", data)
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    return Samples(
        name,
        stored,
        np.concatenate(labels) if labels else None,
        training=getattr(dataset, "train", None) is True,  # as torchvision's MNIST and CIFAR say it
        notes=_notes(data, rows),
    )


def _items(data: Any, name: str) -> Iterator[Any]:
    try:
        if isinstance(data, DataLoader | IterableDataset):
            yield from data
        else:
            yield from (data[at] for at in range(len(data)))
    except Exception as error:  # the user's own code runs here
        raise InputError(f"{name}: reading it raised {type(error).__name__}: {error}") from error


def _parts(item: Any, x_key: str | None, y_key: str | None, name: str) -> tuple[Any, Any]:
    """Split an item into its features and its label, which may be None."""
    if isinstance(item, Mapping):
        features = [
            key for key in item if (key == x_key if x_key else key in {*FEATURE_KEYS, "pixel_values", "img"})
        ]
        labels = [key for key in item if (key == y_key if y_key else key in LABEL_KEYS)]
        if len(features) != 1 or len(labels) > 1 or (y_key and not labels):
            raise InputError(f"{name}: its items have the keys {listing(item)}. Choose with x_key and y_key.")
        return item[features[0]], item[labels[0]] if labels else None
    if isinstance(item, tuple | list):
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def _notes(data: Any, rows: int) -> tuple[str, ...]:
    if not isinstance(data, DataLoader) or isinstance(data.dataset, IterableDataset):
        return ()
    if isinstance(data.sampler, SequentialSampler) and not data.drop_last:
        return ()
    return (f"The rows are the {rows:,} samples that the DataLoader gave in one pass, in that order.",)
