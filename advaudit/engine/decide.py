"""Verdicts at one ε."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.core.dataset import Dataset
from advaudit.core.verdicts import (
    ATTACKED,
    CERTIFIED,
    MISCLASSIFIED,
    UNDECIDED,
    CleanPass,
    Control,
    Method,
    MethodTable,
    Obstacle,
    Outcome,
)
from advaudit.engine.batch import Findings
from advaudit.engine.examples import across_classes
from advaudit.engine.family import Family
from advaudit.engine.patience import Patience
from advaudit.engine.scheduler import Positions, Scheduler, scheduling
from advaudit.results.counts import Counts
from advaudit.threats.threat import Threat


def decide(
    family: Family, data: Dataset, threat: Threat, clean: CleanPass, control: Control, keep: int | None = 0
) -> Outcome:
    """Run the effort's stages. Keeps up to `keep` examples across the classes, or all if None."""
    tally = _Tally(clean, data.y.numpy(), threat.eps, family.radius_method, keep)
    with scheduling(family, data, threat, clean, control) as scheduler:
        stopped = _run(scheduler, tally)

    verdict, skipped = tally.verdict, list(scheduler.skipped)
    fully_attacked = tally.fully_attacked or not len(tally.open)
    if stopped and not fully_attacked and control.effort not in ("theory", "fast"):
        skipped.append("The full attack was cut short, so more of the undecided samples may be breakable.")
    none = (
        np.empty(0, np.int64),
        np.empty((0, data.dim), threat.example_dtype(family.model.dtype)),
        np.empty(0, np.int64),
    )
    attacked, examples, predictions = map(np.concatenate, zip(none, *tally.witnesses, strict=True))
    order = attacked.argsort()
    return Outcome(
        verdict,
        tally.method,
        tally.methods.names,
        tally.radius,
        attacked[order],
        examples[order],
        predictions[order],
        np.where(verdict == UNDECIDED, scheduler.obstacle, Obstacle.NONE).astype(np.int8),
        tally.searched or not len(tally.open),
        stopped,
        tuple(skipped),
        dict(scheduler.seconds),
        fully_attacked,
    )


class _Tally:
    """The verdicts so far. It starts from the clean pass, whose certificates are credited to `method`."""

    def __init__(
        self, clean: CleanPass, y: NDArray[np.int64], eps: float, method: str, keep: int | None
    ) -> None:
        self.radius = clean.radius.numpy().copy()
        wrong, proven = clean.wrong.numpy(), self.radius > eps
        self.methods, self._y, self._keep = MethodTable(), y, keep
        numbers = [self.methods.number(name) for name in (Method.CLEAN, method)]
        self.verdict = np.select([wrong, proven], [MISCLASSIFIED, CERTIFIED], UNDECIDED).astype(np.int8)
        self.method = np.select([wrong, proven], numbers).astype(np.int8)
        self.searched = self.fully_attacked = False
        self._counts = np.bincount(self.verdict, minlength=4)
        self.witnesses: list[tuple[Positions, NDArray[Any], NDArray[np.int64]]] = []

    @property
    def open(self) -> Positions:
        return np.flatnonzero(self.verdict == UNDECIDED)

    @property
    def counts(self) -> Counts:
        return Counts(*self._counts.tolist())

    def record(self, samples: Positions, findings: Findings) -> None:
        verdict = findings.verdict
        self._counts += np.bincount(verdict, minlength=4) - np.bincount(self.verdict[samples], minlength=4)
        numbers = np.array([self.methods.number(name) for name in findings.methods], np.int8)
        self.verdict[samples], self.method[samples] = verdict, numbers[findings.method]
        self.radius[samples] = np.maximum(self.radius[samples], findings.radius)
        attacked = samples[verdict == ATTACKED]
        if not len(attacked):
            return
        self.witnesses.append((attacked, findings.examples, findings.predictions))
        if self._keep is not None:
            attacked, examples, predictions = map(np.concatenate, zip(*self.witnesses, strict=True))
            kept = across_classes(self._y[attacked], self._keep)
            self.witnesses = [(attacked[kept], examples[kept], predictions[kept])]


def _run(scheduler: Scheduler, tally: _Tally) -> str | None:
    """Run the stages on the open samples. Returns why they were cut short, if they were."""
    control, eps = scheduler.context.control, scheduler.context.threat.eps

    def settled() -> bool:
        return control.settled is not None and len(tally.open) > 0 and control.settled(tally.verdict)

    for stage in scheduler.stages(lambda: tally.verdict == UNDECIDED):
        samples, done = tally.open, 0
        if not len(samples):
            break
        if settled():
            return "settled"
        if control.progress is not None:
            control.progress(stage.name, 0, tally.counts)
        patience = Patience(stage, len(samples), control.effort)
        for part, findings in scheduler.sweep(
            stage, samples, lambda part: np.full(len(part), eps, np.float64), patience
        ):
            tally.record(part, findings)
            done += len(part)
            if control.progress is not None:
                control.progress(stage.name, done / len(samples), tally.counts)
            if settled():
                return "settled"
        if scheduler.stopped and len(tally.open):
            return scheduler.stopped
        tally.searched |= stage.exhaustive or not stage.proves
        tally.fully_attacked |= stage.exhaustive or stage.completes_attack
    return "interrupted" if control.interrupted else None
