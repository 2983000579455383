"""The C allocator's settings, for a process that is advaudit's to tune."""

import sys

_SETTINGS = (-1, 2**28), (-3, 2**25), (-8, 1)  # M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX


def keep_freed_memory() -> None:
    """Returning each batch's memory to the system, only to ask for it again, is slow."""
    if sys.platform == "linux":
        import ctypes

        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            for setting, value in _SETTINGS:
                mallopt(setting, value)
