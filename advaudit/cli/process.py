"""The entry point: it sets up the process, runs the command and exits with its status."""

import gc
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from advaudit.cli.limits import cpu_quota, usable_cpus
from advaudit.cli.output import ERROR, INTERRUPTED
from advaudit.engine.executors.allocator import keep_freed_memory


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
    quota = cpu_quota(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup"))
    if quota and quota < usable_cpus():
        os.environ.setdefault("OMP_NUM_THREADS", str(quota))  # OpenMP follows affinity, but not quotas
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")  # idle threads that spin starve a busy machine
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "8")  # and numpy's and scipy's starve each other
    if sys.platform == "linux":
        _catch_native_exits()
    keep_freed_memory()
    gc.set_threshold(2000, 10, 100)  # full collections would add a sixth to importing torch


def _catch_native_exits() -> None:
    """OpenMP and OpenBLAS call C's exit(1) when memory runs out, which would read as a failed gate."""
    import ctypes

    libc = ctypes.CDLL(None)
    libc.__cxa_atexit(libc._exit, ctypes.c_void_p(ERROR), None)
