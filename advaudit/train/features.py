"""Where the features lie and how much they vary, so that training does not depend on their units."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.core.dataset import Dataset
from advaudit.readers.data.statistics import feature_statistics
from advaudit.threats.threat import Threat

DEVIATIONS = 4  # a feature's extent, in standard deviations, where outliers make its range larger


class FeatureUnits(NamedTuple):
    centre: Tensor
    unit: Tensor  # the natural size of a weight on each feature; 0 for a constant one


def measure_features(data: Dataset, threat: Threat) -> FeatureUnits:
    """Measure each unit: 1 / the feature's extent, or 1 / the adversary's reach in it if that is larger."""
    mean, deviation, span = feature_statistics(data)
    # A feature that is rarely set has a tiny deviation, which must not make its weights large.
    extent = torch.maximum(torch.minimum(span, DEVIATIONS * deviation), span / DEVIATIONS)
    reach = 2 * threat.eps * threat.reach
    return FeatureUnits(mean, torch.where(extent > 0, 1 / torch.maximum(extent, reach), 0))
