"""An SVC's support vectors are training samples, so finding them in the data shows it is not held out."""

from __future__ import annotations

import torch
from torch import Tensor

from advaudit.dataset import Dataset
from advaudit.model import Network
from advaudit.readers.data.values import rounding

ROUNDINGS = 8  # the data, the scaler and the vectors may each have been rounded, or printed to 7 digits


def support_vectors_found(front: Network, vectors: Tensor, data: Dataset) -> int:
    """How many of `vectors` equal front(x) for some sample x, up to rounding.

    Both are projected on one direction, and only pairs whose projections agree are compared in full.
    """
    (layer,) = front.layers
    ((_, op),) = layer.terms
    magnitude, error = op.map(torch.abs), ROUNDINGS * rounding(data.stored.dtype)
    vectors, copies = vectors.unique(dim=0, return_counts=True)
    direction = torch.rand(vectors.shape[1], dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    direction /= vectors.abs().amax(0) + layer.bias.abs() + 1e-30  # no feature's units drown the others
    keys, rank = ((vectors - layer.bias) @ direction).sort()
    along, along_magnitude = op.backward(direction), magnitude.backward(direction)
    floor = layer.bias.abs() + vectors.abs().mean(0)  # entries that should be 0 still carry rounding
    found = torch.zeros(len(vectors), dtype=torch.bool)
    for part in data.batches(front.width):
        x = data.take(part)
        key, slack = x @ along, error * (x.abs() @ along_magnitude + floor @ direction)
        at, end = torch.searchsorted(keys, key - slack), torch.searchsorted(keys, key + slack, right=True)
        while (near := at < end).any():
            x, at, end = x[near], at[near], end[near]
            distance = (front.forward(x) - vectors[rank[at]]).abs()
            found[rank[at[(distance <= error * (magnitude.forward(x.abs()) + floor)).all(1)]]] = True
            at = at + 1
    return int(copies[found].sum())
