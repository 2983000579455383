"""The audit, from a model and its data to a Report."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from advaudit.bounds.holdout.confidence import interval, interval_range, shift_risk
from advaudit.bounds.minimax.theorem import theorem1
from advaudit.bounds.registry import BOUNDS
from advaudit.core.verdicts import UNDECIDED, VERDICTS, Control, Counts, Outcome
from advaudit.engine.decide import decide
from advaudit.engine.precision import exact_arithmetic
from advaudit.gates import conditions as gates
from advaudit.gates.judging import judge
from advaudit.options import Options
from advaudit.results.formatting import number
from advaudit.results.report import (
    ClassCounts,
    Evidence,
    Example,
    MethodCount,
    Report,
    ShiftRisk,
    Verdicts,
    Witnesses,
    document,
)
from advaudit.results.theorem import Theorem1
from advaudit.workflows.prepare import PreparedAudit, describe_lipschitz, obstacles, prepare

EXAMPLES_SHOWN = 6


def run_audit(model: Any, data: Any, options: Options, control: Control) -> Report:
    with exact_arithmetic(control.device):
        return _audit(model, data, options, control)


def _audit(model: Any, data: Any, options: Options, control: Control) -> Report:
    conditions = gates.conditions(options)
    prepared = prepare(model, data, options, control)
    inputs = prepared.model, prepared.data, prepared.threat, prepared.clean
    with prepared.stopwatch.stage("theorem1"):
        theorem = theorem1(
            *inputs,
            prepared.lipschitz,
            delta=options.delta,
            gamma=options.gamma,
            radius=options.radius,
            seed=control.seed,
        )
    known = {
        "model": prepared.model_info(),
        "data": prepared.data_info(),
        "threat": prepared.threat_info(),
        "delta": options.delta,
        "lipschitz": describe_lipschitz(prepared.lipschitz, theorem.lipschitz_lower),
        "theorem1": theorem,
    }

    held_out, independent = prepared.data.held_out, prepared.data.independent
    if options.stop_early:
        fixed = document(**known)
        control.settled = lambda counts: gates.settled(
            conditions,
            [
                fixed | document(samples=end, adversarial_risk=risk if held_out else None)
                for end in gates.extremes(counts)
                for risk in interval_range(end, options.delta, independent)
            ],
        )
    with prepared.stopwatch.stage("decide"):
        outcome = decide(*inputs, control, None if options.keep_examples else EXAMPLES_SHOWN)

    distinct = None
    if independent < len(prepared.data):
        distinct = Counts(*np.bincount(outcome.verdict[prepared.distinct], minlength=len(VERDICTS)).tolist())
    report = Report(
        **known,  # type: ignore[arg-type]
        samples=outcome.counts,
        distinct_samples=distinct,
        adversarial_risk=interval(outcome.counts, options.delta, distinct) if held_out else None,
        disagreements=int(np.count_nonzero(~prepared.clean.agreed.numpy() & (outcome.verdict == UNDECIDED))),
        open_by=obstacles(outcome),
        searched=outcome.searched,
        methods=_by_method(outcome),
        per_class=_by_class(prepared, outcome),
        shift_risk=_shift_risk(prepared, outcome),
        gate=None,
        warnings=prepared.warnings(outcome),
        assumptions=prepared.assumptions(f"ε = {number(options.eps)}") + _theorem_assumptions(theorem),
        evidence=_evidence(prepared, outcome),
        run=prepared.run_info(outcome),
    )
    report = replace(report, sections=tuple(filter(None, (bound.section(report) for bound in BOUNDS))))
    return replace(report, gate=judge(conditions, report))


def _by_method(outcome: Outcome) -> tuple[MethodCount, ...]:
    return tuple(
        MethodCount(outcome.methods[method], VERDICTS[verdict], decided)
        for verdict in range(UNDECIDED)
        for method, decided in enumerate(np.bincount(outcome.method[outcome.verdict == verdict]).tolist())
        if decided
    )


def _by_class(prepared: PreparedAudit, outcome: Outcome) -> tuple[ClassCounts, ...]:
    labels, kinds = prepared.model.rule.classes, len(VERDICTS)
    table = np.bincount(prepared.data.y.numpy() * kinds + outcome.verdict, minlength=len(labels) * kinds)
    rows = table.reshape(-1, kinds).tolist()
    return tuple(ClassCounts(label, sum(row), *row) for label, row in zip(labels, rows, strict=True))


def _shift_risk(prepared: PreparedAudit, outcome: Outcome) -> ShiftRisk | None:
    if not prepared.data.held_out:
        return None
    return ShiftRisk(
        shift_risk(outcome.radius, prepared.threat.eps, prepared.options.delta, prepared.distinct)
    )


def _theorem_assumptions(theorem: Theorem1) -> tuple[str, ...]:
    """Only what is not a fact: a radius that follows from --clip holds for every input."""
    radius = f"every input, perturbed or not, has ‖x‖₂ ≤ r = {number(theorem.constants.radius)}"
    source = {"data": "as in this sample (no --radius)", "radius": "as --radius declares"}
    given = source.get(theorem.constants.radius_source)
    fixed = "ε, γ and the architecture were fixed before the data was seen"
    return (f"For Theorem 1, {fixed}" + (f", and {radius}, {given}." if given else "."),)


def _evidence(prepared: PreparedAudit, outcome: Outcome) -> Evidence:
    data, labels = prepared.data, prepared.model.rule.classes
    y, found = data.y.numpy(), data.restore(outcome.examples)
    shown = outcome.attacked[:EXAMPLES_SHOWN]
    originals = data.restore(data.take(torch.from_numpy(shown)).numpy())
    examples = tuple(
        Example(int(data.rows[at]), labels[y[at]], labels[prediction], original, adversarial)
        for at, prediction, original, adversarial in zip(
            shown, outcome.example_predictions, originals, found, strict=False
        )
    )
    names = data.feature_names
    return Evidence(
        verdicts=Verdicts(
            row=data.rows,
            label=y,
            prediction=prepared.clean.prediction.numpy(),
            verdict=outcome.verdict,
            method=outcome.method,
            verdict_names=VERDICTS,
            method_names=outcome.methods,
        ),
        examples=examples,
        witnesses=Witnesses(data.rows[outcome.attacked], found) if prepared.options.keep_examples else None,
        input_shape=data.stored.shape[1:],
        feature_names=names and tuple(data.restore(np.array([names])).ravel().tolist()),
    )
