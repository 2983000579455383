"""CSV, TSV and other delimited text, read a block of lines at a time."""

from __future__ import annotations

import csv
import io
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from advaudit.errors import InputError
from advaudit.readers.data.arrow import to_column
from advaudit.readers.data.dialect import Dialect, find_dialect
from advaudit.readers.data.samples import MAX_DATA_BYTES
from advaudit.readers.data.table import Column, Table
from advaudit.readers.files import inflates, unpacked_limit

MAX_LINE = 2**26  # characters
HEAD_LINES, HEAD_CHARACTERS, LEAST_HEAD_LINES = 200, 2**18, 24  # what the dialect is found from
BLOCK_CHARACTERS, LEAST_BLOCK_ROWS = 2**22, 256


def read_text(path: Path, compression: str | None = None) -> Table:
    allowed = unpacked_limit(path, MAX_DATA_BYTES)
    with _open(path, compression) as stream:
        head = _head(stream, path)
        rest, characters = 0, sum(map(len, head))
        for text in iter(partial(stream.read, 2**18), ""):
            rest, characters = rest + text.count("\n"), characters + len(text)
            if characters > allowed:
                raise inflates(path, allowed)
    dialect = find_dialect(head, str(path))
    size = min(max(BLOCK_CHARACTERS, LEAST_BLOCK_ROWS * len(head[-1])), MAX_LINE)

    def blocks(as_text: Collection[int], columns: Sequence[int]) -> Iterator[list[Column]]:
        typed = replace(dialect, plain=dialect.plain - {dialect.used[column] for column in as_text})
        fields = [dialect.used[column] for column in columns]
        with _open(path, compression) as stream:
            line = sum(1 for _ in islice(stream, dialect.skip))
            while text := _block(stream, size, path):
                lines = text.count("\n")
                parsed = _parse_with_arrow(text, lines, typed, fields)
                yield parsed or _parse_by_line(text, line, dialect, fields, path)
                line += lines

    # A row has at least its delimiters, so blank lines do not count towards the size limit.
    capacity = min(len(head) + rest + 1, characters // len(dialect.used) + 1)
    return Table(
        str(path),
        dialect.header,
        len(dialect.used),
        capacity,
        partial(blocks, ()),
        has_numbers=dialect.has_numbers,
        notation=dialect.notation,
        notes=dialect.notes,
        is_written=True,
        text_blocks=blocks,
    )


def _open(path: Path, compression: str | None) -> TextIO:
    if compression is None:
        return path.open(encoding="utf-8-sig")
    return io.TextIOWrapper(pa.input_stream(str(path), compression), encoding="utf-8-sig")


def _line(stream: TextIO, path: Path) -> str:
    line = stream.readline(MAX_LINE)
    if len(line) == MAX_LINE or "\0" in line:
        raise InputError(
            f"{path}: this is not a table of text. Save the data as .npz, CSV (UTF-8) or Parquet."
        )
    return line


def _head(stream: TextIO, path: Path) -> list[str]:
    lines: list[str] = []
    written = size = 0
    while size < MAX_LINE and len(lines) <= HEAD_CHARACTERS:
        enough = written >= LEAST_HEAD_LINES and (written >= HEAD_LINES or size >= HEAD_CHARACTERS)
        if enough or not (line := _line(stream, path)):
            break
        lines.append(line)
        written += bool(line.strip(" \t\n,;"))
        size += len(line)
    return lines


def _block(stream: TextIO, size: int, path: Path) -> str:
    """Read whole lines, up to the end of a quoted cell that holds line breaks."""
    parts = [stream.read(size), _line(stream, path)]
    quotes = sum(part.count('"') for part in parts if '"' in part)
    while quotes % 2 and len(parts) < HEAD_LINES and parts[-1]:
        parts.append(_line(stream, path))
        quotes += parts[-1].count('"')
    return "".join(parts)


def _parse_with_arrow(text: str, lines: int, dialect: Dialect, fields: list[int]) -> list[Column] | None:
    """Parse a block quickly, or return None if it has lines that only `_parse_by_line` reads correctly."""
    quoted = '"' in text
    if quoted and ' "' in text:
        return None
    blank = sorted(set(range(dialect.fields)).difference(dialect.used))
    types = {str(at): pa.float64() if at in dialect.plain else pa.string() for at in fields}
    types |= {str(at): pa.null() for at in blank}
    raw = text.encode()
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(raw),
            arrow_csv.ReadOptions(
                column_names=list(map(str, range(dialect.fields))), block_size=len(raw) + 1, use_threads=False
            ),
            arrow_csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=quoted),
            arrow_csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=["", " "],
                strings_can_be_null=True,
                decimal_point=dialect.notation.mark,
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns = table.columns[: len(fields)]
    # Blank rows, or a stray quote that has swallowed lines.
    if all(column.null_count for column in columns) or (quoted and len(table) < lines):
        return None
    return [to_column(column) for column in columns]


def _parse_by_line(text: str, line: int, dialect: Dialect, fields: list[int], path: Path) -> list[Column]:
    """Parse a block into text cells, without blank rows and comments. `line` lines come before `text`."""
    reader = csv.reader(io.StringIO(text), delimiter=dialect.delimiter, skipinitialspace=True, strict=True)
    blank = sorted(set(range(dialect.used[-1])).difference(dialect.used))
    rows, end, start = [], dialect.used[-1] + 1, line + 1
    try:
        for cells in reader:
            fits = len(cells) >= end and not "".join([*cells[end:], *(cells[at] for at in blank)]).strip()
            if "".join(cells).strip() and (fits or not cells[0].startswith("#")):
                if not fits:
                    raise InputError(
                        f"{path}: line {start} ({dialect.delimiter.join(cells)[:40]!r}) has {len(cells)} "
                        f"cell{'s' * (len(cells) > 1)}, and the table has {len(dialect.used)} columns. "
                        "Correct or remove the line; if it is the last, the file may be truncated."
                    )
                rows.append([cells[at] for at in fields])
            start = line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}: line {start} has unbalanced quotes ({error}). Correct the line."
        ) from error
    return list(np.array(rows, object).reshape(-1, len(fields)).T)
