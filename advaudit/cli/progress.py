"""Progress on standard error: a bar on a terminal, and now and then a line in a log."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from advaudit.results.formatting import percent

if TYPE_CHECKING:
    from rich.progress import Progress

    from advaudit.results.counts import Counts

REFRESH_SECONDS = 0.1
LOG_SECONDS = 30.0
ESTIMATE_AFTER_SECONDS = 5.0  # of a stage; before that its pace says little


class ProgressBar:
    def __init__(self) -> None:
        self._live = _start_bar() if sys.stderr.isatty() else None
        self._due = time.monotonic() + (0 if self._live else LOG_SECONDS)
        self._stage, self._stage_start = "", time.monotonic()

    def update(self, stage: str, share: float, counts: Counts, delta: float | None) -> None:
        """Show the verdicts so far, and with a `delta` the risk interval that they give."""
        if stage != self._stage or share == 0:
            self._stage, self._stage_start = stage, time.monotonic()
        if not any(counts):  # a stage before the first verdict
            self.show(stage)
            return
        if time.monotonic() < self._due:
            return
        detail = f"{counts.undecided:,} open"
        if delta is not None:
            from advaudit.bounds.holdout.confidence import interval

            lower, upper = interval(counts, delta)
            detail = f"risk {percent(lower, 'down')} to {percent(upper, 'up')}, {detail}"
        self.show(stage, share, detail + time_left(time.monotonic() - self._stage_start, share))

    def show(self, stage: str, share: float | None = None, detail: str = "") -> None:
        """Show a stage and the `share` of it that is finished, which is None if unknown."""
        if self._live is not None:
            task = self._live.task_ids[0]
            self._live.update(task, description=stage, completed=share or 0, detail=detail)
            self._live.tasks[0].total = None if share is None else 1  # `update` cannot set it to None
            self._live.tasks[0].finished_time = None
            self._due = time.monotonic() + REFRESH_SECONDS
        elif time.monotonic() >= self._due:
            done = "" if share is None else f" {share:.0%}"
            with suppress(OSError):
                print(f"{stage}{done}  {detail}", file=sys.stderr)
            self._due = time.monotonic() + LOG_SECONDS

    def announce(self, message: str) -> None:
        """Print a message without taking a lock, so that a signal handler may do it."""
        with suppress(OSError):
            os.write(2, (("\r\x1b[K" if self._live else "") + f"{message}\n").encode())

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None


def time_left(elapsed: float, share: float) -> str:
    """Estimate the rest of a stage from its pace so far, as a clause with a comma before it, or return ""."""
    if elapsed < ESTIMATE_AFTER_SECONDS or not 0 < share < 1:
        return ""
    seconds = elapsed * (1 - share) / share
    unit, size = ("s", 1) if seconds < 90 else ("min", 60) if seconds < 2 * 3600 else ("h", 3600)
    return f", about {max(1, round(seconds / size))} {unit} left in this stage"


def _start_bar() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=16),
        TextColumn("{task.fields[detail]}", markup=False),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=5,
    )
    bar.add_task("loading", total=None, detail="")
    bar.start()
    return bar
