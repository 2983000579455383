"""The exports with one entry a sample: verdicts as CSV, and adversarial examples as .npz."""

import csv
import io
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.report.formatting import plain
from advaudit.report.report import Report

CHUNK_ROWS = 2**16
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def render_csv(report: Report) -> bytes:
    verdicts = report.evidence.verdicts
    labels = np.array([cell(label) for label in report.model.classes], dtype=object)
    columns: dict[str, tuple[NDArray[Any], NDArray[Any]]] = {
        "label": (labels, verdicts.label),
        "prediction": (labels, verdicts.prediction),
        "verdict": (np.array(verdicts.verdict_names, dtype=object), verdicts.verdict),
        "method": (np.array(verdicts.method_names, dtype=object), verdicts.method),
    }
    content = io.BytesIO()
    with io.TextIOWrapper(content, "utf-8", newline="", write_through=True) as text:
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(["row", *columns])
        for start in range(0, len(verdicts.row), CHUNK_ROWS):
            part = slice(start, start + CHUNK_ROWS)
            words = (names[index[part]] for names, index in columns.values())
            writer.writerows(zip(verdicts.row[part].tolist(), *words, strict=True))
        return content.getvalue()


def render_npz(report: Report) -> bytes:
    witnesses = report.evidence.witnesses
    if witnesses is None:
        raise ValueError("The audit ran without keep_examples.")
    content = io.BytesIO()
    np.savez(content, row=witnesses.row, x=witnesses.x)
    return content.getvalue()


def cell(value: object) -> str:
    """A spreadsheet runs what begins with = + - or @ unless an apostrophe comes first. Numbers are safe."""
    text = plain(value)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) and not _NUMBER.fullmatch(text) else text
