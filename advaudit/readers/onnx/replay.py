"""Run the model on its own runtime, and check that the scores agree with advaudit's reading of it."""

from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from advaudit.core.aliases import Array
from advaudit.core.preprocessing import Preprocessing
from advaudit.core.rules import ArgMax
from advaudit.errors import InputError, Overflow
from advaudit.readers.onnx import rounding
from advaudit.readers.onnx.decision import Decision


class Runner(Protocol):
    """The model on its own runtime."""

    @property
    def name(self) -> str:
        """What messages call the model."""

    @property
    def engine(self) -> str:
        """What messages call the runtime."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The floating type of its input."""

    def run(self, x: Array) -> tuple[Array, Array]:
        """The answer and the head's scores for flat samples, one row for each."""

    def answers(self, x: Array) -> Array:
        """The answer alone: labels, or numbers whose largest wins."""


@dataclass(frozen=True, eq=False)
class Replay:
    """The `SourceRuntime` of a traced graph. A difference beyond rounding stops the audit."""

    runtime: Runner
    decision: Decision
    precision: np.dtype[Any]
    labels: tuple[object, ...] | None  # what the file answers for each class, if it answers with labels
    threshold: float  # above which a single number means the second class
    saturates: bool  # the scores pass a sigmoid before they are ranked
    unit: float = 0  # the relative error of a layer, if the runtime is coarser than any numpy type
    front: Preprocessing | None = None  # from the samples to the input of the decision's function

    def predict(self, x: NDArray[np.float64], scores: NDArray[np.float64] | None) -> NDArray[np.int64]:
        if not len(x):
            return np.empty(0, np.int64)
        if scores is None:
            classes = self._classes(self.runtime.answers(x))
            if self.front:  # the label that the runtime makes of NaN scores is no prediction
                classes[~self.front.forward(torch.tensor(x)).isfinite().all(1).numpy()] = -1
            return classes
        answer, theirs = self.runtime.run(x)
        classes = self._classes(answer)
        theirs = theirs[:, self.decision.columns].astype(np.float64) - self.decision.offset
        if scores.shape != theirs.shape:
            raise_mismatch(
                self.runtime, f"it gives {theirs.shape[1]} scores a sample, and advaudit {scores.shape[1]}"
            )
        if (finite := np.isfinite(theirs).all(1)).all():
            self._compare(x, scores, theirs, classes)
            return classes
        self._compare(x[finite], scores[finite], theirs[finite], classes[finite])
        raise Overflow(
            f"{self.runtime.name} overflows {self.precision} on this data: {self.runtime.engine}'s scores "
            "are not finite. Check --scale, --mean and --std."
        )

    def scores(self, x: NDArray[np.float64]) -> NDArray[np.float64]:
        """The runtime's own values of the function's scores."""
        return self.runtime.run(x)[1][:, self.decision.columns].astype(np.float64) - self.decision.offset

    def _classes(self, answer: Array) -> NDArray[np.int64]:
        return class_numbers(self.runtime, answer, self.labels, self.threshold)

    def _compare(self, x: Array, ours: Array, theirs: Array, classes: Array) -> None:
        gap = np.abs(ours - theirs).max(1)
        allowed = self._allowed(x, gap, np.abs(ours).max(1))
        if not (gap <= allowed).all():
            worst = int((gap - allowed).argmax())
            raise_mismatch(
                self.runtime,
                f"a score differs by {gap[worst]:.3g}, where rounding explains {allowed[worst]:.3g}",
            )
        if not self._labels_follow_scores(x, torch.from_numpy(theirs), torch.from_numpy(classes)):
            raise_mismatch(self.runtime, "its label is not the one that the scores give")

    @property
    def _error(self) -> float:
        return max(self.unit, rounding.unit(self.precision), rounding.unit(self.runtime.dtype))

    def _allowed(self, x: Array, gap: Array, size: Array) -> Array:
        """The gap that rounding explains. Only results made small by cancellation need the costly part."""
        allowed = rounding.SAFETY * (self._error * size + float(np.finfo(self.precision).tiny))
        if (beyond := gap > allowed).any():
            samples = torch.from_numpy(x[beyond])
            allowed[beyond] += self._tolerance(samples).numpy()
        return allowed

    def _tolerance(self, samples: torch.Tensor) -> torch.Tensor:
        function = self.decision.as_computed
        if self.front is None:
            return rounding.tolerance(function, samples, self._error)
        features, (low, high) = self.front.forward(samples), self.front.enclose(samples, samples)
        return rounding.tolerance(function, features, self._error, (high - low).nan_to_num(0))

    def _labels_follow_scores(self, x: Array, scores: torch.Tensor, classes: torch.Tensor) -> bool:
        """Whether the runtime's labels follow from its own scores, but for ties that rounding makes."""
        rule = self.decision.rule
        if self.saturates and isinstance(rule, ArgMax):
            scores = scores.sigmoid()
        expected = rule.predict(scores)
        if isinstance(rule, ArgMax):
            lead = scores.amax(1) - scores.gather(1, classes[:, None])[:, 0]
        else:
            lead = rule.margins(scores, expected).abs().amin(1).where(expected != classes, 0)
        # The labels may come from another run than the scores, so either of two scores may have moved.
        moved = ((lead - rule.head.gap) / 2).numpy()
        return bool((moved <= self._allowed(x, moved, 1 + scores.abs().amax(1).numpy())).all())


def class_numbers(
    runtime: Runner, answer: Array, labels: tuple[object, ...] | None, threshold: float = 0
) -> NDArray[np.int64]:
    """The classes in an answer: labels, numbers whose largest wins, or one to compare with `threshold`."""
    if labels is None:
        answer = answer.astype(np.float64)
        winner = answer[:, 0] > threshold if answer.shape[1] == 1 else answer.argmax(1)
        return np.asarray(winner, np.int64)
    number = {label: at for at, label in enumerate(labels)}
    try:
        return np.array([number[label] for label in answer[:, 0].tolist()], np.int64)
    except KeyError as error:
        raise_mismatch(runtime, f"it answers {error}, which is not among the model's classes")


def raise_mismatch(runtime: Runner, cause: str) -> NoReturn:
    raise InputError(
        f"{runtime.name} is not read as {runtime.engine} runs it: {cause}. "
        "An audit would be about another model. Export it again with another exporter or opset."
    )
