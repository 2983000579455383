"""How many samples got each verdict."""

from __future__ import annotations

from typing import NamedTuple

Label = str | int | float | bool


class Counts(NamedTuple):
    misclassified: int
    attacked: int
    certified: int
    undecided: int
