"""How a model takes each column of a table."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from advaudit.results.counts import Label


@dataclass(frozen=True)
class InputColumn:
    """One raw input column. Only a "number" can be moved by the adversary.

    A sample holds a "number" or a "code" (a number that names a category) as it is, a "category" as its
    position in `categories`, and a missing cell as NaN. The model does not read an "unused" column.
    """

    role: Literal["number", "code", "category", "unused"] = "number"
    categories: tuple[Label, ...] = ()  # a category that is not among them gets a position past the end
    accepts_unknown: bool = False  # the model answers for such a category, and does not raise an error
    accepts_missing: bool = False
    missing_is_none: bool = False  # it was fitted on None for a missing cell, which NaN does not stand for
    whole: bool = False  # the model takes it as an integer, so it moves only by whole numbers

    @property
    def movable(self) -> bool:
        return self.role == "number"
