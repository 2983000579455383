"""What a report says about the threat."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from advaudit.options import CHOICES
from advaudit.results.counts import Label
from advaudit.results.schema import NotNegative, Schema, Unbounded

DIRECTIONS = ("both", "up", "down")


@dataclass(frozen=True)
class FeatureRule:
    feature: str | None
    """The feature's name or position, or null for all that are not listed."""
    budget: NotNegative = 1.0
    """Multiplies ε."""
    min: float | None = None
    """The lowest valid value."""
    max: float | None = None
    """The highest valid value."""
    direction: Annotated[str, Schema(enum=DIRECTIONS)] = "both"
    """The way in which it may move."""
    integer: bool = False
    """Whether it moves by whole numbers."""


@dataclass(frozen=True)
class ThreatInfo:
    norm: Annotated[str, Schema(enum=CHOICES["norm"])]
    """The norm in which changes are measured."""
    eps: float
    """The budget ε in that norm."""
    eps_b: Unbounded
    """ε_B, the ℓ2 radius of the allowed set."""
    clip: tuple[float, float] | None
    """The valid input range."""
    feature_scale: str | None = None
    """std, range, a file's name, or array."""
    feature_scale_sha256: str | None = None
    """The hash of the multipliers."""
    feature_scale_factors: tuple[NotNegative, ...] | None = None
    """The multipliers, flat, in the data's order."""
    file: str | None = None
    """The threat file."""
    rules: tuple[FeatureRule, ...] | None = None
    """The tables of the threat file."""
    file_sha256: str | None = None
    """The hash of what the threat file means for each feature, whatever its wording."""
    target: tuple[Label, ...] | None = None
    """The classes whose prediction counts as an error, or null for every wrong class."""
    fixed_columns: tuple[str, ...] = ()
    """The columns that the model takes as categories or does not read, and which never move."""
