"""Standard output, standard error and export files."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TextIO

from advaudit.cli.files import as_bytes, is_standard_output, write_atomically
from advaudit.errors import AuditError

if TYPE_CHECKING:
    from rich.console import RenderableType

GATE_FAILED, ERROR, INTERRUPTED = 1, 2, 130
WIDEST = 100  # columns; longer lines are hard to read


def deliver(view: RenderableType, exports: Mapping[str | None, Callable[[], str | bytes]]) -> None:
    """Write each export whose destination is not None, then show `view`.

    One that fails does not keep the others from being written. If an export takes standard output, the
    view goes to standard error.
    """
    failures = []
    for path, render in exports.items():
        try:
            if is_standard_output(path):
                _write(sys.stdout, render())
            elif path is not None:
                write_atomically(path, render())
        except AuditError as error:
            failures.append(str(error))
    try:
        show(view, stderr=any(map(is_standard_output, exports)))
    except AuditError as error:
        failures.append(str(error))
    if failures:
        raise AuditError(" ".join(failures))


def show(view: RenderableType, stderr: bool = False) -> None:
    """Print without reading markup or emoji codes in strings, so that users' text stays text."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    target = Console(file=stream)
    # Rendered apart from the stream, since rich answers a closed pipe with the status of a failed gate.
    page = io.StringIO()
    Console(
        file=page,
        force_terminal=target.is_terminal,
        width=min(target.width, WIDEST) if target.is_terminal else 80,
        markup=False,
        emoji=False,
        highlight=False,
    ).print(view)
    _write(stream, "".join(f"{line.rstrip()}\n" for line in page.getvalue().splitlines()))


def _write(stream: TextIO, content: str | bytes) -> None:
    try:
        stream.flush()
        left = memoryview(as_bytes(content))
        while left:  # an unbuffered stream may take only a part
            left = left[stream.buffer.write(left) :]
        stream.buffer.flush()
    except OSError as error:
        raise AuditError(f"The output could not be written ({error.strerror}).") from error
