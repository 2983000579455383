"""The C allocator's settings, for a process that is advaudit's to tune."""

import sys

_SETTINGS = (-1, 2**28), (-3, 2**25), (-8, 1)  # M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX


def keep_freed_memory() -> None:
    """Returning each batch's memory to the system, only to ask for it again, is slow."""
    for setting in _SETTINGS:
        _call_glibc("mallopt", *setting)


def release_freed_memory() -> None:
    """Return the heap's free pages. Large arrays get pages of their own, and would come on top of those."""
    _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    if sys.platform == "linux":
        import ctypes

        if function := getattr(ctypes.CDLL(None), name, None):
            function(*arguments)
