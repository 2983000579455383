"""Which row of a labels table belongs to which sample, where the tables have identifiers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from advaudit.errors import InputError
from advaudit.readers.data.columns import is_identifier, is_index
from advaudit.readers.data.labels import canonical_label
from advaudit.readers.data.samples import Samples, fold, listing
from advaudit.readers.data.table import Table
from advaudit.results.counts import Label


class Pairing(NamedTuple):
    rows: NDArray[np.int64] | None = None  # each sample's row among the labels; None pairs them by position
    notes: tuple[str, ...] = ()


def shared_columns(labels: Table, data: Table | None, samples: Samples) -> dict[int, int]:
    """Map each column of the labels that the data has too, and not as a feature, to its place in the data."""
    if data is None or data.header is None or labels.header is None:
        return {}
    features = set(map(fold, samples.columns or ()))
    places = {
        fold(name): at
        for at, name in enumerate(data.header)
        if is_identifier(data, at) or not (fold(name) in features or name.isdigit() or _is_unnamed(data, at))
    }
    return {at: places[fold(name)] for at, name in enumerate(labels.header) if fold(name) in places}


def pair_rows(labels: Table, used: list[int], data: Table | None, samples: Samples) -> Pairing:
    """Match by a column that both tables name alike, or else by each one's own identifier or index.

    `used` are the columns that hold the labels themselves.
    """
    shared = {at: place for at, place in shared_columns(labels, data, samples).items() if at not in used}
    for at in sorted(shared, key=lambda at: not is_identifier(labels, at)):
        assert data is not None
        keys = _keys(labels, at)
        if is_identifier(labels, at) or len(set(keys)) == len(keys):
            return _join(labels, at, keys, _keys(data, shared[at]), data.name)
    if (own := _key_column(labels, used)) is None:
        return Pairing()
    keys, named = _keys(labels, own), not _is_unnamed(labels, own)
    if data is not None and (other := _key_column(data, [])) is not None:
        wanted = _keys(data, other)
        if keys == wanted:
            return Pairing()
        # An index that only counts the rows may have been reset on saving, and then it identifies nothing.
        reset = (not named and _is_row_count(keys)) or (_is_unnamed(data, other) and _is_row_count(wanted))
        if not reset and ((named and not _is_unnamed(data, other)) or not set(keys).isdisjoint(wanted)):
            return _join(labels, own, keys, wanted, data.name)
        if set(keys) == set(wanted):
            raise _ambiguous(labels, own)
    if not named or _is_row_count(keys):
        return Pairing()
    if set(keys) in (set(range(len(keys))), set(range(1, len(keys) + 1))):
        raise _ambiguous(labels, own)
    note = f"The labels were taken in row order, as the data has no column {labels.title(own)} to match."
    return Pairing(notes=(note,))


def _is_unnamed(table: Table, column: int) -> bool:
    """Whether the column is an index that a library added, as opposed to one that the user named."""
    return is_index(table, column) and not is_identifier(table, column)


def _key_column(table: Table, used: list[int]) -> int | None:
    free = [at for at in range(table.width) if at not in used]
    found = [at for at in free if is_identifier(table, at)] or [at for at in free if is_index(table, at)]
    return found[0] if found else None


def _keys(table: Table, column: int) -> list[Label]:
    """Read a column of identifiers, in which 7, 7.0 and '7' are equal."""
    (cells,) = table.whole([column])
    if cells.dtype.kind in "iu":
        return list(cells.tolist())
    return [canonical_label(cell if isinstance(cell, Label) else str(cell)) for cell in cells.tolist()]


def _is_row_count(keys: list[Label]) -> bool:
    return keys in (list(range(len(keys))), list(range(1, len(keys) + 1)))


def _join(labels: Table, column: int, keys: list[Label], wanted: list[Label], data: str) -> Pairing:
    if keys == wanted:
        return Pairing()
    title, places = labels.title(column), {key: at for at, key in enumerate(keys)}
    if len(places) < len(keys):
        repeated = dict.fromkeys(key for at, key in enumerate(keys) if places[key] != at)
        raise InputError(
            f"{labels.name}: column {title} holds {listing(repeated, 5)} more than once, so the labels "
            f"cannot be matched to the rows of {data}. Give each sample one row."
        )
    if missing := [key for key in wanted if key not in places]:
        raise InputError(
            f"{labels.name}: column {title} lacks {listing(missing, 5)}, which {data} has. Add their labels, "
            "or remove the column if the rows are in the same order."
        )
    rows = np.array([places[key] for key in wanted], np.int64)
    return Pairing(rows, (f"The labels were matched to the samples by column {title}.",))


def _ambiguous(labels: Table, column: int) -> InputError:
    return InputError(
        f"{labels.name}: column {labels.title(column)} numbers the rows in another order than the data's, so "
        "the labels could go by that number or by position. Give both tables a column 'id', or put the "
        "labels in the data's order and remove the column."
    )
