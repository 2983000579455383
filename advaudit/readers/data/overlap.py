"""Signs that data is not held out: the digest that `advaudit train` stored, or an SVC's support vectors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset
from advaudit.core.linear_maps import identity
from advaudit.families.network.builder import Builder
from advaudit.families.network.model import Network
from advaudit.readers.data.hashing import rows_digest
from advaudit.readers.data.values import rounding

TOLERANCE = 1e-5  # relative: data, scaler and vectors may have been through float32 or printed to 6 digits


def detect_training_data(model: Classifier, data: Dataset) -> Dataset:
    """Mark the data as not held out if the model has its digest, or half the support vectors occur in it."""
    if data.held_out and model.training_digests and rows_digest(data) in model.training_digests:
        note = "This is the data that `advaudit train` fitted the model on, so it is not held out."
        return replace(data, held_out=False, notes=(*data.notes, note))
    if model.support_vectors is None or not data.held_out:
        return data
    front, vectors = model.support_vectors
    if isinstance(front, Network) and len(front.layers) == 1 and data.columns is None:
        found = _count_found(front, vectors, data.take, data)
    else:  # the steps before the SVM are not one affine map, so the rows are compared after them
        size = vectors.shape[1]
        builder = Builder(size)
        same = builder.finish(builder.linear(builder.input, identity(size)))
        found = _count_found(same, vectors, lambda part: front.forward(data.take(part)), data)
    if not found:
        return data
    held_out = 2 * found < len(vectors)
    verdict = "; so few may be chance duplicates" if held_out else ", so it is training data and not held out"
    note = f"{found:,} of the model's {len(vectors):,} support vectors occur in the data{verdict}."
    return replace(data, held_out=held_out, notes=(*data.notes, note))


def _count_found(front: Network, vectors: Tensor, take: Callable[[slice], Tensor], data: Dataset) -> int:
    """Count the `vectors` that equal front(x) for some sample x, up to rounding.

    Both are projected on one direction, and only pairs whose projections agree are compared in full.
    """
    (layer,) = front.layers
    ((_, op),) = layer.terms
    magnitude, error = op.map(torch.abs), max(TOLERANCE, rounding(data.stored.dtype))
    vectors, copies = vectors.unique(dim=0, return_counts=True)
    direction = torch.rand(vectors.shape[1], dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    direction /= vectors.abs().amax(0) + layer.bias.abs() + 1e-30  # no feature's units drown the others
    keys, rank = ((vectors - layer.bias) @ direction).sort()
    along, along_magnitude = op.backward(direction), magnitude.backward(direction)
    floor = layer.bias.abs() + vectors.abs().mean(0)  # entries that should be 0 still carry rounding
    found = torch.zeros(len(vectors), dtype=torch.bool)
    for part in data.batches(front.width):
        x = take(part)
        key, slack = x @ along, error * (x.abs() @ along_magnitude + floor @ direction)
        at, end = torch.searchsorted(keys, key - slack), torch.searchsorted(keys, key + slack, right=True)
        while (near := at < end).any():
            x, at, end = x[near], at[near], end[near]
            distance = (front.forward(x) - vectors[rank[at]]).abs()
            equal = (distance <= error * (magnitude.forward(x.abs()) + floor)).all(1)
            found[rank[at[equal]]] = True
            at = at + 1
    return int(copies[found].sum())
