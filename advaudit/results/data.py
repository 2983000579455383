"""What a report says about the data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from advaudit.options import CHOICES
from advaudit.results.counts import Label
from advaudit.results.schema import Schema


@dataclass(frozen=True)
class DataInfo:
    path: str | None
    """The file, as given; null for arrays."""
    sha256: str | None
    """The file's hash."""
    n: int
    """Samples audited."""
    independent: int
    """The independent draws among them, on which the bounds rest: n, or the distinct rows if the rows
    are copies."""
    dim: int
    """The number of features of each sample."""
    held_out: bool
    """False if the model saw this data."""
    low: float
    """The smallest feature value, in the units of ε."""
    high: float
    """The largest feature value."""
    scale: float
    """What the stored values were divided by."""
    layout: Annotated[str, Schema(enum=CHOICES["layout"])] | None
    """`--layout` as given."""
    subsampled: bool
    """Whether `--limit` left rows out."""
    rows_sha256: str
    """The hash of the row numbers used, which tells two subsamples apart."""
    features_sha256: str
    """The hash of those rows' features as stored, in a file or in memory."""
    labels_sha256: str
    """The hash of those rows' labels, as the model's classes name them."""
    notes: tuple[str, ...]
    """How the file was read."""
    source: tuple[Label, ...] | None = None
    """The true classes that `--source` chose."""
    self_labelled: bool = False
    """Whether the labels are the model's own answers on the unchanged samples."""
