"""The time that each stage of a run takes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from advaudit.core.verdicts import Control
from advaudit.results.counts import Counts


class Stopwatch:
    """Times each stage, and announces it to whoever shows progress."""

    def __init__(self, control: Control) -> None:
        self._control, self._start = control, time.monotonic()
        self._seconds: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        if self._control.progress is not None:
            self._control.progress(name, 0, Counts(0, 0, 0, 0))
        start = time.monotonic()
        yield
        self._seconds[name] = time.monotonic() - start

    def seconds(self, engine_stages: dict[str, float]) -> dict[str, float]:
        """The engine's own times, those measured here, and the total so far."""
        spent = engine_stages | self._seconds | {"total": time.monotonic() - self._start}
        return {name: round(seconds, 3) for name, seconds in spent.items()}
