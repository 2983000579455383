"""What changed between two JSON reports, and whether the risk rose. Imports neither numpy nor torch."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

from advaudit.bounds.minimax.section import TERMS
from advaudit.errors import InputError
from advaudit.gates.conditions import RISK
from advaudit.options import CHOICES
from advaudit.readers.files import existing_file
from advaudit.report.escaping import shortened
from advaudit.report.sentences import MEANINGS, RETRAIN
from advaudit.results.comparison import Change, Comparison, LayerChange, Side, points
from advaudit.results.formatting import count, number
from advaudit.results.report import SCHEMA_VERSION, Check, Gate, Report

Source = str | os.PathLike[str] | Mapping[str, Any] | Report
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
FOUND = "errors_found"  # the share of samples that are misclassified or attacked
# What two audits must share. Each of the data's changes the next ones too, so a refusal names only the first.
DATA = {
    "data.sha256": "the data file",
    "data.n": "the number of samples (--limit)",
    "data.rows_sha256": "the subsample (--limit, --seed)",
    "data.dim": "the number of features",
    "data.features_sha256": "the features (--x-key, --drop, or the arrays and their dtype)",
    "data.labels_sha256": "the labels (--label, --labels, --y-key, --classes)",
}
THREAT = {
    "data.scale": "--scale",
    "threat.norm": "--norm",
    "threat.eps": "--eps",
    "threat.clip": "--clip",
    "threat.feature_scale_sha256": "--feature-scale",
    "delta": "--delta",
}
OPTIONAL = ("data.sha256", "threat.clip", "threat.feature_scale_sha256")
PREPROCESSING = {"model.mean": "--mean", "model.std": "--std", "data.layout": "--layout"}  # the model's own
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


@dataclass(frozen=True)
class _Search:
    """The errors that one audit found, and how hard it looked."""

    n: int
    clean: int  # errors that any effort finds
    found: int  # those and the attacked
    undecided: int
    effort: int  # from 0, which tries no attack
    finished: bool


def compare(old: Source, new: Source, tolerance: float = 0.0) -> Comparison:
    """Of two files from `advaudit bound --json`, two Reports, or their `to_dict()`.

    The gate fails if the risk's upper limit, or the share of samples with a known error, rose by more than
    `tolerance`. Raises InputError unless both audits had the same samples and the same threat.
    """
    if not 0 <= tolerance <= 1:
        raise InputError(f"--tolerance {tolerance:g}: give a share from 0 to 1, such as 0.01 for one point.")
    before, after = _read(old, "the old report"), _read(new, "the new report")
    _require_same_question(before, after)
    sides = _side(before), _side(after)
    changes = {path: Change.between(before.number(path), after.number(path)) for path in NUMBERS}
    searches = _search(before, sides[0]), _search(after, sides[1])
    changes[FOUND] = Change.between(*(search.found / search.n for search in searches))
    check = _check(*sides, changes, tolerance)
    if check.failure in (None, "unproven"):
        check = _check_errors(check, *searches, changes[FOUND])
    notes = (*_notes(*sides, changes), *_preprocessing(before, after), *_versions(before, after))
    return Comparison(*sides, changes, tuple(_layers(before, after)), Gate(check.passed, (check,)), notes)


def _read(source: Source, role: str) -> _Saved:
    if isinstance(source, Report):
        saved = _Saved(role, source.to_dict())
    elif isinstance(source, Mapping):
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


def _require_same_question(before: _Saved, after: _Saved) -> None:
    old, new = (
        {path: saved.get(path, str, list, *_NUMBER, *[_NONE] * (path in OPTIONAL)) for path in DATA | THREAT}
        for saved in (before, after)
    )
    if None in (old["data.sha256"], new["data.sha256"]):  # arrays have no file, but their content will tell
        old["data.sha256"] = new["data.sha256"] = None
    data, threat = ([path for path in part if old[path] != new[path]] for part in (DATA, THREAT))
    if data or threat:
        causes = "; ".join(_difference(path, old[path], new[path]) for path in data[:1] + threat)
        raise InputError(
            f"{before.name} and {after.name} cannot be compared. They differ in {causes}. "
            "Audit both models on the same data with the same options."
        )


def _difference(path: str, old: Any, new: Any) -> str:
    cause = (DATA | THREAT)[path]
    return cause if path.endswith("sha256") else f"{cause}: {_quoted(old)}, then {_quoted(new)}"


def _quoted(value: Any) -> str:
    return shortened(json.dumps(value, default=str), 60)


def _side(saved: _Saved) -> Side:
    stopped = "interrupted" if saved.get("run.interrupted", bool) else saved.get("run.stopped", str, _NONE)
    model, sha256 = saved.get("model.path", str, _NONE), saved.get("model.sha256", str, _NONE)
    return Side(saved.name, model, sha256, saved.get("run.effort", str), saved.get("run.date", str), stopped)


def _search(saved: _Saved, side: Side) -> _Search:
    clean, attacked, certified, undecided = (
        saved.get(f"samples.{verdict}", int)
        for verdict in ("misclassified", "attacked", "certified", "undecided")
    )
    if not (n := clean + attacked + certified + undecided):
        raise saved.damaged("it counts no samples")
    efforts = CHOICES["effort"]
    effort = efforts.index(side.effort) if side.effort in efforts else 0
    return _Search(n, clean, clean + attacked, undecided, effort, side.stopped is None)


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


def _check_errors(check: Check, old: _Search, new: _Search, found: Change) -> Check:
    """An upper limit that was loose cannot rise, so the errors that were found must not rise either."""
    # Had the old audit looked as hard, it might have found as many attacks, though no more clean errors.
    looked_harder = new.effort > old.effort or (new.effort > 0 and not old.finished)
    unexplained = new.found - old.found
    if looked_harder:
        unexplained = max(new.clean - old.found, unexplained - old.undecided)
    searched_less = old.effort > 0 and old.finished and not (new.effort > 0 and new.finished)
    if unexplained / new.n > check.limit:
        failure = "regressed"
        cause = (
            f"The errors that were found rose from {number(old.found)} to {number(new.found)} of "
            f"{count(new.n)}, by more than the --tolerance and any extra effort allow. {RETRAIN}"
        )
    elif check.passed and searched_less and (new.found + new.undecided - old.found) / new.n > check.limit:
        failure = "unproven"
        cause = (
            f"But the new audit did not finish a search for attacks on {count(new.undecided)}, which could "
            "hide more errors than the old one found. Audit it with as much --effort and time."
        )
    else:
        return check
    explanation = f"{_movement(check.value or 0, check.limit)} {cause}"
    failed = replace(check, passed=False, failure=failure, explanation=explanation)
    return replace(failed, path=f"changes.{FOUND}.change", value=found.change) if check.passed else failed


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
    if changes[RISK].old == 1:
        yield "The old upper limit is 100%, so only errors that are found can fail. Make a tighter baseline."
    if old.effort != new.effort:
        yield f"The effort was {old.effort} and is {new.effort}, which moves the limits whatever the model."
    for side in (old, new):
        if option := {"timeout": "--timeout", "settled": "--stop-early"}.get(side.stopped or ""):
            yield f"{option} cut short the audit behind {side.report}, so its upper limit may be loose."


def _versions(before: _Saved, after: _Saved) -> Iterator[str]:
    older = [saved.name for saved in (before, after) if "independent" not in saved.get("data", dict)]
    if len(older) == 1:
        yield (
            f"{older[0]} was written before verdicts covered the runtime's rounding, so the counts may "
            "differ for one and the same model. Audit that model again."
        )


def _preprocessing(before: _Saved, after: _Saved) -> Iterator[str]:
    for path, option in PREPROCESSING.items():
        old, new = (saved.get(path, str, list, _NONE) for saved in (before, after))
        if old != new:
            was, now = ("not given" if value is None else _quoted(value) for value in (old, new))
            yield f"{option} was {was} and is {now}, which counts as a change of the model."
