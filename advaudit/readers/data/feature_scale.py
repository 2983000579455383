"""--feature-scale: a factor on ε for each feature."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from advaudit.core.dataset import Dataset
from advaudit.errors import InputError
from advaudit.readers.data.columns import is_text, value_columns
from advaudit.readers.data.layout import find_columns, squeeze
from advaudit.readers.data.sources import open_values, reading
from advaudit.readers.data.statistics import feature_statistics
from advaudit.readers.data.table import Table
from advaudit.readers.data.values import as_numbers
from advaudit.readers.files import existing_file

MAX_JSON_BYTES = 2**28


def feature_scales(data: Dataset, given: Any) -> Tensor:
    """One float64 factor for each feature, in the model's order."""
    name = f"--feature-scale {given}" if isinstance(given, str | PathLike) else "--feature-scale"
    if isinstance(given, str) and given in ("std", "range"):
        measured = feature_statistics(data.whole or data)  # the threat must not depend on the rows chosen
        scales = measured.std if given == "std" else measured.range
    else:
        with reading(name):
            scales = torch.from_numpy(_arranged(*_read(given, name), data, name).astype(np.float64))
    valid = scales.isfinite() & (scales >= 0)
    if not valid.all():
        at = int(valid.int().argmin())
        feature = (
            data.feature_names[at]
            if data.feature_names
            else at
            if data.order is None
            else int(data.order[at])
        )
        raise InputError(
            f"{name}: feature {feature!r} has the factor {scales[at]:g}. Give numbers from 0 up."
        )
    if not scales.any():
        raise InputError(
            f"{name}: every factor is 0, so nothing could move. Give some feature a factor above 0."
        )
    return scales


def _read(given: Any, name: str) -> tuple[NDArray[Any], Sequence[str] | None]:
    """The factors, and their features' names if it has them."""
    if isinstance(given, str | PathLike) and Path(given).suffix.lower() == ".json":
        given = json.loads(existing_file(given, MAX_JSON_BYTES).read_bytes())
        if not isinstance(given, dict | list):
            raise InputError(f"{name}: holds neither a list of factors nor an object of names and factors.")
    if hasattr(given, "to_dict") and getattr(given, "ndim", 0) == 1 and isinstance(given.index[0], str):
        given = given.to_dict()  # a pandas Series, such as frame.std()
    if isinstance(given, Mapping):
        return as_numbers(np.array(list(given.values())), name), list(map(str, given))
    found = open_values(given, name)
    if not isinstance(found, Table):
        return as_numbers(found, name), None
    if found.width == 2 and is_text(found, found.head([0])[0]):
        values, names = found.read([1], label=0)
        return values, None if names is None else [str(feature).strip() for feature in names]
    columns = value_columns(found) or [found.width - 1]
    values, _ = found.read(columns)
    named = found.header and len(values) == 1 and not all(found.header[at].isdigit() for at in columns)
    return values, [found.header[at] for at in columns] if named and found.header else None


def _arranged(values: NDArray[Any], names: Sequence[str] | None, data: Dataset, name: str) -> NDArray[Any]:
    if names is not None:
        if data.feature_names is None:
            raise InputError(
                f"{name}: names its features, and neither the data nor the model does. "
                "Give only the numbers, in the data's order."
            )
        return values.reshape(len(names))[find_columns(data.feature_names, names, name)]
    shape = data.stored.shape[1:]
    if squeeze(values.shape) not in (squeeze(shape), (data.dim,)):
        raise InputError(
            f"{name}: has {values.size} factors in shape {squeeze(values.shape)}, and a sample has shape "
            f"{shape}. Give one factor for each feature, in the data's order."
        )
    return values.reshape(-1) if data.order is None else values.reshape(-1)[data.order]
