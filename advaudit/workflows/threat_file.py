"""A first threat file from the data, and the sentence that tells a report's reader to write one."""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import Any

import torch

from advaudit.bounds.bound import AuditInputs
from advaudit.core.dataset import Dataset
from advaudit.core.verdicts import Outcome
from advaudit.options import DataOptions
from advaudit.readers.data.ranges import feature_ranges, has_fraction
from advaudit.readers.data.statistics import feature_statistics
from advaudit.readers.inputs import load_features
from advaudit.results.formatting import listed

_INTRODUCTION = """\
# What the adversary may do to each feature. Use it with: advaudit bound MODEL DATA --eps 1 --threat FILE
#
# These values were measured on {rows:,} rows. Replace them with what is possible in your application.
#
#   budget     multiplies --eps, and 0 freezes the feature. It starts as the standard deviation.
#   min, max   the valid range, which every audited row must lie in. It starts as the data's range.
#   direction  "up", "down" or "both".
#   integer    true if the feature moves by whole numbers. It cannot move until eps × budget reaches 1.
#
# Text and categorical columns, and missing cells, never move.

[default]  # for features that are not listed below
budget = 0
"""
_EXAMPLES_EXAMINED = 1000


def first_threat_file(source: Any, options: DataOptions) -> str:
    """Return a commented threat file with each feature's range, steps and standard deviation."""
    data = load_features(source, options)
    ranges, deviations = feature_ranges(data), feature_statistics(data).std.nan_to_num(1, 1).tolist()
    measured = list(zip(data.numbers.tolist(), deviations, *(part.tolist() for part in ranges), strict=True))
    keys, tables = _keys(data), [_INTRODUCTION.format(rows=len(data))]
    for at in range(data.dim) if data.order is None else data.order.argsort().tolist():
        is_number, deviation, low, high, whole = measured[at]
        if not is_number or low > high:
            tables.append(f"# {keys[at]} holds {'no value' if is_number else 'text'}, so it never moves.\n")
            continue
        tables.append(
            f"[features.{keys[at]}]\n"
            f"budget = {deviation:.4g}{'  # the data has one value only' * (low == high)}\n"
            f"min = {_exactly(low)}\n"
            f"max = {_exactly(high)}\n"
            'direction = "both"\n'
            f"integer = {str(whole).lower()}\n"
        )
    return "\n".join(tables)


def _keys(data: Dataset) -> list[str]:
    """Return each feature's TOML key: its name, or its position if no name tells it apart."""
    positions = range(data.dim) if data.order is None else data.order.tolist()
    names = data.feature_names or [""] * data.dim
    uses = Counter(names)
    return [
        _quoted(name) if name and uses[name] == 1 else str(position)
        for name, position in zip(names, positions, strict=True)
    ]


def _quoted(name: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_-]+", name):
        return name
    return json.dumps(name, ensure_ascii=False).replace("\x7f", r"\u007f")  # TOML forbids DEL, unlike JSON


def _exactly(value: float) -> str:
    return str(int(value)) if value.is_integer() and abs(value) < 2**53 else repr(value)


def fractions_note(inputs: AuditInputs, outcome: Outcome) -> str | None:
    """Return a sentence if witnesses put fractions in whole-number columns, and there is no threat file."""
    data = inputs.data.whole or inputs.data
    is_table = len(data.stored.shape) == 2 and data.scale == 1
    if inputs.options.threat is not None or not is_table or not len(outcome.examples):
        return None
    broken = has_fraction(torch.from_numpy(outcome.examples[:_EXAMPLES_EXAMINED]).double(), 1).any(0)
    if not (broken & ~has_fraction(data.take(slice(_EXAMPLES_EXAMINED)), 1).any(0)).any():
        return None
    low, high, whole = feature_ranges(data)
    if not (columns := (broken & whole & (low < high)).nonzero()[:, 0].tolist()):
        return None
    names = [data.feature_names[at] if data.feature_names else at for at in columns]
    return (
        f"Some adversarial examples put fractions in columns that hold whole numbers ({listed(names)}), so "
        "the risk may be overstated. To allow only possible changes, write a threat file with "
        "`advaudit threat DATA -o threat.toml`, edit it, and give it with --threat."
    )
