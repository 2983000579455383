"""The limits on memory and CPUs that the operating system sets for this process."""

import math
import os
import sys
from pathlib import Path

from advaudit.errors import AuditError

LEAST_ADDRESS_SPACE = 800 * 2**20  # bytes


def check_address_space() -> None:
    """Refuse a memory limit under which the numerical libraries would abort or hang while they load."""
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
    """Return the CPUs, rounded up, that this process's tightest control group allows, or None."""
    quotas = []
    for line in _words(membership):
        own = Path(line.split(":", 2)[-1].lstrip("/"))
        for group in (own, *own.parents):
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


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
