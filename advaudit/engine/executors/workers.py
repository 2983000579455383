"""Where tasks run: in threads, in processes or on a cluster, always through `perform`."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import torch

from advaudit.core.verdicts import Control
from advaudit.engine.batch import Batch, Findings, Task
from advaudit.engine.context import Expired, StageContext
from advaudit.engine.precision import exact_arithmetic, settings_lock
from advaudit.errors import AuditError

StageFunction = Callable[[Batch], None]
_POLL = 0.05  # seconds
_NOTICE = 1.0  # seconds by which a worker may learn of a signal or the deadline before the parent does


class Pending(Protocol):
    def done(self) -> bool: ...

    def cancel(self) -> object: ...

    def result(self, timeout: float | None = None) -> Findings: ...


def perform(context: StageContext, run: StageFunction, task: Task) -> Findings:
    """Run a stage on a task. It uses one thread, so that rounding and verdicts never depend on the cores."""
    _use_one_thread()
    with torch.inference_mode():
        batch = Batch(context, task)
        try:
            context.check()
            run(batch)
        except Expired:
            return batch.findings(finished=False)
        return batch.findings(finished=True)


def _use_one_thread() -> None:
    """For the calling thread. torch also makes it the count of the threads that start later."""
    if torch.get_num_threads() != 1:
        torch.set_num_threads(1)


@dataclass(frozen=True)
class Workers:
    """A pool of threads, processes or cluster nodes that performs tasks."""

    control: Control
    submit: Callable[[StageFunction, Task], Pending]
    capacity: Callable[[], int]  # tasks that can run at once
    halt: Callable[[], None]  # tells the tasks at work to return what they have
    grace: float  # seconds to wait for results once time is up
    why_unfinished: str = "A worker stopped before it had finished its task."

    def map(self, run: StageFunction, tasks: Iterable[Task]) -> Generator[Findings, None, None]:
        """Findings in the order of the tasks. When time is up they may end early, and at no other time.

        Closing the generator cancels the tasks that have not started.
        """
        waiting: deque[Pending] = deque()
        try:
            yield from self._in_order(run, iter(tasks), waiting)
        except GeneratorExit:
            for pending in waiting:
                pending.cancel()
            raise

    def _in_order(
        self, run: StageFunction, tasks: Iterator[Task], waiting: deque[Pending]
    ) -> Iterator[Findings]:
        limit, give_up_at = 4 * self.capacity(), None
        while True:
            while len(waiting) < limit and not self.control.expired and (task := next(tasks, None)):
                waiting.append(self.submit(run, task))
            if not waiting:
                return
            if (findings := _poll(waiting[0])) is None:
                if self.control.expired:
                    self.halt()
                    give_up_at = give_up_at or time.monotonic() + self.grace
                    if time.monotonic() > give_up_at:
                        return
                limit = 4 * self.capacity()
                continue
            waiting.popleft()
            if not findings.finished and not self._expires_soon():
                raise AuditError(self.why_unfinished)
            yield findings

    def _expires_soon(self) -> bool:
        end = time.monotonic() + _NOTICE
        while not (expired := self.control.expired) and time.monotonic() < end:
            time.sleep(_POLL)
        return expired


def _poll(pending: Pending) -> Findings | None:
    try:
        return pending.result(_POLL)
    except TimeoutError:
        return pending.result() if pending.done() else None  # the task itself may have raised it


@contextmanager
def thread_workers(context: StageContext, cores: int) -> Iterator[Workers]:
    """Workers in threads, which run in parallel because torch releases the interpreter lock."""
    count = cores if context.control.device == "cpu" else 1
    pool = ThreadPoolExecutor(count, "advaudit")

    def submit(run: StageFunction, task: Task) -> Pending:
        return pool.submit(perform, context, run, task)

    def halt() -> None:
        context.closed = True

    with exact_arithmetic(context.control.device):
        try:
            _start(pool, count, cores)
            yield Workers(context.control, submit, lambda: count, halt, grace=5)
        finally:
            halt()
            pool.shutdown(cancel_futures=True)


def _start(pool: ThreadPoolExecutor, count: int, cores: int) -> None:
    """Give each thread of the pool one core, and at once restore the count that new threads start with."""
    everyone = threading.Barrier(count)

    def begin() -> None:
        _use_one_thread()
        everyone.wait()

    with settings_lock:
        try:
            for started in [pool.submit(begin) for _ in range(count)]:
                started.result()
        finally:
            everyone.abort()
            torch.set_num_threads(cores)
