"""What several renderers list, as plain text that they still have to escape."""

from __future__ import annotations

from typing import TYPE_CHECKING

from advaudit.bounds.minimax import section as theorem_text
from advaudit.report import sentences
from advaudit.results.formatting import NORM_NAMES, number, percent
from advaudit.results.report import ClassCounts, Report

if TYPE_CHECKING:
    from advaudit.results.curve import Curve

IN_MEMORY = "in memory"
MOST_CLASSES = 20


def inputs(result: Report | Curve) -> list[tuple[str, str, str]]:
    """The role, the name and the contents of the model and of the data."""
    return [
        ("Model", result.model.path or IN_MEMORY, sentences.model_summary(result.model)),
        ("Data", result.data.path or IN_MEMORY, sentences.data_summary(result.data, result.run)),
    ]


def alerts(result: Report | Curve) -> list[str]:
    """What a reader must know before trusting the answer."""
    return list(filter(None, [sentences.stopped(result.run), *(f"Warning: {w}" for w in result.warnings)]))


def notes(result: Report | Curve) -> tuple[str, ...]:
    """How the files were read, and what work was skipped."""
    return result.model.notes + result.data.notes + result.run.skipped


def remarks(report: Report) -> list[str]:
    return list(filter(None, [sentences.shift(report), *notes(report)]))


def classes(report: Report) -> list[ClassCounts]:
    """Those that have samples. When there are too many to read, the least certified come first."""
    present = [counts for counts in report.per_class if counts.n]
    return present if len(present) <= MOST_CLASSES else sorted(present, key=lambda c: c.certified / c.n)


def theorem_rows(report: Report) -> list[theorem_text.Row]:
    """The five terms, and the totals that exist."""
    return theorem_text.terms(report) + [row for row in theorem_text.totals(report) if row.value is not None]


def share(row: theorem_text.Row) -> str:
    return "" if row.share is None else "<0.1%" if 0 < row.share < 0.001 else percent(row.share)


def provenance(report: Report) -> list[tuple[str, str]]:
    """What it takes to repeat the audit."""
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
