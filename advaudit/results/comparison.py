"""The result of `advaudit compare`. Its fields are those of its JSON output."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from advaudit.results.counts import Label
from advaudit.results.document import document
from advaudit.results.formatting import number
from advaudit.results.gate import Gate


@dataclass(frozen=True)
class Side:
    """One of the two audits."""

    report: str
    model: str | None
    model_sha256: str | None
    effort: str
    date: str
    stopped: str | None


@dataclass(frozen=True)
class Change:
    old: float | None
    new: float | None
    change: float | None  # new − old

    @classmethod
    def between(cls, old: float | None, new: float | None) -> Change:
        return cls(old, new, None if old is None or new is None else new - old)


@dataclass(frozen=True)
class LayerChange:
    """The layers at one position. A name is None where that model has fewer."""

    old_name: str | None
    new_name: str | None
    spectral_norm: Change
    frobenius_norm: Change


@dataclass(frozen=True)
class ClassChange:
    """One class, by shares of its own samples."""

    label: Label
    n: int
    errors_found: Change
    not_certified: Change


@dataclass(frozen=True)
class Comparison:
    old: Side
    new: Side
    changes: Mapping[str, Change]  # by path in the JSON report
    layers: tuple[LayerChange, ...]
    gate: Gate
    notes: tuple[str, ...]
    classes: tuple[ClassChange, ...]

    def to_dict(self) -> dict[str, Any]:
        return document(**{item.name: getattr(self, item.name) for item in fields(self)})


def points(share: float, digits: int = 3) -> str:
    """A difference between two risks, in percentage points."""
    figure = number(share * 100.0, digits=digits)
    return f"{figure} point{'' if figure == '1' else 's'}"
