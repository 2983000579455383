"""From what the user gives to a Model, a Dataset and a Threat that fit each other."""

from __future__ import annotations

from os import PathLike
from typing import Any

import numpy as np
import torch

from advaudit.dataset import Dataset
from advaudit.errors import InputError
from advaudit.model import Model
from advaudit.readers.data.labels import match_labels, with_classes
from advaudit.readers.data.layout import fit_shape
from advaudit.readers.data.normalisation import normalised
from advaudit.readers.data.options import DataOptions
from advaudit.readers.data.sources import open_data
from advaudit.readers.data.values import checked, covering_clip
from advaudit.readers.files import existing_file, sha256
from advaudit.readers.models import read_model
from advaudit.threat import Threat


def load(model: Any, data: Any, options: DataOptions, trust_pickle: bool = False) -> tuple[Model, Dataset]:
    path = existing_file(data) if isinstance(data, str | PathLike) else None
    samples = checked(open_data(path or data, options, False), options.scale)
    read = read_model(model, trust_pickle=trust_pickle, sample_shape=samples.sample_shape)
    read = with_classes(read, options.classes)
    fit = fit_shape(samples.sample_shape, read.input_shape, options.layout, samples.name)
    y, notes = match_labels(samples.y, read.rule.classes, samples.name)
    rows = np.arange(len(y))
    if options.limit and options.limit < len(y):
        rows = np.sort(np.random.default_rng(options.seed).choice(len(y), options.limit, replace=False))
    dataset = Dataset(
        samples.x[rows],
        torch.from_numpy(y[rows]),
        rows,
        options.scale or 1.0,
        fit.order,
        not (options.training_data or samples.training),
        path and str(path),
        path and sha256(path),
        None,
        (*samples.notes, *fit.notes, *notes),
    )
    return normalised(read, fit, options.mean, options.std), dataset


def make_threat(data: Dataset, norm: str, eps: float, clip: Any = None, feature_scale: Any = None) -> Threat:
    if feature_scale is not None:
        raise InputError("--feature-scale is not read yet.")
    return Threat(norm, eps, data.dim, None if clip is None else covering_clip(data, *clip))
