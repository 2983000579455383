"""Conditions on the numbers of the JSON report. Imports neither numpy nor torch."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from advaudit.errors import InputError
from advaudit.options import Options, number, suggestion

if TYPE_CHECKING:
    from advaudit.core.verdicts import Counts

RISK, BOUND = "adversarial_risk.upper", "theorem1.rigorous_total"
SCHEMA_FILE = Path(__file__).parents[1] / "report" / "schema.json"


@dataclass(frozen=True)
class Condition:
    name: str
    path: str
    relation: str
    limit: float

    def value(self, document: Mapping[str, Any]) -> float | None:
        """None if the report has no number there."""
        node: Any = document
        try:
            for step in self.path.split("."):
                node = node[int(step) if isinstance(node, list) else step]
        except (LookupError, TypeError):
            return None
        return node if isinstance(node, int | float) and not isinstance(node, bool) else None

    def holds(self, document: Mapping[str, Any]) -> bool:
        value = self.value(document)
        return value is not None and (value <= self.limit if self.relation == "<=" else value >= self.limit)


def conditions(options: Options) -> tuple[Condition, ...]:
    named = (("max-risk", RISK, options.max_risk), ("max-bound", BOUND, options.max_bound))
    found = [Condition(name, path, "<=", limit) for name, path, limit in named if limit is not None]
    found += map(parse, options.require)
    if options.stop_early and not found:
        raise InputError("--stop-early needs a gate to wait for. Add --max-risk, --max-bound or --require.")
    return tuple(found)


def parse(text: str) -> Condition:
    """`PATH<=V` or `PATH>=V`, where PATH leads to a number that the schema knows."""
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
        return Condition(f"{written}{relation}{limit}", path, relation, number("require", limit))
    except ValueError as error:
        raise InputError(f"--require {text!r}: {error}") from None


@cache
def numeric_paths() -> tuple[str, ...]:
    """Every number that a condition can name, with 0 for any index. A gate cannot read the gate."""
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


def all_decided(counts: Counts, verdict: str) -> Counts:
    """The counts if every open sample got this verdict."""
    return counts._replace(undecided=0, **{verdict: getattr(counts, verdict) + counts.undecided})


def extremes(counts: Counts) -> list[Counts]:
    """The ends of what more work can do: decide nothing more, or every open sample in one way.

    Each count, and each limit of the risk, is monotone in them, so it ends between its values at these.
    """
    return [counts, all_decided(counts, "attacked"), all_decided(counts, "certified")]


def settled(gate: Sequence[Condition], ends: Sequence[Mapping[str, Any]]) -> bool:
    """Whether more work cannot change the gate's outcome.

    `ends` are partial reports at the `extremes`. A number from a section that they lack is not known yet.
    """
    outcomes = [
        {condition.holds(end) for end in ends} if condition.path.split(".")[0] in ends[0] else {True, False}
        for condition in gate
    ]
    return {False} in outcomes or all(outcome == {True} for outcome in outcomes)
