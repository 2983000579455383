"""Where each feature lies and how much it varies, from one pass over the samples."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.core.dataset import Dataset


class FeatureStatistics(NamedTuple):
    """Each field has a float64 for each feature, in the model's order and the units of ε."""

    mean: Tensor
    std: Tensor
    range: Tensor


def feature_statistics(data: Dataset) -> FeatureStatistics:
    """Missing cells are left out. A column that has nothing else gets zeros."""
    # Measuring from a feature's first value keeps a large offset from cancelling, and a constant exactly 0.
    origin = data.take(slice(1))[0]
    count, total, squares, low, high = torch.zeros(5, data.dim, dtype=torch.float64)
    for part in data.batches():
        x = data.take(part)
        missing = x.isnan()
        if origin.isnan().any():
            first = x.gather(0, missing.byte().argmin(0, keepdim=True))[0]
            origin = torch.where(origin.isnan(), first, origin)
        x = x.sub_(origin).masked_fill_(missing, 0)
        low, high = low.minimum(x.amin(0)), high.maximum(x.amax(0))
        count, total, squares = count + len(x) - missing.sum(0), total + x.sum(0), squares + x.square().sum(0)
    count = count.clamp(min=1)
    mean = total / count
    return FeatureStatistics(
        origin.nan_to_num() + mean, (squares / count - mean.square()).clamp(min=0).sqrt(), high - low
    )
