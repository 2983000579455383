"""Which few adversarial examples to keep."""

import numpy as np
from numpy.typing import NDArray


def across_classes(labels: NDArray[np.int64], most: int) -> NDArray[np.int64]:
    """Return up to `most` positions, ascending: the first of each class, then the second, and so on."""
    by_class = labels.argsort(kind="stable")
    ordered = labels[by_class]
    rank = np.empty(len(labels), np.int64)
    rank[by_class] = np.arange(len(labels)) - np.searchsorted(ordered, ordered)
    return np.sort(rank.argsort(kind="stable")[:most])
