"""Labels that come apart from the features: the file of --labels, or the y of a pair."""

from __future__ import annotations

from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.readers.data.columns import locate, named_label, value_columns
from advaudit.readers.data.labels import hot_columns
from advaudit.readers.data.options import DataOptions
from advaudit.readers.data.sources import open_values, reading
from advaudit.readers.data.table import Table


def read_labels(source: Any, options: DataOptions, count: int) -> tuple[NDArray[Any], str]:
    """The labels of `count` samples, and what messages call them."""
    name = str(source) if isinstance(source, str | PathLike) else "The labels"
    with reading(name):
        found = open_values(source, name, options.y_key)
        return (_from_table(found, options.label, count) if isinstance(found, Table) else found), name


def _from_table(table: Table, label: str | None, count: int) -> NDArray[Any]:
    columns = value_columns(table) or [table.width - 1]
    column = named_label(table, columns) if label is None else locate(table, label, "--label")
    if column is not None or len(columns) == 1:
        (y,) = table.whole([columns[0] if column is None else column])
        # Above a column of words, a header shows only by being one row too many and by not recurring.
        heading = table.header is None and len(y) == count + 1 and isinstance(y[0], str) and y[0] not in y[1:]
        return y[1:] if heading else y
    if table.header is None and len(columns) == count and len(table.head(columns[:1])[0]) == 1:
        return np.concatenate(table.whole(columns))  # all on one line
    hot, _ = table.read(columns)
    if table.header is None:
        return hot
    # Named one-hot columns can be in any order, so each stands for the class that it is named after.
    return np.array([table.header[at] for at in columns], object)[hot_columns(hot, table.name)]
