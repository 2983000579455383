"""A command's working time: its deadline, its progress bar, and what Ctrl-C does."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout, suppress
from types import FrameType
from typing import TYPE_CHECKING

import click

from advaudit.cli.files import discard_drafts
from advaudit.cli.limits import check_address_space
from advaudit.cli.output import INTERRUPTED
from advaudit.cli.progress import ProgressBar
from advaudit.options import Options

if TYPE_CHECKING:
    from advaudit.core.verdicts import Control

DUPLICATE_SIGNAL_SECONDS = 0.02  # a wrapper that passes Ctrl-C on to its process group delivers it twice


class Session:
    """The state of a running command. Its analysis runs inside `working`, and obeys `control`."""

    def __init__(self, bar: ProgressBar) -> None:
        self.bar = bar
        self.interrupted_at: float | None = None
        self._control: Control | None = None

    @property
    def interrupted(self) -> bool:
        return self.interrupted_at is not None

    def control(self, options: Options, reserve: float = 0.0) -> Control:
        """Make a Control whose deadline is `reserve` seconds before --timeout, from the process's start."""
        from advaudit.workflows.control import control_for

        own_start = click.get_current_context().obj  # None inside somebody else's process
        started = own_start or time.monotonic()
        self._control = control = control_for(options, started - reserve)
        control.may_fork = own_start is not None
        control.progress = lambda stage, share, counts: self.bar.update(
            stage, share, counts, options.delta if control.held_out else None
        )
        control.announce = self.bar.announce
        control.interrupted |= self.interrupted
        return control

    @contextmanager
    def working(self) -> Iterator[None]:
        """Show progress during the block, and keep what a model's own code prints off standard output."""
        with closing(self.bar), redirect_stdout(sys.stderr):
            yield

    def on_signal(self, number: int, _: FrameType | None) -> None:
        if self.interrupted_at is None:
            self.interrupted_at = time.monotonic()
            self.bar.announce("Interrupted: finishing the report. Press Ctrl-C again to quit at once.")
            if self._control is not None:
                self._control.interrupted = True
        elif number == signal.SIGINT and time.monotonic() - self.interrupted_at > DUPLICATE_SIGNAL_SECONDS:
            discard_drafts()
            with suppress(OSError):
                os.write(2, b"\x1b[?25h\n" if sys.stderr.isatty() else b"")  # brings the cursor back
            os._exit(INTERRUPTED)


@contextmanager
def session() -> Iterator[Session]:
    """Within the block, Ctrl-C and SIGTERM only ask the work to stop, and a second Ctrl-C ends the process.

    Write the exports inside it. If a signal came, the command leaves the block with status 130.
    """
    check_address_space()
    current = Session(ProgressBar())
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, current.on_signal) for number in numbers}
    try:
        yield current
    finally:
        current.bar.close()
        for number, handler in before.items():
            signal.signal(number, handler)
    if current.interrupted:
        raise click.exceptions.Exit(INTERRUPTED)
