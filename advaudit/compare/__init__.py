"""What changed between two JSON reports, and whether the risk rose. Imports neither numpy nor torch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import zip_longest
from types import NoneType

from advaudit.bounds.registry import BOUNDS
from advaudit.compare.classes import paired_classes
from advaudit.compare.saved import ReportSource, SavedReport, read_report
from advaudit.compare.settings import preprocessing_notes, require_same_question, version_notes
from advaudit.errors import InputError
from advaudit.gates.advice import more_robust_model
from advaudit.gates.conditions import ATTACK_RISK, RISK
from advaudit.gates.regression import ERRORS_FOUND, ComparedAudit, RegressionCase, class_checks
from advaudit.report.wording.verdicts import MEANINGS
from advaudit.results.comparison import Change, Comparison, LayerChange, Side
from advaudit.results.gate import Gate

COMPARED_PATHS = (
    *(f"samples.{verdict}" for verdict in MEANINGS),
    *(path for bound in BOUNDS for path in bound.compared),
)


def compare(old: ReportSource, new: ReportSource, tolerance: float = 0.0) -> Comparison:
    """Compare two files from `advaudit bound --json`, two Reports, or their `to_dict()`.

    The gate fails if the risk's upper limit, or the share of samples with a known error, rose by more than
    `tolerance`, or if a class got worse by more than that and its sampling error. Raises InputError unless
    both audits had the same samples and the same threat.
    """
    if not 0 <= tolerance <= 1:
        raise InputError(f"--tolerance {tolerance:g}: give a share from 0 to 1, such as 0.01 for one point.")
    before, after = read_report(old, "the old report"), read_report(new, "the new report")
    require_same_question(before, after)
    sides = _side(before), _side(after)
    changes = {path: Change.between(before.number(path), after.number(path)) for path in COMPARED_PATHS}
    audits = _audit(before, sides[0]), _audit(after, sides[1])
    changes[ERRORS_FOUND] = Change.between(*(audit.errors / audit.n for audit in audits))
    classes, delta = paired_classes(before, after, *audits), after.get("delta", float)
    if not 0 < delta < 1:
        raise after.damaged(f"delta is {delta}")
    gate = Gate.of(
        RegressionCase(*audits, changes, tolerance).check(), *class_checks(classes, tolerance, delta)
    )
    notes = (
        *_notes(*sides, changes, provable=not audits[0].why_no_proofs),
        *preprocessing_notes(before, after),
        *version_notes(before, after),
    )
    return Comparison(
        *sides, changes, tuple(_layers(before, after)), gate, notes, tuple(one.change for one in classes)
    )


def _side(saved: SavedReport) -> Side:
    stopped = "interrupted" if saved.get("run.interrupted", bool) else saved.get("run.stopped", str, NoneType)
    model, sha256 = saved.get("model.path", str, NoneType), saved.get("model.sha256", str, NoneType)
    return Side(saved.name, model, sha256, saved.get("run.effort", str), saved.get("run.date", str), stopped)


def _audit(saved: SavedReport, side: Side) -> ComparedAudit:
    if not sum(counts := saved.counts("samples")):
        raise saved.damaged("it counts no samples")
    remedy = more_robust_model(saved.get("model.kind", str), not saved.optional("threat.fixed_columns", list))
    return ComparedAudit(
        side,
        counts,
        fully_attacked=saved.number(ATTACK_RISK) is not None,
        why_no_proofs=saved.optional("model.why_no_proofs", str),
        vacuous=saved.number(RISK) == 1,
        remedy=remedy,
    )


def _layers(before: SavedReport, after: SavedReport) -> Iterator[LayerChange]:
    """Pair the layers by position, since exporters renumber their names."""

    def read(saved: SavedReport) -> Iterator[tuple[str | None, float | None, float | None]]:
        for index in range(len(saved.get("model.layers", list))):
            layer = f"model.layers.{index}"
            spectral, frobenius = (saved.number(f"{layer}.{norm}_norm") for norm in ("spectral", "frobenius"))
            yield saved.get(f"{layer}.name", str), spectral, frobenius

    for old, new in zip_longest(read(before), read(after), fillvalue=(None, None, None)):
        yield LayerChange(old[0], new[0], Change.between(old[1], new[1]), Change.between(old[2], new[2]))


def _notes(old: Side, new: Side, changes: Mapping[str, Change], provable: bool) -> Iterator[str]:
    if old.model_sha256 is not None and old.model_sha256 == new.model_sha256:
        yield "Both reports are of the same model file."
    if changes[RISK].old == 1:
        remedy = " Make a tighter baseline." if provable else ""
        yield f"The old upper limit is 100%, so only errors that are found can fail.{remedy}"
    if old.effort != new.effort:
        yield f"The effort was {old.effort} and is {new.effort}, which moves the limits whatever the model."
    for side in (old, new):
        if option := {"timeout": "--timeout", "settled": "--stop-early"}.get(side.stopped or ""):
            yield f"{option} cut short the audit behind {side.report}, so its upper limit may be loose."
