"""The cells at which the steps before the trees run without an error, as Box-Cox does only above zero."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from advaudit.core.curves import Power
from advaudit.core.preprocessing import Feature, Preprocessing
from advaudit.core.steps import Bins
from advaudit.families.trees.cuts import Floats
from advaudit.families.trees.folding import pieces


@dataclass(frozen=True, eq=False)
class Domain:
    """For some columns, ascending cuts. The model fails on a cell that has an odd number of them below it."""

    cuts: dict[int, Floats]

    @staticmethod
    def of(preprocessing: Preprocessing, takes_missing: bool) -> Domain:
        """`takes_missing` says whether the trees accept a NaN that a step makes of a number."""
        needed: dict[int, list[Feature]] = defaultdict(list)
        for feature in preprocessing.features:
            if not feature.is_reproducible:  # only curves have such a limit
                needed[feature.column] += _never_nan(feature, takes_missing)
        for feature in preprocessing.checked:
            needed[feature.column].append(feature)
        found = {}
        for column, features in needed.items():
            if features:
                starts, cells = pieces(features, np.empty(0))
                fails = np.isnan([feature.forward(cells) for feature in features]).any(0)
                found[column] = starts[np.diff(fails, prepend=False)]
        return Domain({column: cuts for column, cuts in found.items() if len(cuts)})

    def around(self, x: Floats) -> tuple[Floats, Floats]:
        """The ends of the longest stretch of valid cells that holds each cell. An invalid cell gets none."""
        lowest, highest = np.full(x.shape, -np.inf), np.full(x.shape, np.inf)
        for column, cuts in self.cuts.items():
            rows = np.flatnonzero(~np.isnan(x[:, column]))
            passed = np.searchsorted(cuts, x[rows, column])
            starts, ends = np.r_[-np.inf, np.nextafter(cuts, np.inf)], np.r_[cuts, np.inf]
            starts[1::2], ends[1::2] = np.inf, -np.inf
            lowest[rows, column], highest[rows, column] = starts[passed], ends[passed]
        return lowest, highest


def _never_nan(feature: Feature, takes_missing: bool) -> Iterator[Feature]:
    """The beginnings of a feature at which the library raises an error if a number has become NaN."""
    for at, step in enumerate(feature.steps):
        if isinstance(step, Bins):
            yield Feature(feature.column, feature.steps[:at])
        elif isinstance(step, Power) and step.box_cox:
            yield Feature(feature.column, feature.steps[: at + 1])
    if not takes_missing:
        yield feature
