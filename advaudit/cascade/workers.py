"""Where tasks run: in threads, in processes or on a cluster, always through `perform`."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

import torch

from advaudit.cascade.arithmetic import exact_arithmetic
from advaudit.cascade.bench import Batch, Bench, Expired, Findings, Task
from advaudit.outcome import Control

Run = Callable[[Batch], None]
_POLL = 0.05  # seconds


class Pending(Protocol):
    def result(self, timeout: float | None = None) -> Findings: ...


def perform(bench: Bench, run: Run, task: Task) -> Findings:
    """One thread a task, so that its rounding, and with it its verdicts, never depend on the cores."""
    torch.set_num_threads(1)
    with torch.inference_mode():
        batch = Batch(bench, task)
        with suppress(Expired):
            bench.check()
            run(batch)
        return batch.findings()


@dataclass(frozen=True)
class Workers:
    control: Control
    submit: Callable[[Run, Task], Pending]
    capacity: Callable[[], int]  # tasks that can run at once
    halt: Callable[[], None]  # tells the tasks at work to return what they have
    grace: float  # seconds to wait for results once time is up

    def map(self, run: Run, tasks: Iterable[Task]) -> Iterator[Findings]:
        """Findings in the order of the tasks. When time is up they may end early."""
        waiting: deque[Pending] = deque()
        tasks, limit = iter(tasks), 4 * self.capacity()
        last_call = None
        while True:
            while len(waiting) < limit and not self.control.expired and (task := next(tasks, None)):
                waiting.append(self.submit(run, task))
            if not waiting:
                return
            try:
                findings = waiting[0].result(_POLL)
            except TimeoutError:
                if self.control.expired:
                    self.halt()
                    last_call = last_call or time.monotonic() + self.grace
                    if time.monotonic() > last_call:
                        return
                limit = 4 * self.capacity()
                continue
            waiting.popleft()
            yield findings


@contextmanager
def thread_workers(bench: Bench, cores: int) -> Iterator[Workers]:
    """torch releases the interpreter lock while it computes."""
    count = cores if bench.control.device == "cpu" else 1
    pool = ThreadPoolExecutor(count, "advaudit")

    def submit(run: Run, task: Task) -> Pending:
        return pool.submit(perform, bench, run, task)

    def halt() -> None:
        bench.closed = True

    with exact_arithmetic(bench.control.device):
        try:
            yield Workers(bench.control, submit, lambda: count, halt, grace=5)
        finally:
            halt()
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)
