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
    origin = data.take(slice(1))[0]  # keeps a large offset from cancelling, and a constant exactly 0
    total, squares, low, high = torch.zeros(4, data.dim, dtype=torch.float64)
    for part in data.batches():
        x = data.take(part).sub_(origin)
        low, high = low.minimum(x.amin(0)), high.maximum(x.amax(0))
        total, squares = total + x.sum(0), squares + x.square().sum(0)
    mean = total / len(data)
    return FeatureStatistics(
        origin + mean, (squares / len(data) - mean.square()).clamp(min=0).sqrt(), high - low
    )
