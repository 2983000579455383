"""Compile the solver's functions with numba, and keep the machine code between runs."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

F = TypeVar("F", bound=Callable[..., Any])

# The functions allocate nothing, so they need no reference counts. Without the lock, threads run in parallel.
_OPTIONS: dict[str, Any] = {"_nrt": False, "nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
_INTERNAL: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}

# numba compiles a function anew for each constant that it is called with, unless that is wrapped in these.
variable = cast(Callable[[int], int], np.int64)
flag = cast(Callable[[bool], bool], np.bool_)


def compiled(function: F) -> F:
    """A function that only compiled code calls."""
    return cast(F, numba.njit(function, **_INTERNAL))


def inlined(function: F) -> F:
    """A small function in an inner loop, where passing its arrays would cost more than its work."""
    return cast(F, numba.njit(function, forceinline=True, **_INTERNAL))


def expanded(function: F) -> F:
    """A large function with one caller. Compiled apart, all its code would be optimised twice."""
    return cast(F, numba.njit(function, inline="always", **_OPTIONS))


def entry_point(function: F) -> F:
    """A function that Python calls. It is cached beside this file, or else in the user's cache folder."""
    # numba notices changes only to the function's own file, so its name stands for those that it calls.
    function.__qualname__ += f"_{_source_digest()}"
    try:
        return cast(F, numba.njit(function, cache=True, **_OPTIONS))
    except RuntimeError:  # neither folder is writable
        return cast(F, numba.njit(function, **_OPTIONS))


@contextmanager
def announcing(announce: Callable[[], None]) -> Iterator[None]:
    """Call `announce` once if anything is compiled in the block, and not if all comes from the cache."""
    once = cache(announce)

    class Listener(event.Listener):
        def on_start(self, _: object) -> None:
            once()

        def on_end(self, _: object) -> None: ...

    with event.install_listener("numba:compile", Listener()):
        yield


@cache
def _source_digest() -> str:
    names = "jit", "layout", "scores", "workspace", "costs", "prune", "bound", "relax", "search"
    sources = b"".join(Path(__file__).with_name(f"{name}.py").read_bytes() for name in names)
    return hashlib.sha256(sources).hexdigest()[:12]
