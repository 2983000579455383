"""The feature columns of a table, each read as the model takes it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from advaudit.core.classifier import Classifier
from advaudit.core.columns import InputColumn
from advaudit.errors import InputError
from advaudit.options import DataOptions
from advaudit.readers.data.categories import CategoryCoder, unread_numbers
from advaudit.readers.data.columns import is_text
from advaudit.readers.data.samples import Samples
from advaudit.readers.data.selection import choose_columns
from advaudit.readers.data.table import CellReader, Table, from_columns

_DROP = "Correct it, encode the column as numbers, or leave it out with --drop."
_NEEDED = (
    "The model takes a number there: correct the cell, or, if an encoder runs before the model, give it "
    "with --preprocess."
)
_ABSENT = InputColumn("unused", ("",))


def read_table(
    table: Table, options: DataOptions, model: Classifier | None, labelled: bool, any_cells: bool = False
) -> Samples:
    """Read the features, and the label too unless the samples are `labelled` from elsewhere.

    With `any_cells` there is no model: columns of text become categories, and any cell may be missing.
    """
    chosen = choose_columns(table, options, model, labelled)
    features = sorted(column for column in chosen.inputs if column is not None)
    specs: Sequence[InputColumn] | None = None
    if model and model.columns:
        by_column = dict(zip(chosen.inputs, model.columns, strict=True))
        specs = [by_column[column] for column in features]
    elif any_cells:
        specs = _inferred(table, features)
    samples = _read(table, features, chosen.label, specs, _NEEDED if model else _DROP)
    names = tuple(table.header[at] for at in features) if chosen.named and table.header else None
    places = {column: at for at, column in enumerate(features)}
    order = [-1 if column is None else places[column] for column in chosen.inputs]
    if absent := [at for at, place in enumerate(order) if place < 0]:
        assert model and model.feature_names and names and samples.specs
        for extra, at in enumerate(absent):
            order[at] = len(features) + extra
        names += tuple(model.feature_names[at] for at in absent)
        padded = np.pad(samples.x[:], ((0, 0), (0, len(absent))))
        samples = replace(samples, x=padded, specs=(*samples.specs, *[_ABSENT] * len(absent)))
    return replace(
        samples,
        columns=names,
        places=tuple(features),
        other_columns=tuple(name for at, name in enumerate(table.header or ()) if at not in places),
        order=np.array(order, np.int64) if chosen.matched else None,
        notes=(*table.notes, *chosen.notes, *samples.notes),
    )


def read_array(samples: Samples, model: Classifier | None, any_cells: bool = False) -> Samples:
    """Read an array whose columns may hold categories, as a table without a header."""
    x, specs = samples.x, model.columns if model else None
    if not isinstance(x, np.ndarray) or x.ndim != 2 or not x.size:
        return samples
    if specs and len(specs) != x.shape[1]:
        raise InputError(
            f"{samples.name}: the samples have {x.shape[1]} columns, and the model takes {len(specs)}. "
            "Give the columns that it was trained on, before any encoding."
        )
    if specs and all(spec.role in ("number", "code") for spec in specs) and x.dtype.kind in "biuf":
        return replace(samples, specs=specs)
    if not (specs or any_cells):
        return samples
    table = replace(from_columns(samples.name, [""] * x.shape[1], list(x.T)), header=None)
    table = replace(table, is_written=x.dtype.kind in "SU")  # NumPy has turned numbers and gaps into text
    features = range(x.shape[1])
    read = _read(table, features, None, specs or _inferred(table, features), _NEEDED)
    return replace(samples, x=read.x, specs=read.specs, notes=(*samples.notes, *read.notes))


def _inferred(table: Table, features: Sequence[int]) -> list[InputColumn]:
    return [
        InputColumn("category" if is_text(table, cells) else "number", (), True, True)
        for cells in table.head(features)
    ]


def _read(
    table: Table, features: Sequence[int], label: int | None, specs: Sequence[InputColumn] | None, remedy: str
) -> Samples:
    if specs is None:
        return Samples(table.name, *table.read(features, label, remedy=remedy))
    by_column = dict(zip(features, specs, strict=True))
    unused = [column for column, spec in by_column.items() if spec.role == "unused"]
    heads = zip(unused, table.head(unused), strict=True)
    numeric = {column for column, cells in heads if not is_text(table, cells)}
    coders = {
        column: CategoryCoder(table, column, spec)
        for column, spec in by_column.items()
        if spec.role == "category" or (spec.role == "unused" and column not in numeric)
    }
    readers: dict[int, CellReader] = {**dict.fromkeys(numeric, unread_numbers(table)), **coders}
    x, y = table.keeping_text(coders).read(features, label, readers, remedy)
    found = tuple(coders[column].spec if column in coders else by_column[column] for column in features)
    notes = tuple(note for coder in coders.values() for note in coder.notes)
    return Samples(table.name, x, y, notes=notes, specs=found)
