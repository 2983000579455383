"""The floating type in which scikit-learn takes each step, when a table's columns differ in type.

A transformer turns the columns that it is given into one array, of a floating type that they all fit.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from advaudit.core.preprocessing import Feature, Preprocessing
from advaudit.core.steps import Cast, Lookup, Step

ColumnTypes = Sequence[np.dtype[Any]]

_NARROW = (np.float16, np.float32)


def has_narrow_floats(types: ColumnTypes) -> bool:
    return any(one in _NARROW for one in set(types))


def _floating(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype in _NARROW else np.dtype(np.float64)


def with_casts(preprocessing: Preprocessing, types: ColumnTypes) -> Preprocessing:
    """The steps on float64 cells that give the library's results on columns of these types."""
    held: dict[Feature, np.dtype[Any]] = {}

    def type_of(feature: Feature) -> np.dtype[Any]:
        if feature in held:
            return held[feature]
        if not feature.steps:
            own = types[feature.column]
            return own if own.kind in "biuf" else np.dtype(np.float64)
        if isinstance(last := feature.steps[-1], Cast):
            return np.dtype(last.dtype)
        if isinstance(last, Lookup) and not preprocessing.columns[feature.column].movable:
            return np.dtype(np.float64)
        return type_of(Feature(feature.column, feature.steps[:-1]))

    for array in preprocessing.arrays:
        common = np.result_type(*set(map(type_of, array)))
        held |= dict.fromkeys(array, _floating(common))

    def cast(feature: Feature) -> Feature:
        steps: list[Step] = []
        for at in range(max(1, len(feature.steps))):
            dtype = _floating(type_of(Feature(feature.column, feature.steps[:at]))).type
            if dtype != Feature(0, tuple(steps)).dtype:
                steps.append(Cast(dtype))
            steps += feature.steps[at : at + 1]
        return Feature(feature.column, tuple(steps))

    features = (
        cast(one) if preprocessing.columns[one.column].movable else one for one in preprocessing.features
    )
    return replace(preprocessing, features=tuple(features), arrays=())
