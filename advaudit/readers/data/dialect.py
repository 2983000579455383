"""Find the table in a text file's first lines: its delimiter, its header and where its data starts."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from advaudit.errors import InputError
from advaudit.readers.data.notation import MISSING, Notation, find_notation, is_number
from advaudit.readers.data.samples import LABEL_NAMES, fold

DELIMITERS = ("\t", ";", "|", ",", " ")  # on a tie the first wins, as the later ones also occur in cells
SURE_COUNT = 8  # a row that counts 0, 1, 2, … this far is certainly a header


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    fields: int  # in a line
    used: tuple[int, ...]  # the fields that are columns; the others are blank and have no name
    has_numbers: bool
    plain: frozenset[int]  # the fields that hold plainly written numbers
    header: tuple[str, ...] | None  # of the used fields
    skip: int  # lines before the data
    notation: Notation
    notes: tuple[str, ...]


class _TextRow(NamedTuple):
    line: int  # from 0
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def find_dialect(lines: Sequence[str], name: str) -> Dialect:
    delimiter = _delimiter(lines)
    rows = _rows(lines, delimiter)
    if not rows:
        raise InputError(f"{name}: the file holds only blank lines. Save one sample a row.")
    # Titles and headers are at the top, so the lower half shows what a row of data looks like.
    lower = [row.cells for row in rows[len(rows) // 2 :]]
    fields = Counter(map(len, lower)).most_common(1)[0][0]
    body = [cells for cells in lower if len(cells) == fields]
    numeric = [at for at, column in enumerate(zip(*body, strict=True)) if _mostly_numbers(column)]
    first = next((at for at, row in enumerate(rows) if _is_data(row.cells, numeric)), 0)
    filled = {at for row in rows[first:] for at, cell in enumerate(row.cells[:fields]) if cell}
    top = _header_row(rows[:first], len(filled))
    if top is None and len(rows) > first + 1 and _is_numeric_header(rows[first], rows[first + 1 :], name):
        top, first = first, first + 1
    if top is not None:  # a line of units is skipped, but a row with a number is a sample, however broken
        first = next((at for at in range(top + 1, first) if any(map(is_number, rows[at].cells))), first)
    data = rows[first:]
    names = None if top is None else _field_names(rows[top], fields, filled, name)
    used = tuple(at for at in range(fields) if at in filled or (names and names[at]))
    complete = [row.cells for row in data if len(row.cells) == fields]
    notation = find_notation((cells[at] for cells in complete for at in numeric), delimiter, name)
    titles = len(rows) - len(data) - (top is not None)
    notes = [f"Skipped {titles} line{'s' * (titles > 1)} of text above the data."] if titles else []
    notes += ["Numbers were read with decimal commas."] if notation.mark == "," else []
    return Dialect(
        delimiter,
        fields,
        used,
        bool(numeric),
        frozenset(at for at in numeric if all(notation.is_plain(cells[at]) for cells in body)),
        None if names is None else tuple(names[at] for at in used),
        data[0].line if data else len(lines),
        notation,
        tuple(notes),
    )


def _rows(lines: Sequence[str], delimiter: str) -> list[_TextRow]:
    """Parse the lines that are not blank. numpy.savetxt writes its header behind a '#'."""
    reader = csv.reader(
        (re.sub(r"^# *", "", line) for line in lines), delimiter=delimiter, skipinitialspace=True
    )
    rows, line = [], 0
    for cells in reader:
        rows.append(_TextRow(line, [cell.strip() for cell in cells]))
        line = reader.line_num
    return [row for row in rows if row.filled]


def _delimiter(lines: Sequence[str]) -> str:
    """Choose the delimiter that splits off the most numbers."""
    written = [line[:2000].rstrip("\n") for line in lines if line.strip(" \t\n,;")]
    sample = written[len(written) // 2 :][:9]

    def score(delimiter: str) -> tuple[int, bool]:
        rows = [row.cells for line in sample for row in _rows([line], delimiter)]
        splits = delimiter != " " and all(len(cells) > 1 for cells in rows)
        return sum(is_number(cell) for cells in rows for cell in cells), splits

    return max(DELIMITERS, key=score)


def _mostly_numbers(cells: Sequence[str]) -> bool:
    known = [cell for cell in cells if cell.lower() not in MISSING]
    return 2 * sum(map(is_number, known)) > len(known)


def _is_data(cells: list[str], numeric: list[int]) -> bool:
    """Whether the row has numbers, or marks for missing ones, where the rows below have numbers."""
    under = [cells[at].lower() for at in numeric if at < len(cells)]
    if not LABEL_NAMES.isdisjoint(map(fold, under)):
        return False
    written = [cell for cell in under if cell not in ("", "-")]  # a row of units has dashes
    values = sum(is_number(cell) or cell in MISSING for cell in written)
    return 2 * values > len(written) or 2 * values == len(written) == len(numeric) > 0


def _is_numeric_header(row: _TextRow, below: list[_TextRow], name: str) -> bool:
    """Whether a row of numbers is a header, like the 0, 1, 2, … of a DataFrame without column names."""
    if any(fold(cell) in LABEL_NAMES for cell in row.cells) and not _words_recur(row, below):
        return True
    cells = row.cells[:-1] if row.cells[-1] == "" else row.cells
    start = next((at for at in range(3) if cells[at : at + 2] == ["0", "1"]), None)
    if start is None:
        return cells == ["", "0"]  # a pandas Series with its index
    run = next((n for n, cell in enumerate(cells[start:]) if cell != str(n)), len(cells) - start)
    if len(cells) - run > 1 + (cells[0] == ""):
        return False
    if run < 3:
        return cells[0] == ""
    if cells[0] == "" or run >= SURE_COUNT or not _words_recur(row, below):
        return True
    if any(not cell.lstrip("-").isdigit() for other in below for cell in other.cells[start : start + run]):
        return True
    raise InputError(
        f"{name}: line {row.line + 1} counts 0, 1, 2, … and could be a header or a sample. "
        "Give the columns names in a header."
    )


def _words_recur(row: _TextRow, below: list[_TextRow]) -> bool:
    """Whether each word in the row could be a value of its column, as a label's name is."""
    words = [(at, cell) for at, cell in enumerate(row.cells) if cell and not is_number(cell)]
    return all(any(other.cells[at : at + 1] == [cell] for other in below) for at, cell in words)


def _header_row(above: list[_TextRow], columns: int) -> int | None:
    """Find the row above the data that names the columns. Titles leave most cells blank."""
    full = [at for at, row in enumerate(above) if row.filled >= max(columns - 1, min(columns, 2))]
    if not full and above and (2 * above[-1].filled > columns or above[-1].cells[0] == ""):
        full = [len(above) - 1]
    naming = [at for at in full if any(fold(cell) in LABEL_NAMES for cell in above[at].cells)]
    return (naming or full)[-1] if full else None


def _field_names(header: _TextRow, fields: int, filled: set[int], name: str) -> list[str]:
    """Name each field. Lines may end in a delimiter or not, and R gives its row names no header."""
    names = header.cells
    if len(names) == fields - 1 and fields - 1 in filled:
        return ["", *names]
    if any(names[fields:]) or len(names) <= max(filled, default=0):
        raise InputError(
            f"{name}: the header in line {header.line + 1} has {len(names)} names, and the rows have "
            f"{fields} values. Give each column one name, and quote any cell that holds the delimiter."
        )
    return [*names, *[""] * fields][:fields]
