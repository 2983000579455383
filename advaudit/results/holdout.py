"""Confidence limits from held-out data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from advaudit.results.schema import Schema, Share


class Interval(NamedTuple):
    lower: Annotated[Share, Schema(description="Counts undecided samples as correct.")]
    upper: Annotated[Share, Schema(description="Counts undecided samples as errors.")]


@dataclass(frozen=True)
class ShiftRisk:
    upper: Share
    """Holds at 1 − δ on its own."""
