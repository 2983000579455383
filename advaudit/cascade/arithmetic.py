"""Certificates allow for float32's rounding, and for nothing coarser."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from advaudit.errors import AuditError
from advaudit.model import Conv, Dense


@contextmanager
def exact_arithmetic(device: str) -> Iterator[None]:
    """Turn off TF32, bfloat16 products and transform-based convolutions, and check that they are off."""
    backends: Any = torch.backends
    with ExitStack() as undo:
        if hasattr(backends, "fp32_precision"):  # torch 2.9 and later
            for backend in (backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv):
                undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
                backend.fp32_precision = "ieee"
        else:
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        undo.callback(setattr, backends.cudnn, "enabled", backends.cudnn.enabled)
        backends.cudnn.enabled = False
        undo.enter_context(backends.nnpack.flags(enabled=False))
        with torch.autocast(torch.device(device).type, enabled=False):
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
