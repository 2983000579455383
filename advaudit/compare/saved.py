"""A JSON report from outside, whose every field is checked as it is read."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from types import NoneType
from typing import Any

from advaudit.errors import InputError
from advaudit.gates.paths import lookup, section_of
from advaudit.readers.files import existing_file
from advaudit.report.escaping import shortened
from advaudit.results.counts import Counts
from advaudit.results.document import SCHEMA_VERSION
from advaudit.results.report import Report

ReportSource = str | os.PathLike[str] | Mapping[str, Any] | Report
MAX_REPORT_BYTES = 64 * 2**20
LATER_SECTIONS = ("attack_risk", "uniform_bound")  # reports of the first release lack them


@dataclass(frozen=True)
class SavedReport:
    name: str
    content: Any

    def get(self, path: str, *kinds: type) -> Any:
        """Return a field, which must have one of these types."""
        try:
            value = lookup(self.content, path)
        except LookupError:
            raise self.damaged(f"it has no {path}") from None
        if type(value) not in kinds:
            raise self.damaged(f"{path} is {quoted(value)}")
        return value

    def optional(self, path: str, *kinds: type) -> Any:
        """Return a field that may be null, and that reports of an earlier release lack."""
        try:
            lookup(self.content, path)
        except LookupError:
            return None
        return self.get(path, *kinds, NoneType)

    def counts(self, path: str) -> Counts:
        """Return the four verdict counts under a path."""
        counts = Counts(*(self.get(f"{path}.{verdict}", int) for verdict in Counts._fields))
        if not all(0 <= one < 2**63 for one in counts):
            raise self.damaged(f"{path} has an impossible count")
        return counts

    def number(self, path: str) -> float | None:
        """Return a number, which must lie in the range of its kind."""
        if section_of(path) in LATER_SECTIONS and section_of(path) not in self.content:
            return None
        largest = math.nextafter(math.inf, 0)
        kinds: tuple[type, ...] = (int, float, NoneType)
        if section_of(path) == "samples":
            kinds, lowest, highest = (int,), 0, largest
        elif section_of(path).endswith("_risk"):
            lowest, highest = 0, 1
        else:  # Rounding may leave a term slightly below 0.
            lowest, highest = -1, largest
        value: float | None = self.get(path, *kinds)
        if value is not None and not lowest <= value <= highest:
            raise self.damaged(f"{path} is {quoted(value)}")
        return value

    def damaged(self, cause: str) -> InputError:
        return InputError(
            f"{self.name}: not a report of an audit: {cause}. Write it with advaudit bound --json."
        )


def read_report(source: ReportSource, role: str) -> SavedReport:
    """Open a report of this schema version. `role` names it in messages if it is not a file."""
    if isinstance(source, Report):
        saved = SavedReport(role, source.to_dict())
    elif isinstance(source, Mapping):
        saved = SavedReport(role, dict(source))
    else:
        path = existing_file(source, MAX_REPORT_BYTES)
        try:
            saved = SavedReport(os.fspath(source), json.loads(path.read_bytes()))
        except (ValueError, RecursionError) as error:
            raise SavedReport(os.fspath(source), None).damaged(f"it is not valid JSON ({error})") from error
    if (version := saved.get("schema_version", int)) != SCHEMA_VERSION:
        raise InputError(
            f"{saved.name}: its schema_version is {version}, and this advaudit reads {SCHEMA_VERSION}. "
            "Write both reports with the same version."
        )
    saved.get("samples", dict)
    return saved


def quoted(value: Any) -> str:
    return shortened(json.dumps(value, default=str), 60)
