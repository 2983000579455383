"""Check the reading of a model against its own runtime, away from the clean data.

The data alone can hide a misreading: a blank border hides a wrong padding, and positive features hide a wrong
slope below zero. An adversary is not so confined.
"""

import numpy as np
import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset
from advaudit.core.work import batch_size
from advaudit.errors import InputError, Overflow
from advaudit.threats.threat import Threat

_WORK = 2**27  # multiplications for each of the four kinds of points
_FEWEST, _MOST = 4, 64  # points of each kind


def probe(model: Classifier, data: Dataset, threat: Threat) -> None:
    """Raise InputError if the runtime contradicts the reading on seeded points near or far from the data."""
    if model.runtime is None:
        return
    random = np.random.default_rng(0)
    count = min(max(_WORK // max(model.function.work, 1), _FEWEST), _MOST)
    x = data.take(torch.from_numpy(np.resize(random.permutation(len(data)), count)))
    for where, points in (
        ("points that the adversary may reach", _allowed_points(x, threat, random)),
        ("random inputs", _dense_points(x, threat, random)),
    ):
        with np.errstate(over="ignore"):
            points = torch.from_numpy(points.numpy().astype(model.dtype)).double()
        size = batch_size(model.function.width, "cpu")
        for part in (points[start : start + size] for start in range(0, len(points), size)):
            scores = model.function.forward(part)
            finite = part.isfinite().all(1) & scores.isfinite().all(1)
            try:
                model.runtime.predict(part[finite].numpy(), scores[finite].numpy())
            except Overflow:  # the limit of the runtime's arithmetic, and no sign of a misreading
                continue
            except InputError as error:
                raise InputError(f"{error} This was found on {where}, not on the data itself.") from error


def _allowed_points(x: Tensor, threat: Threat, random: np.random.Generator) -> Tensor:
    """Return for each sample an extreme point of its allowed set, and a point on the way to another."""
    region = threat.region(x, x.new_full((len(x),), threat.eps), torch.float64)
    perturbations = region.minimise(torch.from_numpy(random.normal(size=(len(x), 2, threat.dim))))[1]
    perturbations[:, 1] *= torch.from_numpy(random.random((len(x), 1)))
    return threat.input_map.perturb(x[:, None], perturbations).flatten(0, 1)


def _dense_points(x: Tensor, threat: Threat, random: np.random.Generator) -> Tensor:
    """Return points in a box around the samples, and corners of it. Every feature varies, blank or not."""
    low, high = x.amin(0), x.amax(0)
    widths = high - low
    usual = float(widths[widths > 0].median()) if widths.any() else 1.0
    room = widths.where(widths > 0, usual) / 2 + threat.eps * threat.reach
    low, high = threat.clamp(low - room), threat.clamp(high + room)
    shares = torch.from_numpy(random.random((2, *x.shape)))
    shares[1].round_()
    return (low + shares * (high - low)).flatten(0, 1)
