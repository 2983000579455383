"""Audit trained classifiers against adversarial inputs."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from advaudit.errors import AuditError, InputError
from advaudit.options import DECLARATIONS, Options, items
from advaudit.options.kinds import fractions
from advaudit.version import __version__ as __version__

if TYPE_CHECKING:
    from advaudit.results.curve import Curve
    from advaudit.results.report import Report
else:

    def __getattr__(name: str) -> Any:
        """Import `Report` on first use, which keeps the result types out of `advaudit --help`."""
        if name != "Report":
            raise AttributeError(f"module 'advaudit' has no attribute {name!r}")
        from advaudit.results.report import Report

        return Report


__all__ = ["AuditError", "InputError", "Report", "audit", "risk_curve"]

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
    checked = _options(eps=str(eps) if eps is None else eps, **options)

    from advaudit.workflows.audit import run_audit
    from advaudit.workflows.control import control_for

    return run_audit(model, data, checked, control_for(checked, started))


def risk_curve(
    model: Any, data: Any, eps: Iterable[float | str] | float | str | None = None, **options: Any
) -> Curve:
    """Bound the risk of `model` on `data` at each of `eps`, or over a range chosen from the data.

    The arguments are those of `audit`, and `options` those of `advaudit curve`. With `max_risk`,
    `curve.claim.eps` is the largest ε that meets it.
    """
    started = time.monotonic()
    if foreign := [name for name in options if name in DECLARATIONS and DECLARATIONS[name].audit_only]:
        raise InputError(f"A curve has no option {foreign[0]!r}. It belongs to advaudit.audit().")
    given = None if eps is None else items(eps)
    points = None if given is None else [_options(eps=str(one)).eps for one in given]
    if points == []:
        raise InputError("--eps: the list is empty. Give at least one value, or none for a chosen range.")
    checked = replace(_options(**options), fractions=fractions(given))

    from advaudit.workflows.control import control_for
    from advaudit.workflows.curve import run_curve

    return run_curve(model, data, points, checked, control_for(checked, started))


def _options(**keywords: Any) -> Options:
    if "config" in keywords:
        raise InputError("Only the command line reads a configuration file. Give its settings as keywords.")
    return Options.from_keywords(**keywords)
