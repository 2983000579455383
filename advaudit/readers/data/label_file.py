"""Labels that come apart from the features: the file of --labels, or the y of a pair."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.errors import InputError
from advaudit.options import DataOptions
from advaudit.readers.data.columns import is_identifier, locate, named_label, value_columns
from advaudit.readers.data.identifiers import pair_rows, shared_columns
from advaudit.readers.data.labels import hot_columns
from advaudit.readers.data.samples import Samples
from advaudit.readers.data.sources import open_values, reading
from advaudit.readers.data.table import Table


def read_labels(
    source: Any, options: DataOptions, samples: Samples, data: Table | None
) -> tuple[Samples, str]:
    """Return the labelled samples, and what messages call the labels. `data` is the samples' table."""
    name = str(source) if isinstance(source, str | PathLike) else "The labels"
    with reading(name):
        found = open_values(source, name, options.y_key)
        if not isinstance(found, Table):
            return replace(samples, y=found), name
        columns = _label_columns(found, options.label, shared_columns(found, data, samples))
        y = _from_table(found, columns, len(samples.x))
        rows, notes = pair_rows(found, columns, data, samples)
    return replace(samples, y=y if rows is None else y[rows], notes=(*samples.notes, *notes)), name


def _label_columns(table: Table, label: str | None, shared: Container[int]) -> list[int]:
    """Choose the label column, or several one-hot columns. Those `shared` with the data identify the rows."""
    columns = value_columns(table) or [table.width - 1]
    column = named_label(table, columns) if label is None else locate(table, label, "--label")
    if column is not None:
        return [column]
    if table.header and any(table.header[at] for at in columns):
        columns = [at for at in columns if table.header[at]]  # spreadsheets leave empty columns
    if all(at in shared and is_identifier(table, at) for at in columns):
        raise InputError(f"{table.name}: holds identifiers and no labels. Add a column 'label'.")
    return [at for at in columns if at not in shared] or columns


def _from_table(table: Table, columns: list[int], count: int) -> NDArray[Any]:
    if len(columns) == 1:
        (y,) = table.whole(columns)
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
