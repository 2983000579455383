"""Where the features lie and how much they vary, so that training does not depend on their units."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.dataset import Dataset
from advaudit.threat import Threat

DEVIATIONS = 4  # a feature's extent, in standard deviations, where outliers make its range larger


class Features(NamedTuple):
    centre: Tensor
    unit: Tensor  # the natural size of a weight on each feature; 0 for a constant one


def measure_features(data: Dataset, threat: Threat) -> Features:
    """A unit is 1 / the feature's extent, or 1 / the adversary's reach in it if that is larger."""
    origin = data.take(slice(1))[0]
    total, squares, low, high = torch.zeros(4, data.dim, dtype=torch.float64)
    for part in data.batches():
        x = data.take(part) - origin
        total, squares = total + x.sum(0), squares + x.square().sum(0)
        low, high = torch.minimum(low, x.amin(0)), torch.maximum(high, x.amax(0))
    mean = total / len(data)
    deviation = (squares / len(data) - mean.square()).clamp(min=0).sqrt()
    # A feature that is rarely set has a tiny deviation, which must not make its weights large.
    extent = torch.maximum(torch.minimum(high - low, DEVIATIONS * deviation), (high - low) / DEVIATIONS)
    reach = 2 * threat.eps * (torch.ones_like(extent) if threat.scale is None else threat.scale)
    return Features(origin + mean, torch.where(extent > 0, 1 / torch.maximum(extent, reach), 0))
