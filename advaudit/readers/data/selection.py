"""Which columns of a table are the model's inputs, and which one is the label."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from advaudit.core.classifier import Classifier
from advaudit.errors import InputError
from advaudit.options import DataOptions
from advaudit.readers.data.columns import (
    SAMPLE_ROWS,
    column_titles,
    is_identifier,
    is_index,
    is_text,
    label_by_values,
    locate,
    named_label,
    without_index,
)
from advaudit.readers.data.layout import find_columns, has_column
from advaudit.readers.data.samples import fold, listing
from advaudit.readers.data.table import Table

_PLACEHOLDER = re.compile(r"(?:f|x|column|col|feature|input)? ?(\d+)")


class ChosenColumns(NamedTuple):
    inputs: list[int | None]  # the column of each model input; None for an unused one that the table lacks
    label: int | None
    named: bool  # the header names the columns
    matched: bool  # the inputs were found by name, and not taken in the table's order
    notes: list[str]


def sample_shape(table: Table, options: DataOptions, labelled: bool) -> tuple[int]:
    """Estimate the number of features, for a model that does not fix its input."""
    if options.features:
        return (len(options.features),)
    free = without_index(table, _kept(table, options))
    if options.self_label:
        labelled = options.label is None and named_label(table, free) is None
    count = len(free) if labelled else len(free) - 1
    return (max(1, count),)


def choose_columns(
    table: Table, options: DataOptions, model: Classifier | None, labelled: bool
) -> ChosenColumns:
    """Find the features, and the label too unless the samples are `labelled` from elsewhere."""
    if not table.has_numbers:
        raise InputError(
            f"{table.name}: has no rows of numbers, and only a numeric column can move. "
            "Save one sample a row, as CSV or TSV, with at least one such column."
        )
    kept = _kept(table, options)
    wanted = _model_names(table, model)
    named = has_names(table.header, wanted or ())
    label = None if labelled or options.label is None else locate(table, options.label, "--label")
    free = [column for column in kept if column != label]
    find_label = not labelled and label is None
    inputs = _listed_inputs(table, options.features, free, model) if options.features else None
    if inputs is None and model and wanted and named:
        inputs = _named_inputs(table, free, model)
    if inputs is not None:
        features = [column for column in inputs if column is not None]
        rest = sorted(set(free).difference(features))
        if find_label and (label := named_label(table, rest)) is None and not options.self_label:
            label = label_by_values(table, without_index(table, rest), model)
    elif (
        find_label and (label := named_label(table, free)) is None and _has_label(table, free, options, model)
    ):
        features = _features(table, free, model, with_label=True)
        label = label_by_values(table, features, model)
        features.remove(label)
    else:
        features = _features(table, [column for column in free if column != label], model, with_label=False)
    if not features:
        raise InputError(f"{table.name}: no column is left for the features. Check the delimiter and --drop.")
    evident = label is None or options.label or options.self_label
    notes = [] if evident or label is None else [f"The labels are column {table.title(label)}."]
    if ignored := [at for at in sorted(set(kept).difference(features, [label])) if not is_index(table, at)]:
        notes.append(f"Columns that are not features were left out: {column_titles(table, ignored)}.")
    if model and inputs is None and bool(wanted) != named:
        notes.append(
            f"Features were taken in column order, as the {'data' if wanted else 'model'} has no names."
        )
    if not (wanted or inputs) and (identifiers := [at for at in features if is_identifier(table, at)]):
        notes.append(
            f"{column_titles(table, identifiers)} counts as a feature, as the model needs that many columns."
        )
    return ChosenColumns(inputs or [*features], label, named, inputs is not None, notes)


def _model_names(table: Table, model: Classifier | None) -> tuple[str, ...] | None:
    """The names to look for. Those that only count the inputs (f0, f1, …) need not be in the table."""
    if model is None or not (names := model.feature_names):
        return None
    counts = [(match := _PLACEHOLDER.fullmatch(fold(name))) and int(match[1]) for name in names]
    if counts == list(range(len(names))) and not any(has_column(name, table.header or ()) for name in names):
        return None
    return names


def _listed_inputs(
    table: Table, listed: Sequence[str], free: list[int], model: Classifier | None
) -> list[int | None]:
    """The columns of --features."""
    if model and len(listed) != (needed := math.prod(model.input_shape)):
        names = f" ({listing(model.feature_names)})" if model.feature_names else ""
        raise InputError(
            f"--features names {len(listed)} columns, and the model takes {needed}{names}. "
            "Name one column for each of its inputs, in its order."
        )
    columns = [locate(table, reference, "--features") for reference in listed]
    for at, column in enumerate(columns):
        if column not in free or column in columns[:at]:
            problem = "is named twice" if column in free else "is also given to --label or --drop"
            raise InputError(f"{table.name}: column {table.title(column)} of --features {problem}.")
    return [*columns]


def _named_inputs(table: Table, free: list[int], model: Classifier) -> list[int | None]:
    """The columns that have the model's names. Those that it does not read may be absent."""
    assert table.header and model.feature_names
    names = [table.header[column] for column in free]
    unused = {at for at, spec in enumerate(model.columns or ()) if spec.role == "unused"}
    needed = {
        at: name for at, name in enumerate(model.feature_names) if at not in unused or has_column(name, names)
    }
    taken = [table.header[column] for column in sorted(set(range(table.width)).difference(free))]
    for name in needed.values() if taken else ():
        if has_column(name, taken) and not has_column(name, names):
            raise InputError(
                f"{table.name}: the model reads column {name!r}, so --drop and --label cannot take it."
            )
    remedy = "Add them, or name the data's own columns in the model's order with --features."
    places = dict(zip(needed, find_columns(list(needed.values()), names, table.name, remedy), strict=True))
    return [free[places[at]] if at in places else None for at in range(len(model.feature_names))]


