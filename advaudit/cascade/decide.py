"""Verdicts at one ε."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.attack.confirm import example_dtype
from advaudit.cascade.bench import Findings
from advaudit.cascade.scheduler import Samples, Scheduler, scheduling
from advaudit.cascade.screen import misclassified
from advaudit.dataset import Dataset
from advaudit.model import Model
from advaudit.outcome import ATTACKED, CERTIFIED, VERDICT_OF, Clean, Control, Counts, Method, Outcome
from advaudit.threat import Threat


def decide(
    model: Model, data: Dataset, threat: Threat, clean: Clean, control: Control, keep: int | None = 0
) -> Outcome:
    """Run the stages of `control.effort`. Keeps up to `keep` adversarial examples, or all if None."""
    radius = clean.radius.numpy().copy()
    method = np.zeros(len(data), np.int8)
    method[radius > threat.eps] = Method.LIPSCHITZ
    method[misclassified(clean, data)] = Method.CLEAN
    tally = _Tally(method, clean.agreed.numpy(), keep)
    with scheduling(model, data, threat, clean, control) as scheduler:
        stopped = _run(scheduler, tally)

    verdict = VERDICT_OF[method]
    radius[(verdict == CERTIFIED) & (radius <= threat.eps)] = np.nextafter(threat.eps, np.inf)
    none = np.empty(0, np.int64), np.empty((0, data.dim), example_dtype(model, threat)), np.empty(0, np.int64)
    attacked, examples, predictions = map(np.concatenate, zip(none, *tally.witnesses, strict=True))
    order = attacked.argsort()
    return Outcome(
        verdict,
        method,
        tuple(each.label for each in Method),
        radius,
        attacked[order],
        examples[order],
        predictions[order],
        stopped,
        tuple(scheduler.plan.skipped),
        dict(scheduler.seconds),
    )


class _Tally:
    def __init__(self, method: NDArray[np.int8], eligible: NDArray[np.bool_], keep: int | None) -> None:
        self._method, self._eligible, self._room = method, eligible, keep
        self._counts = np.bincount(VERDICT_OF[method], minlength=4)
        self.witnesses: list[tuple[Samples, NDArray[Any], NDArray[np.int64]]] = []

    @property
    def open(self) -> Samples:
        return np.flatnonzero(self._eligible & (self._method == Method.NONE))

    @property
    def counts(self) -> Counts:
        return Counts(*self._counts.tolist())

    def record(self, samples: Samples, findings: Findings) -> None:
        verdict = VERDICT_OF[findings.method]
        self._counts += np.bincount(verdict, minlength=4) - np.bincount(
            VERDICT_OF[self._method[samples]], minlength=4
        )
        self._method[samples] = findings.method
        attacked = samples[verdict == ATTACKED][: self._room]
        if count := len(attacked):
            self.witnesses.append((attacked, findings.examples[:count], findings.predictions[:count]))
            self._room = None if self._room is None else self._room - count


def _run(scheduler: Scheduler, tally: _Tally) -> str | None:
    """Why the stages were cut short, if they were."""
    control, eps = scheduler.bench.control, scheduler.bench.threat.eps

    def settled() -> bool:
        return control.settled is not None and len(tally.open) > 0 and control.settled(tally.counts)

    for stage in scheduler.plan.stages(lambda: int((scheduler.given_up[tally.open] < 2).sum())):
        samples, done = tally.open, 0
        if not len(samples):
            break
        if settled():
            return "settled"
        if control.progress is not None:
            control.progress(stage.name, 0, tally.counts)
        for part, findings in scheduler.sweep(
            stage, samples, lambda part: np.full(len(part), eps, np.float64)
        ):
            tally.record(part, findings)
            done += len(part)
            if control.progress is not None:
                control.progress(stage.name, done / len(samples), tally.counts)
            if settled():
                return "settled"
        if scheduler.stopped and len(tally.open):
            return scheduler.stopped
    return "interrupted" if control.interrupted else None
