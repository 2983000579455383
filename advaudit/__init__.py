"""Audit trained classifiers against adversarial inputs."""

from __future__ import annotations

import os
import time
from typing import Any

from advaudit.errors import AuditError, InputError
from advaudit.options import Options
from advaudit.report.report import Report

__all__ = ["AuditError", "InputError", "Report", "audit"]
__version__ = "0.1.0"

# onnxruntime reads this when it loads; advaudit never uses the network unasked.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def audit(model: Any, data: Any, eps: float | str, **options: Any) -> Report:
    """Bound the risk of `model` on `data` under an adversary who moves each input by at most `eps`.

    `model` is a path, a fitted scikit-learn estimator or a `torch.nn.Module`; `data` is a path or an
    `(x, y)` pair. `options` are those of `advaudit bound` with underscores, such as `norm="inf"`,
    `clip=(0, 1)` or `max_risk=0.1`. With `keep_examples=True`, `report.evidence.witnesses` holds every
    adversarial example. Bad input raises InputError; a failed gate raises nothing, see `report.gate`.
    """
    started = time.monotonic()
    checked = Options.from_keywords(eps=str(eps) if eps is None else eps, config=None, **options)

    from advaudit.auditing import run_audit
    from advaudit.subject import control_for

    return run_audit(model, data, checked, control_for(checked, started))