def _has_label(table: Table, columns: list[int], options: DataOptions, model: Classifier | None) -> bool:
    """Whether to look for labels among columns of which none is named so. --self-label needs none."""
    if not options.self_label:
        return True
    if model is None:
        return False
    spare = without_index(table, columns)
    return len(spare) - (bool(spare) and _counts_rows(table, spare[0])) > math.prod(model.input_shape)


def _kept(table: Table, options: DataOptions) -> list[int]:
    dropped = {locate(table, reference, "--drop") for reference in options.drop}
    return [column for column in range(table.width) if column not in dropped]


def has_names(header: Sequence[str] | None, wanted: Sequence[str] = ()) -> bool:
    """False for a header that only numbers the columns, unless the model's names are those numbers."""
    if not header:
        return False
    return 2 * sum(name.isdigit() for name in header) < len(header) or bool(
        wanted and set(wanted) <= set(header)
    )


def _counts_rows(table: Table, column: int) -> bool:
    (cells,) = table.head([column])
    values = np.array([table.number(cell) for cell in cells[:SAMPLE_ROWS]], np.float64)
    return len(values) > 2 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _features(table: Table, columns: list[int], model: Classifier | None, with_label: bool) -> list[int]:
    """Return the feature columns, with the label among them if `with_label`.

    An index is always left out. Identifiers, a row counter and text are left out, in that order, while there
    are more columns than the model takes.
    """
    columns = [column for column in columns if not is_index(table, column)]
    needed = None if model is None else math.prod(model.input_shape) + with_label
    if len(columns) == needed:
        return columns
    fewer = without_index(table, columns)
    if len(fewer) != needed and fewer and _counts_rows(table, fewer[0]):
        fewer = fewer[1:]
    if needed is None:
        return fewer
    takes_text = model is not None and not all(spec.movable for spec in model.columns or ())
    if len(fewer) > needed and not with_label and not takes_text:
        fewer = [at for at, cells in zip(fewer, table.head(fewer), strict=True) if not is_text(table, cells)]
    if len(fewer) == needed:
        return fewer
    if len(columns) > needed:
        remedy = "Leave out those that are not features with --drop, or list the features with --features."
    elif with_label and len(columns) == needed - 1:
        remedy = "If the labels are in another file, give it with --labels."
    elif not takes_text and sum(is_text(table, cells) for cells in table.head(columns)) > with_label:
        remedy = "If an encoder runs before the model, give it with --preprocess."
    else:
        remedy = "Check that the data belongs to this model."
    what = "columns" if with_label else "feature columns"
    titles = f" ({column_titles(table, columns)})" if table.header else ""
    takes = f"{needed - 1} features beside the label" if with_label else f"{needed} features"
    raise InputError(
        f"{table.name}: has {len(columns)} {what}{titles}, and the model takes {takes}. {remedy}"
    )
