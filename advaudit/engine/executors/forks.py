"""Run tasks in forked processes. A small model's steps are so short that threads queue for the
interpreter lock."""

import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch

from advaudit.core.verdicts import Control
from advaudit.engine.batch import Findings, Task
from advaudit.engine.context import StageContext
from advaudit.engine.executors.workers import StageFunction, Workers, perform
from advaudit.engine.precision import exact_arithmetic
from advaudit.errors import AuditError

_TERMINATED = (
    "A worker process was told to stop (SIGTERM) before it had finished its task, so no result is reported. "
    "Run the command again."
)

_inherited: list[StageContext] = []  # in a forked process, its context


def can_fork(control: Control) -> bool:
    """Whether the run is on this machine's CPU, in a Linux process that is advaudit's own."""
    return control.may_fork and control.device == "cpu" and not control.cluster and sys.platform == "linux"


@dataclass
class _WorkerControl(Control):
    """Also expires when the parent raises a flag in shared memory."""

    flag: mmap.mmap | None = None

    @property
    def expired(self) -> bool:
        return bool(self.flag and self.flag[0]) or super().expired


@contextmanager
def forked_workers(context: StageContext, cores: int) -> Iterator[Workers]:
    flag = mmap.mmap(-1, 1)
    control = _WorkerControl(deadline=context.control.deadline, flag=flag)
    pool = ProcessPoolExecutor(cores, multiprocessing.get_context("fork"), _start_worker, (context, control))

    def submit(run: StageFunction, task: Task) -> Future[Findings]:
        return pool.submit(_perform, pickle.dumps((run, task)))  # as bytes, or torch would use shared memory

    def halt() -> None:
        flag[0] = 1

    with exact_arithmetic("cpu"):
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                pool.submit(int).result()  # forks now, while the other threads are idle
            yield Workers(context.control, submit, lambda: cores, halt, grace=5, why_unfinished=_TERMINATED)
        except BrokenProcessPool as error:
            raise AuditError(
                "A worker process was killed, probably for lack of memory. Allow more, or use fewer cores "
                "with OMP_NUM_THREADS."
            ) from error
        finally:
            halt()
            pool.shutdown(cancel_futures=True)


def _start_worker(context: StageContext, control: Control) -> None:
    """The parent handles signals, and a worker does not outlive it. No thread pool survives a fork."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The pool sends SIGTERM when a worker has died; a process group gets it when the parent is to finish.
    signal.signal(signal.SIGTERM, lambda *_: _stop_soon(control))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    torch.set_num_threads(1)
    runtime = pickle.loads(pickle.dumps(context.model.runtime))
    _inherited.append(replace(context, model=replace(context.model, runtime=runtime), control=control))


def _stop_soon(control: Control) -> None:
    control.interrupted = True
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(3)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _perform(arguments: bytes) -> Findings:
    return perform(_inherited[0], *pickle.loads(arguments))
