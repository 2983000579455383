"""Each feature's smallest and largest value, and whether it holds whole numbers."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.core.dataset import Dataset

LARGEST_WHOLE = 2.0**52  # beyond it, float64 cannot count in steps of 1


class FeatureRanges(NamedTuple):
    """Each field has one entry for each feature, in the model's order. Missing cells are left out."""

    low: Tensor  # in the units of ε; above `high` if every cell is missing
    high: Tensor
    whole: Tensor  # in the data file, before --scale


def feature_ranges(data: Dataset) -> FeatureRanges:
    low = torch.full((data.dim,), math.inf, dtype=torch.float64)
    high, whole = -low, torch.ones(data.dim, dtype=torch.bool)
    for part in data.batches():
        x = data.take(part)
        low, high = low.minimum(x.nan_to_num(math.inf).amin(0)), high.maximum(x.nan_to_num(-math.inf).amax(0))
        whole &= ~has_fraction(x, data.scale).any(0)
    return FeatureRanges(low, high, whole)


def has_fraction(x: Tensor, scale: float) -> Tensor:
    """Return which values, in the units of ε, are no whole numbers in a data file that has this --scale."""
    counts = (x * scale).round_()
    return ((counts / scale != x) | (counts.abs() > LARGEST_WHOLE)) & ~x.isnan()
