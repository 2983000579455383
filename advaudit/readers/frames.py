"""Rows as a live estimator takes them: with its categories as they were, and its column names."""

import importlib
import importlib.util
from collections.abc import Mapping, Sequence

import numpy as np

from advaudit.core.aliases import Array
from advaudit.core.columns import InputColumn


def as_table(
    x: Array,
    columns: Sequence[InputColumn] | None,
    names: Sequence[str] | None,
    types: Mapping[int, type[np.generic]] | None = None,
) -> object:
    """A copy, since a scaler with copy=False writes into its input. `types` narrows some columns."""
    cells = [_cells(*pair) for pair in zip(columns or [InputColumn()] * x.shape[1], x.T, strict=True)]
    cells = [one.astype(types[at]) if types and at in types else one for at, one in enumerate(cells)]
    if names is None or not importlib.util.find_spec("pandas"):
        return np.stack(cells, 1)
    pandas = importlib.import_module("pandas")  # left to infer a type for text, it would turn None into NaN
    series = (pandas.Series(one, dtype=one.dtype) for one in cells)
    return pandas.DataFrame(dict(zip(names, series, strict=True)))


def _cells(column: InputColumn, values: Array) -> Array:
    if column.role != "category":
        return values.copy()
    unseen = len(column.categories)
    cells = np.array([*column.categories, "(unseen)", None if column.missing_is_none else np.nan], object)
    return np.asarray(cells[np.nan_to_num(values.clip(max=unseen), nan=unseen + 1).astype(int)])
