"""How to read the data. Imports neither numpy nor torch, so that usage errors answer at once."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike


@dataclass(frozen=True)
class DataOptions:
    scale: float | None = None  # divide the data by this
    mean: tuple[float, ...] | None = None  # one number, or one a channel or feature
    std: tuple[float, ...] | None = None
    label: str | None = None  # the label column: a name, or a position from 0
    labels: str | PathLike[str] | None = None  # a file of labels
    x_key: str | None = None
    y_key: str | None = None
    drop: tuple[str, ...] = ()  # columns that are not features: names, or positions from 0
    classes: tuple[str, ...] | None = None  # the label of each model output
    layout: str | None = None  # "chw" or "hwc"
    training_data: bool = False
    limit: int | None = None
    seed: int = 0
