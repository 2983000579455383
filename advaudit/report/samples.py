"""The exports with one entry a sample: verdicts or radii as CSV, and adversarial examples as .npz."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.results.curve import Curve, SampleRadii
from advaudit.results.evidence import Verdicts
from advaudit.results.formatting import plain
from advaudit.results.report import Report

CHUNK_ROWS = 2**16
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def render_csv(report: Report) -> bytes:
    found = report.evidence.verdicts
    verdict, method = _words(found.verdict_names)[found.verdict], _words(found.method_names)[found.method]
    return _csv(report.model.classes, found, verdict=verdict, method=method)


def render_radii(curve: Curve) -> bytes:
    """`attacked_radius` is empty where no attack succeeded."""
    radii = curve.radii
    attacked = np.ma.masked_invalid(radii.attacked)
    return _csv(curve.model.classes, radii, proven_radius=radii.proven, attacked_radius=attacked)


def render_npz(report: Report) -> bytes:
    witnesses = report.evidence.witnesses
    if witnesses is None:
        raise ValueError("The audit ran without keep_examples.")
    content = io.BytesIO()
    classes = np.array(report.model.classes)
    np.savez(
        content,
        row=witnesses.row,
        x=witnesses.x,
        label=classes[witnesses.label],
        prediction=classes[witnesses.prediction],
        distance=witnesses.distance,
    )
    return content.getvalue()


def _csv(classes: Sequence[object], samples: Verdicts | SampleRadii, **more: NDArray[Any]) -> bytes:
    labels = _words([_cell(label) for label in classes])
    columns = {"row": samples.row, "label": labels[samples.label], "prediction": labels[samples.prediction]}
    columns |= more
    content = io.BytesIO()
    with io.TextIOWrapper(content, "utf-8", newline="", write_through=True) as text:
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(columns)
        for start in range(0, len(samples.row), CHUNK_ROWS):
            chunks = (column[start : start + CHUNK_ROWS].tolist() for column in columns.values())
            writer.writerows(zip(*chunks, strict=True))
        return content.getvalue()


def _words(names: Sequence[str]) -> NDArray[Any]:
    return np.array(names, dtype=object)


def _cell(value: object) -> str:
    """A spreadsheet runs what begins with = + - or @ unless an apostrophe comes first. Numbers are safe."""
    text = plain(value)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) and not _NUMBER.fullmatch(text) else text
