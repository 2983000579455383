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
        points = _as_the_model_takes(points, x, model, threat)
        size = batch_size(model.function.width, "cpu")
        for part in (points[start : start + size] for start in range(0, len(points), size)):
            scores = model.function.forward(part)
            finite = ~part.isinf().any(1) & scores.isfinite().all(1)
            try:
                model.runtime.predict(part[finite].numpy(), scores[finite].numpy())
            except Overflow:  # the limit of the runtime's arithmetic, and no sign of a misreading
                continue
            except InputError as error:
                raise InputError(f"{error} This was found on {where}, not on the data itself.") from error


def _as_the_model_takes(points: Tensor, x: Tensor, model: Classifier, threat: Threat) -> Tensor:
    """Give points, two for each sample, their sample's categories and missing cells, and whole numbers."""
    x = x.repeat_interleave(2, 0)
    if threat.has_whole_numbers:
        points = threat.representable(x, points, model.dtype).where(threat.whole, points)
    fixed = x.isnan()
    if model.columns is not None:
        # An integer input that the threat leaves fixed has still been moved among the random inputs.
        points = points.round().where(torch.tensor([column.whole for column in model.columns]), points)
        fixed |= torch.tensor([not column.movable for column in model.columns])
    return x.where(fixed, points)


def _allowed_points(x: Tensor, threat: Threat, random: np.random.Generator) -> Tensor:
    """Return for each sample an extreme point of its allowed set, and a point on the way to another."""
    region = threat.region(x, x.new_full((len(x),), threat.eps), torch.float64)
    perturbations = region.minimise(torch.from_numpy(random.normal(size=(len(x), 2, threat.dim))))[1]
    perturbations[:, 1] *= torch.from_numpy(random.random((len(x), 1)))
    return threat.input_map.perturb(x[:, None], perturbations).flatten(0, 1)


def _dense_points(x: Tensor, threat: Threat, random: np.random.Generator) -> Tensor:
    """Return points in a box around the samples, and corners of it. Every feature varies, blank or not."""
    low, high = x.nan_to_num(torch.inf).amin(0), x.nan_to_num(-torch.inf).amax(0)
    low, high = low.nan_to_num(0, 0, 0), high.nan_to_num(0, 0, 0)  # of a column without a value
    widths = high - low
    usual = float(widths[widths > 0].median()) if widths.any() else 1.0
    room = widths.where(widths > 0, usual) / 2 + threat.eps * threat.reach
    low, high = threat.clamp(low - room), threat.clamp(high + room)
    shares = torch.from_numpy(random.random((2, *x.shape)))
    shares[1].round_()
    return (low + shares * (high - low)).transpose(0, 1).flatten(0, 1)
