"""What a report says about the threat."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from advaudit.options import CHOICES
from advaudit.results.schema import NotNegative, Schema, Unbounded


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
    feature_scale: str | None
    """std, range, a file's name, or array."""
    feature_scale_sha256: str | None
    """The hash of the multipliers."""
    feature_scale_factors: tuple[NotNegative, ...] | None
    """The multipliers, flat, in the data's order."""
