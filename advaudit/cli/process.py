"""The process around the commands: its clock, its threads and its exit."""

import gc
import math
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from advaudit.cli.output import ERROR, INTERRUPTED
from advaudit.engine.executors.allocator import keep_freed_memory
from advaudit.errors import AuditError

LEAST_ADDRESS_SPACE = 800 * 2**20  # bytes


def main() -> NoReturn:
    # Starting the interpreter kept one core busy, so its CPU time says when the process began.
    started = time.monotonic() - min(time.process_time(), 1.0)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = ERROR
    try:
        _set_up()
        from advaudit.cli.group import cli

        cli.main(prog_name="advaudit", obj=started)
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else ERROR
    except KeyboardInterrupt:
        status = INTERRUPTED
    except Exception:  # a broken installation, since the commands report their own errors
        sys.excepthook(*sys.exc_info())
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, AttributeError):
                stream.flush()
        os._exit(status)  # every file is closed, and unloading torch would take half a second


def _set_up() -> None:
    # A closed stream's descriptor must not go to an output file.
    sys.stdout = sys.stdout or open(os.open(os.devnull, os.O_RDONLY), "w")  # noqa: SIM115 - writing fails
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    if (quota := cpu_quota(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))) and quota < _usable_cpus():
        os.environ.setdefault("OMP_NUM_THREADS", str(quota))  # OpenMP follows affinity, but not quotas
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")  # idle threads that spin starve a busy machine
    if sys.platform == "linux":
        _catch_native_exits()
    keep_freed_memory()
    gc.set_threshold(2000, 10, 100)  # full collections would add a sixth to importing torch


def _catch_native_exits() -> None:
    """OpenMP and OpenBLAS call C's exit(1) when memory runs out, which would read as a failed gate."""
    import ctypes

    libc = ctypes.CDLL(None)
    libc.__cxa_atexit(libc._exit, ctypes.c_void_p(ERROR), None)


def check_address_space() -> None:
    """Where their own code barely fits, the numerical libraries abort or hang while they load."""
    if sys.platform == "linux":
        import resource

        limit, _ = resource.getrlimit(resource.RLIMIT_AS)
        if limit != resource.RLIM_INFINITY:
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each thread reserves a large buffer
            if limit < LEAST_ADDRESS_SPACE:
                raise AuditError(
                    f"The memory limit of {limit >> 20} MiB is too low to load torch. "
                    f"Raise it (ulimit -v) above {LEAST_ADDRESS_SPACE >> 20} MiB."
                )


def cpu_quota(mount: Path, membership: Path) -> int | None:
    """The CPUs, rounded up, that the tightest control group of this process allows. None without a limit."""
    quotas = []
    for line in _words(membership):
        for group in (own := Path(line.split(":", 2)[-1].lstrip("/")), *own.parents):
            version1 = [mount / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
            limit = _words(mount / group / "cpu.max") or [word for file in version1 for word in _words(file)]
            if len(limit) == 2 and limit[0].isdigit():  # no limit is spelled "max" or -1
                quotas.append(math.ceil(int(limit[0]) / int(limit[1])))
    return min(quotas, default=None)


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
