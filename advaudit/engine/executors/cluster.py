"""Run tasks on a Dask cluster. Its workers need the same version of advaudit."""

from __future__ import annotations

import logging
import pickle
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from typing import Any

from advaudit.core.classifier import Classifier
from advaudit.core.verdicts import Control
from advaudit.engine.batch import Findings, Task
from advaudit.engine.context import GradientFactory, StageContext
from advaudit.engine.executors.allocator import keep_freed_memory
from advaudit.engine.executors.workers import StageFunction, Workers, perform
from advaudit.engine.precision import exact_arithmetic
from advaudit.errors import AuditError, InputError
from advaudit.threats.threat import Threat
from advaudit.version import __version__

CONNECT_SECONDS = 10.0
WORKER_SECONDS = 60.0  # to wait while the cluster has no worker
_CLOCK_AHEAD = (
    "A worker of the cluster gave up its task before --timeout had passed, so no result is reported. "
    "Its clock is probably ahead of this machine's."
)


@contextmanager
def cluster_workers(context: StageContext, address: str) -> Iterator[Workers]:
    try:
        import distributed
    except ImportError as error:
        raise InputError('--cluster needs Dask. Install it with: pip install "dask[distributed]"') from error
    control = context.control
    try:
        client = distributed.Client(
            address, timeout=min(CONNECT_SECONDS, _seconds_left(control) + 0.5), set_as_default=False
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`, "
            "and workers with `dask worker ADDRESS`."
        ) from error
    last_seen = time.monotonic()

    def capacity() -> int:
        nonlocal last_seen
        threads = sum(client.nthreads().values())
        last_seen = time.monotonic() if threads else last_seen
        if time.monotonic() - last_seen > WORKER_SECONDS:
            raise AuditError(
                f"The cluster at {address} has no worker. Start one with `dask worker {address}`."
            )
        return max(1, threads)

    def submit(run: StageFunction, task: Task) -> Any:
        ends = time.time() + _seconds_left(control)
        arguments = pickle.dumps((run, task, control.device, ends))
        return client.submit(_remote, shared, arguments, __version__, pure=False, retries=2)

    with ExitStack() as undo:
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)  # its failures reach the user as one message
        undo.callback(client.close, timeout=2)
        # A task rather than scattered data: the scheduler can then rebuild it when a worker dies.
        shared = client.submit(
            bytes, pickle.dumps((context.model, context.threat, context.gradients)), pure=False
        )
        try:
            yield Workers(control, submit, capacity, lambda: None, grace=0.4, why_unfinished=_CLOCK_AHEAD)
        except (OSError, distributed.KilledWorker, distributed.CancelledError) as error:
            raise AuditError(f"The cluster at {address} failed: {error}") from error


def _seconds_left(control: Control) -> float:
    return float("inf") if control.deadline is None else max(0, control.deadline - time.monotonic())


@lru_cache(maxsize=2)
def _unpacked(shared: bytes) -> tuple[Classifier, Threat, GradientFactory | None]:
    model, threat, gradients = pickle.loads(shared)
    return model, threat, gradients


_keep_freed_memory_once = cache(keep_freed_memory)


def _remote(shared: bytes, arguments: bytes, expected: str) -> Findings:
    if __version__ != expected:
        raise AuditError(f"A worker has advaudit {__version__}, and this is {expected}. Install the same.")
    run, task, device, ends = pickle.loads(arguments)
    _keep_freed_memory_once()
    control = Control(device=device, deadline=time.monotonic() + ends - time.time())
    with exact_arithmetic(device):
        model, threat, gradients = _unpacked(shared)
        return perform(StageContext(model, threat, control, gradients), run, task)
