"""The floating type in which scikit-learn takes each step, when a table's columns differ in type.

A transformer turns the columns that it is given into one array, of a type that they all fit.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from advaudit.core.curves import CurvedStep
from advaudit.core.preprocessing import Feature, Preprocessing
from advaudit.core.steps import Cast, Impute, Lookup, Step

ColumnTypes = Sequence[np.dtype[Any]]

_NARROW = (np.float16, np.float32)
_FLOAT64 = np.dtype(np.float64)


def has_narrow_floats(types: ColumnTypes) -> bool:
    return any(one in _NARROW for one in set(types))


def _floating(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype in _NARROW else _FLOAT64


def _result_type(step: Step, given: np.dtype[Any]) -> np.dtype[Any]:
    """numpy takes the logarithm of an int8 in float16, and that of an int16 in float32."""
    if isinstance(step, Cast):
        return np.dtype(step.dtype)
    if isinstance(step, Impute):
        return given
    if isinstance(step, CurvedStep) and step.is_numpy_function:
        return np.promote_types(given, np.float16)
    return _floating(given)


class _Typing:
    """Follows the columns' types through the steps and the arrays of some preprocessing."""

    def __init__(self, preprocessing: Preprocessing, types: ColumnTypes) -> None:
        self._columns = preprocessing.columns
        self._types = [one if one.kind in "biuf" else _FLOAT64 for one in types]
        self._array_types: list[np.dtype[Any]] = []
        for array in preprocessing.arrays:
            common = np.result_type(*{self.held_in(one, len(one.steps)) for one in array.features})
            self._array_types.append(_floating(common) if array.floating else common)

    def held_in(self, feature: Feature, steps: int) -> np.dtype[Any]:
        """A feature's type after its first so many steps."""
        if arrays := [array for after, array in feature.arrays if after == steps]:
            return self._array_types[arrays[-1]]
        if not steps:
            return self._types[feature.column]
        last = feature.steps[steps - 1]
        if isinstance(last, Lookup) and not self._columns[feature.column].movable:
            return _FLOAT64
        return _result_type(last, self.held_in(feature, steps - 1))

    def computed_in(self, feature: Feature, at: int) -> np.dtype[Any]:
        """The floating type of one step. Integers take that of the first step that computes with them."""
        given = self.held_in(feature, at)
        if given.kind == "f" or at == len(feature.steps):
            return _floating(given)
        if isinstance(step := feature.steps[at], Impute):
            return self.computed_in(feature, at + 1)
        return _FLOAT64 if isinstance(step, Cast) else _result_type(step, given)


def with_casts(preprocessing: Preprocessing, types: ColumnTypes) -> Preprocessing:
    """The steps on float64 cells that give the library's results on columns of these types."""
    typing = _Typing(preprocessing, types)
    # A narrow column that one branch needs in its own type is rounded to that for every branch.
    rounded = {
        one.column
        for one in preprocessing.features
        if types[one.column] in _NARROW and typing.computed_in(one, 0) in _NARROW
    }

    def cast(feature: Feature) -> Feature:
        if not preprocessing.columns[feature.column].movable:
            return Feature(feature.column, feature.steps)
        typed = Feature(feature.column)
        if feature.column in rounded:
            typed = typed.then(Cast(types[feature.column].type))
        for at in range(max(1, len(feature.steps))):
            if (dtype := typing.computed_in(feature, at).type) != typed.dtype:
                typed = typed.then(Cast(dtype))
            typed = typed.then(*feature.steps[at : at + 1])
        return typed

    features, checked = (tuple(map(cast, part)) for part in (preprocessing.features, preprocessing.checked))
    return replace(preprocessing, features=features, checked=checked, arrays=())
