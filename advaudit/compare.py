"""What changed between two JSON reports, and whether the risk rose. Imports neither numpy nor torch."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from advaudit.errors import InputError
from advaudit.readers.files import existing_file
from advaudit.report.comparison import Change, Comparison, LayerChange, Side, points
from advaudit.report.formatting import count, number
from advaudit.report.gates import RISK
from advaudit.report.report import SCHEMA_VERSION, Check, Gate
from advaudit.report.sentences import MEANINGS, RETRAIN
from advaudit.report.theorem_text import TERMS

Source = str | os.PathLike[str] | Mapping[str, Any]
MAX_REPORT_BYTES = 64 * 2**20
NUMBERS = (
    "adversarial_risk.lower",
    RISK,
    "shift_risk.upper",
    *(f"samples.{verdict}" for verdict in MEANINGS),
    *(f"theorem1.terms.{term}" for term in TERMS),
    *(f"theorem1.{total}" for total in ("total", "class_selection", "rigorous_total")),
    *(f"lipschitz.{bound}" for bound in ("lower", "upper", "product")),
)
# Every field of `data` and `threat` must be equal but these, which say nothing of the samples or the set.
FREE_FIELDS = (
    "data.path",
    "data.notes",
    "data.held_out",
    "data.subsampled",
    "threat.eps_b",
    "threat.feature_scale",
)
# Each of these changes other fields of `data` too. A refusal names the first, and not its effects.
ROOT_CAUSES = ("data.sha256", "data.n", "data.scale", "data.rows_sha256")
CAUSES = {
    "data.sha256": "the data file",
    "data.n": "the number of samples (--limit)",
    "data.rows_sha256": "the subsample (--limit, --seed)",
    "data.dim": "the number of features",
    "data.scale": "--scale",
    "data.low": "the smallest feature value",
    "data.high": "the largest feature value",
    "labels": "the labels (--label, --labels, --y-key, --classes)",
    "threat.norm": "--norm",
    "threat.eps": "--eps",
    "threat.clip": "--clip",
    "threat.feature_scale_sha256": "--feature-scale",
    "delta": "--delta",
}
_NUMBER, _NONE = (int, float), type(None)


@dataclass(frozen=True)
class _Saved:
    """A JSON report from outside, whose every field is checked as it is read."""

    name: str
    content: Any

    def get(self, path: str, *kinds: type) -> Any:
        """A field of one of these types. Inside a section that is null, it is null."""
        node = self.content
        try:
            for step in path.split("."):
                node = None if node is None else node[int(step) if isinstance(node, list) else step]
        except (LookupError, TypeError, ValueError):
            raise self.damaged(f"it has no {path}") from None
        if type(node) not in kinds:
            raise self.damaged(f"{path} is {_quoted(node)}")
        return node

    def number(self, path: str) -> float | None:
        whole, share = path.startswith("samples."), path.partition(".")[0].endswith("_risk")
        value: float | None = self.get(path, *((int,) if whole else (*_NUMBER, _NONE)))
        # Rounding may leave a term a hair below 0; a count or a share is never out of its range.
        lowest, highest = 0 if whole or share else -1, 1 if share else math.nextafter(math.inf, 0)
        if value is not None and not lowest <= value <= highest:
            raise self.damaged(f"{path} is {_quoted(value)}")
        return value

    def damaged(self, cause: str) -> InputError:
        return InputError(
            f"{self.name}: not a report of an audit: {cause}. Write it with advaudit bound --json."
        )


def compare(old: Source, new: Source, tolerance: float = 0.0) -> Comparison:
    """Of two files from `advaudit bound --json`, or two results of `Report.to_dict()`.

    The gate fails if the risk's upper limit rose by more than `tolerance`. Raises InputError unless both
    audits had the same samples and the same threat.
    """
    if not 0 <= tolerance <= 1:
        raise InputError(f"--tolerance {tolerance:g}: give a share from 0 to 1, such as 0.01 for one point.")
    before, after = _read(old, "the old report"), _read(new, "the new report")
    _require_same_question(before, after)
    sides = _side(before), _side(after)
    changes = {path: Change.between(before.number(path), after.number(path)) for path in NUMBERS}
    check = _check(*sides, changes, tolerance)
    layers, notes = tuple(_layers(before, after)), tuple(_notes(*sides, changes))
    return Comparison(*sides, changes, layers, Gate(check.passed, (check,)), notes)


def _read(source: Source, role: str) -> _Saved:
    if isinstance(source, Mapping):
        saved = _Saved(role, dict(source))
    else:
        path = existing_file(source, MAX_REPORT_BYTES)
        try:
            saved = _Saved(os.fspath(source), json.loads(path.read_bytes()))
        except (ValueError, RecursionError) as error:
            raise _Saved(os.fspath(source), None).damaged(f"it is not valid JSON ({error})") from error
    if (version := saved.get("schema_version", int)) != SCHEMA_VERSION:
        raise InputError(
            f"{saved.name}: its schema_version is {version}, and this advaudit reads {SCHEMA_VERSION}. "
            "Write both reports with the same version."
        )
    saved.get("samples", dict)
    return saved


def _question(saved: _Saved) -> dict[str, Any]:
    """All that two audits must share for their risks to be comparable."""
    if saved.get("data.sha256", str, _NONE) is None:
        raise InputError(
            f"{saved.name}: its data has no hash, so it cannot be shown to be the same. Audit a data file."
        )
    shared = {
        f"{part}.{key}": value for part in ("data", "threat") for key, value in saved.get(part, dict).items()
    }
    classes = range(len(saved.get("per_class", list)))
    return {path: value for path, value in shared.items() if path not in FREE_FIELDS} | {
        "labels": sorted(filter(None, (saved.get(f"per_class.{index}.n", int) for index in classes))),
        "threat.norm": saved.get("threat.norm", str),
        **{path: saved.get(path, *_NUMBER) for path in ("data.n", "threat.eps", "delta")},
    }


def _require_same_question(before: _Saved, after: _Saved) -> None:
    old, new = _question(before), _question(after)
    differing = [path for path in old | new if old.get(path) != new.get(path)]
    if cause := next((path for path in ROOT_CAUSES if path in differing), None):
        differing = [cause, *(path for path in differing if path.startswith(("threat.", "delta")))]
    if differing:
        causes = "; ".join(_difference(path, old.get(path), new.get(path)) for path in differing)
        raise InputError(
            f"{before.name} and {after.name} cannot be compared. They differ in {causes}. "
            "Audit both models on the same data with the same options."
        )


def _difference(path: str, old: Any, new: Any) -> str:
    cause = CAUSES.get(path, path)
    return cause if path.endswith(("sha256", "labels")) else f"{cause}: {_quoted(old)}, then {_quoted(new)}"


def _quoted(value: Any) -> str:
    spelled = json.dumps(value, default=str)
    return spelled if len(spelled) <= 60 else f"{spelled[:59]}…"


def _side(saved: _Saved) -> Side:
    stopped = "interrupted" if saved.get("run.interrupted", bool) else saved.get("run.stopped", str, _NONE)
    model, sha256 = saved.get("model.path", str, _NONE), saved.get("model.sha256", str, _NONE)
    return Side(saved.name, model, sha256, saved.get("run.effort", str), saved.get("run.date", str), stopped)


def _layers(before: _Saved, after: _Saved) -> Iterator[LayerChange]:
    """Paired by position, since exporters renumber their names."""

    def read(saved: _Saved) -> Iterator[tuple[str | None, float | None, float | None]]:
        for index in range(len(saved.get("model.layers", list))):
            layer = f"model.layers.{index}"
            spectral, frobenius = (saved.number(f"{layer}.{norm}_norm") for norm in ("spectral", "frobenius"))
            yield saved.get(f"{layer}.name", str), spectral, frobenius

    for old, new in zip_longest(read(before), read(after), fillvalue=(None, None, None)):
        yield LayerChange(old[0], new[0], Change.between(old[1], new[1]), Change.between(old[2], new[2]))


def _check(old: Side, new: Side, changes: Mapping[str, Change], tolerance: float) -> Check:
    risk = changes[RISK]
    if cut := [side.report for side in (old, new) if side.stopped == "interrupted"]:
        failure, explanation = "interrupted", f"The audit behind {cut[0]} was interrupted. Run it again."
    elif risk.change is None:
        failure = "missing"
        explanation = (
            f"There is no risk interval in {(old if risk.old is None else new).report}, and a gate without "
            "its number never passes. Audit on data that the model has not seen."
        )
    elif risk.change <= tolerance:
        failure, explanation = None, _movement(risk.change, tolerance)
    else:
        failure, cause = _diagnosis(changes)
        explanation = f"{_movement(risk.change, tolerance)} {cause}"
    return Check(
        "tolerance", f"changes.{RISK}.change", "<=", risk.change, tolerance, not failure, failure, explanation
    )


def _movement(change: float, tolerance: float) -> str:
    if change <= 0:
        return "The risk's upper limit " + (f"fell by {points(-change)}." if change else "did not move.")
    digits = next((d for d in range(3, 17) if points(change, d) != points(tolerance, d)), 3)
    side = "more than" if change > tolerance else "within"
    allowed = f"the --tolerance of {points(tolerance, 12)}"
    return f"The risk's upper limit rose by {points(change, digits)}, {side} {allowed}."


def _diagnosis(changes: Mapping[str, Change]) -> tuple[str, str]:
    """Whether the new model is shown to be worse, or only less well proven."""
    wrong, attacked, undecided = (changes[f"samples.{v}"] for v in ("misclassified", "attacked", "undecided"))
    new_errors = sum(int(one.new or 0) for one in (wrong, attacked))
    old_most = sum(int(one.old or 0) for one in (wrong, attacked, undecided))
    if new_errors > old_most:
        return "regressed", (
            f"The new model is worse on this data: it errs on {count(new_errors)}, and the old one on at "
            f"most {number(old_most)}. {RETRAIN}"
        )
    return "unproven", (
        f"The new model is not shown to be worse, but {number(undecided.new)} of its samples are undecided, "
        f"against {number(undecided.old)} before. Audit it with more --effort or time."
    )


def _notes(old: Side, new: Side, changes: Mapping[str, Change]) -> Iterator[str]:
    if old.model_sha256 is not None and old.model_sha256 == new.model_sha256:
        yield "Both reports are of the same model file."
        if changes["samples.misclassified"].change:
            yield "Yet its errors on unchanged data differ. Check --mean, --std, --layout and the labels."
    if old.effort != new.effort:
        yield f"The effort was {old.effort} and is {new.effort}, which moves the limits whatever the model."
    for side in (old, new):
        if option := {"timeout": "--timeout", "settled": "--stop-early"}.get(side.stopped or ""):
            yield f"{option} cut short the audit behind {side.report}, so its upper limit may be loose."
