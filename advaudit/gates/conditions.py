"""Conditions on the numbers of the JSON report. Imports neither numpy nor torch."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from advaudit.bounds.registry import BOUNDS
from advaudit.errors import InputError
from advaudit.gates.paths import lookup, section_of
from advaudit.options import Options, suggestion
from advaudit.options.kinds import ANY_NUMBER

MAX_RISK = "max-risk"
RISK = "adversarial_risk.upper"
ATTACK_RISK = "attack_risk.upper"
CLASS_RISK = "per_class.*.risk.upper"  # The star stands for the audited class with the largest value.
# The JSON path that each option such as --max-risk limits. `Options` has a field of the same name.
NAMED_GATES = {name: path for bound in BOUNDS for name, path in bound.gates.items()}
SCHEMA_FILE = Path(__file__).parents[1] / "report" / "schema.json"


@dataclass(frozen=True)
class Condition:
    """A limit on the number at one path of the JSON report."""

    name: str
    path: str
    relation: str  # "<=" or ">="
    limit: float

    def value(self, document: Mapping[str, Any]) -> float | None:
        """Return the number at the path, or None if the report has none there."""
        if "*" in self.path:
            audited = (at for at, row in enumerate(document["per_class"]) if not row["excluded"])
            values = [replace(self, path=self.path.replace("*", str(at))).value(document) for at in audited]
            return max((value for value in values if value is not None), default=None)
        try:
            found = lookup(document, self.path)
        except LookupError:
            return None
        return found if isinstance(found, int | float) and not isinstance(found, bool) else None

    def accepts(self, value: float | None) -> bool:
        if value is None:
            return False
        return value <= self.limit if self.relation == "<=" else value >= self.limit

    def holds(self, document: Mapping[str, Any]) -> bool:
        return self.accepts(self.value(document))


def conditions(options: Options) -> tuple[Condition, ...]:
    """Return the conditions of the named gates that are set, and then those of --require."""
    found = []
    for name, path in NAMED_GATES.items():
        limit = getattr(options, name.replace("-", "_"))
        if limit is not None:
            found.append(Condition(name, path, "<=", limit))
    found += map(parse, options.require)
    if options.stop_early and not found:
        names = ", ".join(f"--{name}" for name in NAMED_GATES)
        raise InputError(f"--stop-early needs a gate to wait for. Add {names} or --require.")
    return tuple(found)


def parse(text: str) -> Condition:
    """Read `PATH<=V` or `PATH>=V`, where PATH leads to a number that the schema knows."""
    match = re.fullmatch(r"\s*([^<>=\s]+)\s*(<=|>=)\s*(\S+)\s*", text)
    if match is None:
        raise InputError(
            f"--require {text!r}: write PATH<=V or PATH>=V in quotes, such as 'samples.undecided<=0'."
        )
    written, relation, limit = match.groups()
    path = re.sub(r"\[([0-9]+)\]", r".\1", written)
    if re.sub(r"\.[0-9]+(?=\.|$)", ".0", path) not in numeric_paths():
        advice = suggestion(path, numeric_paths()) or " The output of --json shows the names."
        raise InputError(f"--require {text!r}: the report has no number at {written!r}.{advice}")
    try:
        return Condition(f"{written}{relation}{limit}", path, relation, ANY_NUMBER.check(limit))
    except ValueError as error:
        raise InputError(f"--require {text!r}: {error}") from None


@cache
def numeric_paths() -> tuple[str, ...]:
    """List every number that a condition can name, with 0 for any index. A gate cannot read the gate."""
    sections = json.loads(SCHEMA_FILE.read_bytes())["properties"]
    return tuple(path for name, node in sections.items() if name != "gate" for path in _numbers(name, node))


def _numbers(path: str, node: Mapping[str, Any]) -> Iterator[str]:
    kinds = node.get("type", [])
    if {"number", "integer"} & set([kinds] if isinstance(kinds, str) else kinds):
        yield path
    for name, child in node.get("properties", {}).items():
        yield from _numbers(f"{path}.{name}", child)
    if "items" in node:
        yield from _numbers(f"{path}.0", node["items"])


def settled(gate: Sequence[Condition], ends: Sequence[Mapping[str, Any]]) -> bool:
    """Tell whether more work cannot change the gate's outcome.

    `ends` are partial reports: as it stands, with every undecided sample attacked, and with every one
    certified. A number from a section that they lack is not known yet.
    """
    outcomes = [
        {condition.holds(end) for end in ends} if section_of(condition.path) in ends[0] else {True, False}
        for condition in gate
    ]
    return {False} in outcomes or all(outcome == {True} for outcome in outcomes)
