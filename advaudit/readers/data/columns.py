"""What a table's column holds, judged by its name and its values: labels, an index, text or numbers."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from advaudit.core.classifier import Classifier
from advaudit.errors import InputError
from advaudit.readers.data.labels import is_class
from advaudit.readers.data.layout import find_columns
from advaudit.readers.data.samples import LABEL_NAMES, fold, listing
from advaudit.readers.data.table import Column, Table
from advaudit.results.counts import Label

_INDEX = re.compile(r"|unnamed: \d+(\.\d+)?|index level \d+|\.\.\.1")  # as pandas and R write them
_IDENTIFIER = re.compile(r"((sample|row|image) ?)?(id|index|idx|no\.|nr\.)|row|rownames|level 0")
SAMPLE_ROWS = 1000  # a column is classified by this many of its first rows
_LIKELY_LABELS = {"y", "digit", "species", "diagnosis", "outcome", "category", "result", "output"}


def locate(table: Table, reference: str, flag: str) -> int:
    """Return the column with this name, or else at this position from 0 (from the end if negative)."""
    reference = str(reference)
    if table.header and fold(reference) in map(fold, table.header):
        return find_columns([reference], table.header, table.name)[0]
    if re.fullmatch(r"-?[0-9]+", reference) and -table.width <= int(reference) < table.width:
        return int(reference) % table.width
    names = f"one of {listing(table.header)}, or " if table.header else ""
    raise InputError(
        f"{table.name}: has no column {reference!r}. "
        f"Give {flag} {names}a position from 0 to {table.width - 1}."
    )


def named_label(table: Table, columns: Sequence[int]) -> int | None:
    """Return the column that is named like a label. If there is a column x, then y is a coordinate."""
    if table.header is None:
        return None
    names = {column: fold(table.header[column]) for column in columns}
    found = [column for column, name in names.items() if name in LABEL_NAMES]
    if "x" in names.values():
        found = [column for column in found if names[column] != "y"]
    if len(found) > 1:
        raise _which_label(table, found)
    return found[0] if found else None


def value_columns(table: Table) -> list[int]:
    """Return every column that is neither an index nor an identifier."""
    return without_index(table, range(table.width))


def is_text(table: Table, cells: Column) -> bool:
    """Whether a column has at least as many words as numbers."""
    if cells.dtype.kind in "biuf":
        return False
    values = [table.number(cell) for cell in cells[:SAMPLE_ROWS]]
    return values.count(None) >= sum(value is not None and not math.isnan(value) for value in values)


def is_index(table: Table, column: int) -> bool:
    """Whether the column is a row index that pandas or R wrote."""
    if column in table.index or table.header is None:
        return column in table.index
    name = fold(table.header[column])
    return bool(_INDEX.fullmatch(name)) and (name != "" or not any(table.header[:column]))


def is_identifier(table: Table, column: int) -> bool:
    return table.header is not None and bool(_IDENTIFIER.fullmatch(fold(table.header[column])))


def without_index(table: Table, columns: Sequence[int]) -> list[int]:
    return [column for column in columns if not (is_index(table, column) or is_identifier(table, column))]


def label_by_values(table: Table, columns: list[int], model: Classifier | None) -> int:
    """Find the one column whose values can be labels. Without a header, it is text, the first or the last."""
    if not columns:
        raise InputError(f"{table.name}: has no column for the labels. Add one, or give --labels FILE.")
    if len(columns) == 1:
        return columns[0]
    classes = model.rule.classes if model else None
    head = dict(zip(columns, table.head(columns), strict=True))
    text = [column for column in columns if is_text(table, head[column])]
    candidates = columns if table.header else sorted({columns[0], columns[-1], *text})
    found = [column for column in candidates if _could_be_labels(table, head[column], classes)]
    likely = [at for at in columns if table.header and fold(table.header[at]) in _LIKELY_LABELS]
    if len(text) == 1 and (not found or text[0] in found + likely):
        return text[0]
    found = [column for column in found if column in likely] or found
    if len(found) > 1 and not table.header:
        # The corner of an image is 0 throughout, and 0 is also a class.
        values = {
            column: _values(table, cells) for column, cells in zip(found, table.whole(found), strict=True)
        }
        varied = [column for column in found if values[column] != {0}]
        if len(varied) == 1 and (classes is None or len(values[varied[0]]) > 2):
            return varied[0]
    if len(found) != 1:
        raise _which_label(table, found)
    return found[0]


def _values(table: Table, cells: Column) -> set[Label]:
    """Return the distinct values that are not missing."""
    pairs = ((cell, table.number(cell)) for cell in set(cells.tolist()))
    return {
        str(cell) if number is None else number
        for cell, number in pairs
        if number is None or not math.isnan(number)
    }


def _could_be_labels(table: Table, cells: Column, classes: Sequence[Label] | None) -> bool:
    """Allow one stray value, so that it is reported and no feature is taken for the labels instead."""
    values = _values(table, cells[:SAMPLE_ROWS])
    if classes is None:
        whole = all(isinstance(value, str) or float(value).is_integer() for value in values)
        return whole and len(values) <= max(2, len(cells[:SAMPLE_ROWS]) // 2)
    if len(values) > len(classes) + 1:
        return False
    strays = [value for value in values if not is_class(value, classes)]
    return len(strays) < len(values) and not any(isinstance(v, float) and not v.is_integer() for v in strays)


def _which_label(table: Table, candidates: Sequence[int]) -> InputError:
    cause = (
        f"the labels could be in any of the columns {column_titles(table, candidates)}"
        if candidates
        else "no column looks like the labels"
    )
    reference = "name or position" if table.header else "position"
    return InputError(
        f"{table.name}: {cause}. Give --label the column's {reference} (0 is the first, -1 the last), "
        "or give --labels FILE."
    )


def column_titles(table: Table, columns: Sequence[int]) -> str:
    return listing((table.header and table.header[column]) or column for column in columns)
