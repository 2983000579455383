"""The model, the data and the settings that were audited."""

from __future__ import annotations

from typing import TYPE_CHECKING

from advaudit.results.data import DataInfo
from advaudit.results.formatting import NORM_NAMES, bracket, count, listed, number
from advaudit.results.model import LipschitzBounds, ModelInfo
from advaudit.results.report import Report
from advaudit.results.run import Run
from advaudit.results.threat import ThreatInfo

if TYPE_CHECKING:
    from advaudit.results.curve import Curve

IN_MEMORY = "in memory"
MISSING_CELLS = "A missing cell stays missing."


def files(result: Report | Curve) -> list[tuple[str, str, str]]:
    """List the role, the name and the contents of the model and of the data."""
    return [
        ("Model", result.model.path or IN_MEMORY, model_summary(result.model)),
        ("Data", result.data.path or IN_MEMORY, data_summary(result.data, result.run)),
    ]


def model_summary(model: ModelInfo) -> str:
    shape = "×".join(map(str, model.input_shape))
    summary = f"{model.description}, {shape} inputs, {len(model.classes):,} classes"
    return f"{summary}, {_threshold(model)}" if len(model.classes) == 2 else summary


def _threshold(model: ModelInfo) -> str:
    if model.threshold is None:
        return "at the default threshold: probability 0.5, or score 0"
    return f"threshold {model.threshold:.7g} on the {model.threshold_on} of class {model.classes[1]}"


def fixed_columns(threat: ThreatInfo) -> str | None:
    names = threat.fixed_columns
    return f"These columns stay fixed: {listed(names, most=30)}." if names else None


def data_summary(data: DataInfo, run: Run) -> str:
    drawn = f", drawn with seed {run.seed}" if data.subsampled else ""
    distinct = f", {number(data.independent)} of them distinct" if data.independent < data.n else ""
    source = f" of class {listed(data.source, 'or')}" if data.source else ""
    labels = ", labelled by the model" if data.self_labelled else ""
    samples = count(data.n, "held-out sample" if data.held_out else "training sample")
    return samples + source + distinct + drawn + labels


def shows_lipschitz(report: Report) -> bool:
    """Leave the Lipschitz constant's line out if Theorem 1's has said why there is none."""
    reason = report.lipschitz.reason
    return reason is None or reason != report.theorem1.reason


def lipschitz(bounds: LipschitzBounds) -> str:
    if reason := bounds.reason:
        return f"Lipschitz analysis: skipped. {reason}"
    found = f"The margin's Lipschitz constant L_m is {bracket(bounds.lower, bounds.upper)} ({bounds.method})."
    if bounds.product is None:
        return found
    return f"{found} The layers' product Π ρ‖A‖σ is {number(bounds.product, 'up')}."


def provenance(report: Report) -> list[tuple[str, str]]:
    """List what it takes to repeat the audit."""
    model, data, threat, run = report.model, report.data, report.threat, report.run
    rows = {
        "Model": model.path or IN_MEMORY,
        "Model format": model.format,
        "Model SHA-256": model.sha256,
        "Input mean": model.mean and _listed(model.mean),
        "Input standard deviation": model.std and _listed(model.std),
        "Data": data.path or IN_MEMORY,
        "Data SHA-256": data.sha256,
        "Features SHA-256": data.features_sha256,
        "Labels SHA-256": data.labels_sha256,
        "Data layout": data.layout,
        "Data divided by": None if data.scale == 1 else number(data.scale, digits=12),
        "Threat": f"{NORM_NAMES[threat.norm]}, ε = {threat.eps!r}",
        "Source classes": data.source and listed(data.source),
        "Target classes": threat.target and listed(threat.target),
        "Threat file": threat.file,
        "Threat SHA-256": threat.file_sha256,
        "Valid range": threat.clip and f"{threat.clip[0]!r} to {threat.clip[1]!r}",
        "Feature scale": threat.feature_scale,
        "Effort": run.effort,
        "Seed": str(run.seed),
        "Device": run.device,
        "Config": run.config,
        "Date": run.date,
        "Duration": f"{run.seconds['total']:.1f} s",
        "Versions": ", ".join(f"{name} {version}" for name, version in run.versions.items()),
    }
    return [(name, value) for name, value in rows.items() if value]


def _listed(values: tuple[float, ...]) -> str:
    return ", ".join(map(repr, values)) if len(values) <= 8 else f"{len(values):,} values, which --json lists"
