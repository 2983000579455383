"""One bound's part of a report, in a form that every renderer can show without knowing the bound."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple


class Row(NamedTuple):
    """A term of a bound, or a total of terms. The value is an upper bound, so renderers round it up."""

    symbol: str  # such as "T1"; empty for a total
    name: str
    formula: str
    value: float | None  # None if it does not apply, or is beyond float64
    share: float | None = None  # of the sum of the terms


@dataclass(frozen=True)
class Section:
    """All strings are plain text that the renderer still has to escape. The title holds no user's text."""

    title: str
    terms: tuple[Row, ...] = ()
    totals: tuple[Row, ...] = ()
    sentences: tuple[str, ...] = ()  # what the figures mean
    brief: tuple[str, ...] = ()  # what the short terminal report says in their place, if that differs
    constants: tuple[tuple[str, str], ...] = ()  # fine print: each symbol in the formulas, and its value
    fine_print: tuple[tuple[str, str], ...] = ()  # each a heading and a sentence
    source: str | None = None  # a sentence that cites the bound's authors
    skipped: str | None = None  # a sentence on why the bound does not apply; there are then no rows
    # The options that this bound alone reads, by name, and its headline figure, by JSON path.
    settings: dict[str, float | None] = field(default_factory=dict)
    figures: dict[str, float | None] = field(default_factory=dict)

    @property
    def is_sum(self) -> bool:
        """Whether the terms add up to the bound, so that each has a share of it."""
        return any(row.share is not None for row in self.terms)

    @property
    def rows(self) -> tuple[Row, ...]:
        return self.terms + self.totals
