"""Certificates allow for float32's rounding, and for nothing coarser.

Most of torch's settings belong to the process, so audits that run at the same time share them: the caller's
values come back when the last audit ends.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch

from advaudit.core.linear_maps import Conv, Dense
from advaudit.errors import AuditError

settings_lock = threading.RLock()  # held while a setting of the whole process is changed


class _Setting(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]
    needed: Any


def _attribute(owner: Any, name: str, needed: Any) -> _Setting:
    return _Setting(partial(getattr, owner, name), partial(setattr, owner, name), needed)


def _settings() -> Iterator[_Setting]:
    backends: Any = torch.backends
    if hasattr(backends, "fp32_precision"):  # torch 2.9 and later
        for backend in (backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv):
            yield _attribute(backend, "fp32_precision", "ieee")
    else:
        yield _Setting(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest")
    yield _attribute(backends.cudnn, "enabled", False)
    yield _Setting(torch._C._get_nnpack_enabled, backends.nnpack.set_flags, False)
    yield _Setting(torch.get_default_dtype, torch.set_default_dtype, torch.float32)


class _SharedSettings:
    """Keeps the needed values for as long as any thread is inside."""

    def __init__(self) -> None:
        self._settings, self._users = tuple(_settings()), 0
        self._before: dict[_Setting, Any] = {}

    def __enter__(self) -> None:
        with settings_lock:
            torch.get_num_threads()  # a thread takes on the process's count when it first asks
            for setting in self._settings:
                if (value := setting.read()) != setting.needed:
                    self._before[setting] = value
                    setting.write(setting.needed)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with settings_lock:
            self._users -= 1
            while self._before and not self._users:
                setting, value = self._before.popitem()
                setting.write(value)


_shared = _SharedSettings()


@contextmanager
def exact_arithmetic(device: str) -> Iterator[None]:
    """Turn off autocast, TF32, bfloat16 products and transform-based convolutions, and check that they are
    off. The default dtype is float32 meanwhile. Calls may nest, and overlap in several threads."""
    with (
        _shared,
        torch.autocast("cpu", enabled=False),
        torch.autocast(torch.device(device).type, enabled=False),
    ):
        _check(device)
        yield


def _check(device: str) -> None:
    value = 1 + 2.0**-20  # float32 holds it, and no shorter type does
    eye = torch.eye(128, dtype=torch.float32, device=device)
    for op in (Dense(eye), Conv(eye[:8, :8, None, None].contiguous(), (8, 4, 4))):
        if not bool((op.forward(eye.new_full((32, 128), value)) == value).all()):
            raise AuditError(
                f"float32 products on {device} are rounded more coarsely than float32, which would break "
                "certificates. Unset ONEDNN_DEFAULT_FPMATH_MODE and DNNL_DEFAULT_FPMATH_MODE, or use the CPU."
            )
