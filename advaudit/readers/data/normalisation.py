"""--mean and --std, which become the model's first step."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.errors import InputError
from advaudit.readers.data.layout import MAX_COLOURS, Fit


def _normalisation(
    fit: Fit, mean: Sequence[float] | None, std: Sequence[float] | None
) -> tuple[Tensor, Tensor]:
    """One mean and one deviation for each model input."""
    means, stds = (
        _spread(0.0 if mean is None else mean, fit, "--mean"),
        _spread(1.0 if std is None else std, fit, "--std"),
    )
    if not (stds > 0).all():
        raise InputError(
            f"--std holds {float(stds.min()):g}. The data is divided by it: give numbers above 0."
        )
    return means, stds


def normalised(
    model: Classifier, fit: Fit, mean: Sequence[float] | None, std: Sequence[float] | None
) -> Classifier:
    return model if mean is None and std is None else model.normalised(*_normalisation(fit, mean, std))


def _spread(given: Sequence[float] | float, fit: Fit, flag: str) -> Tensor:
    values = np.asarray(given, np.float64).reshape(-1)
    if not np.isfinite(values).all():
        raise InputError(f"{flag} holds NaN or infinity. Give finite numbers.")
    shape, count, dim = fit.shape, len(values), math.prod(fit.shape)
    if count in (1, dim):
        return torch.from_numpy(np.resize(values, dim))
    if len(shape) == 1 and fit.layout and 0 < count <= MAX_COLOURS and dim % count == 0:
        shape = (count, dim // count) if fit.layout == "chw" else (dim // count, count)
    ends = {"chw": [0], "hwc": [len(shape) - 1], None: [0, len(shape) - 1]}[fit.layout]
    axes = [axis for axis in ends if shape[axis] == count]
    if len(axes) != 1:
        raise InputError(
            f"{flag} has {count} values, and the model's input has shape {fit.shape}. Give one value, "
            f"one for each channel{' (with --layout to say where they are)' * (fit.layout is None)}, "
            f"or one for each of the {dim} features."
        )
    along = values.reshape([count if axis == axes[0] else 1 for axis in range(len(shape))])
    return torch.from_numpy(np.broadcast_to(along, shape).flatten())
