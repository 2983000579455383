"""--mean and --std, which become the model's first step."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.errors import InputError
from advaudit.families.registry import family_of
from advaudit.readers.data.layout import MAX_COLOURS, Alignment


def _normalisation(
    alignment: Alignment, mean: Sequence[float] | None, std: Sequence[float] | None
) -> tuple[Tensor, Tensor]:
    """Return a mean and a standard deviation for each model input."""
    means = _per_feature(0.0 if mean is None else mean, alignment, "--mean")
    stds = _per_feature(1.0 if std is None else std, alignment, "--std")
    if not (stds > 0).all():
        raise InputError(
            f"--std holds {float(stds.min()):g}. The data is divided by it: give numbers above 0."
        )
    return means, stds


def normalised(
    model: Classifier, alignment: Alignment, mean: Sequence[float] | None, std: Sequence[float] | None
) -> Classifier:
    """Return the model with the normalisation as its first step."""
    if mean is None and std is None:
        return model
    return family_of(model).normalised(*_normalisation(alignment, mean, std))


def _per_feature(given: Sequence[float] | float, alignment: Alignment, flag: str) -> Tensor:
    """Broadcast one value, or one for each channel, to the model's inputs."""
    values = np.asarray(given, np.float64).reshape(-1)
    if not np.isfinite(values).all():
        raise InputError(f"{flag} holds NaN or infinity. Give finite numbers.")
    shape, count, dim = alignment.shape, len(values), math.prod(alignment.shape)
    if count in (1, dim):
        return torch.from_numpy(np.resize(values, dim))
    if len(shape) == 1 and alignment.layout and 0 < count <= MAX_COLOURS and dim % count == 0:
        shape = (count, dim // count) if alignment.layout == "chw" else (dim // count, count)
    ends = {"chw": [0], "hwc": [len(shape) - 1], None: [0, len(shape) - 1]}[alignment.layout]
    axes = [axis for axis in ends if shape[axis] == count]
    if len(axes) != 1:
        hint = "" if alignment.layout else " (with --layout to say where they are)"
        raise InputError(
            f"{flag} has {count} values, and the model's input has shape {alignment.shape}. Give one value, "
            f"one for each channel{hint}, "
            f"or one for each of the {dim} features."
        )
    along = values.reshape([count if axis == axes[0] else 1 for axis in range(len(shape))])
    return torch.from_numpy(np.broadcast_to(along, shape).flatten())
