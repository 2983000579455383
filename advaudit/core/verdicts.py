"""The verdicts of a run, and the controls that steer it."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from advaudit.results.counts import Counts

VERDICTS = ("misclassified", "attacked", "certified", "undecided")
MISCLASSIFIED, ATTACKED, CERTIFIED, UNDECIDED = range(4)


class Method(StrEnum):
    """The usual names of what decided a sample. Any string will do: no verdict depends on the name."""

    NONE = ""
    CLEAN = "clean"
    LIPSCHITZ = "lipschitz"
    CLOSED_FORM = "closed form"
    INTERVALS = "intervals"
    RELAXATION = "relaxation"
    OPTIMISED_RELAXATION = "optimised relaxation"
    BRANCHING = "branching"
    INPUT_SPLITTING = "input splitting"
    CLOSED_FORM_ATTACK = "closed form attack"
    SHORT_ATTACK = "short attack"
    CORNER_ATTACK = "corner attack"
    FULL_ATTACK = "full attack"
    BRANCHING_ATTACK = "branching attack"
    GRADIENT_FREE_ATTACK = "gradient-free attack"
    ENUMERATION = "enumeration"


class MethodTable:
    """Numbers for the names of methods. The usual names come first, and NONE is 0."""

    def __init__(self) -> None:
        self._numbers = {method.value: number for number, method in enumerate(Method)}

    def number(self, name: str) -> int:
        return self._numbers.setdefault(str(name), len(self._numbers))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._numbers)


class Obstacle(IntEnum):
    """What alone keeps a sample from a certificate that the real-valued function would get."""

    NONE = 0
    ROUNDING = 1
    SATURATION = 2  # of the head, whose rounded outputs may tie


@dataclass(frozen=True, eq=False)
class CleanPass:
    """The model on the unperturbed data, in float64. One entry a sample."""

    prediction: Tensor  # class numbers, by the model's own runtime if it has one
    wrong: Tensor  # misclassified: the runtime errs or, without a runtime, no rounding could put it right
    agreed: Tensor  # False where the runtime and the real-valued function predict different classes
    margin: Tensor  # of the real-valued function
    spread: Tensor  # max v − min v of arg-max scores; otherwise the largest |score|
    length: Tensor  # ‖x‖₂
    radius: Tensor  # certified by the family, as by a Lipschitz bound: no error at any smaller ε
    low: float  # the smallest feature value
    high: float  # the largest
    scores: Tensor | None = None  # (samples, scores) of the real-valued function, unless they are too many


@dataclass
class Control:
    """How the caller steers a run. A signal handler may set `interrupted` at any time."""

    effort: str = "standard"
    seed: int = 0
    device: str = "cpu"
    cluster: str | None = None
    deadline: float | None = None  # on time.monotonic()
    may_fork: bool = False  # the process is advaudit's own
    interrupted: bool = False
    held_out: bool = False  # set once the data is read; only then do counts bound the risk
    settled: Callable[[NDArray[np.int8]], bool] | None = None  # takes the verdicts; True ends the run early
    progress: Callable[[str, float, Counts], None] | None = None  # stage, its finished share, counts so far
    announce: Callable[[str], None] | None = None  # shows a sentence on a long wait

    @property
    def expired(self) -> bool:
        return self.interrupted or (self.deadline is not None and time.monotonic() >= self.deadline)


@dataclass(frozen=True, eq=False)
class Outcome:
    """Every sample's verdict at one ε."""

    verdict: NDArray[np.int8]  # indices into VERDICTS
    method: NDArray[np.int8]  # indices into `methods`
    methods: tuple[str, ...]  # "" for an undecided sample
    radius: NDArray[np.float64]  # proven lower bound on the distance to an error, in the units of ε
    attacked: NDArray[np.int64]  # positions in the dataset of the kept examples, ascending
    examples: NDArray[Any]  # one flat confirmed example for each of those
    example_predictions: NDArray[np.int64]  # the class number of each
    obstacle: NDArray[np.int8]  # an Obstacle for each sample; NONE unless it is undecided
    searched: bool  # every undecided sample has been through an attack, or through an exact closed form
    stopped: str | None = None  # "timeout", "interrupted" or "settled" if work was cut short
    skipped: tuple[str, ...] = ()  # sentences
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    fully_attacked: bool = False  # the full attack, or an exact method, ran uncut on every undecided sample

    @property
    def counts(self) -> Counts:
        return count_verdicts(self.verdict)

    def open_by(self, obstacle: Obstacle) -> int:
        return int((self.obstacle == obstacle).sum())


@dataclass(frozen=True, eq=False)
class Radii:
    """A bracket on each sample's distance to an error, in the units of ε."""

    points: tuple[float, ...]  # the values of ε that were examined, ascending
    lower: NDArray[np.float64]  # certified at ε if lower > ε; 0 if misclassified
    upper: NDArray[np.float64]  # has a witness at ε if upper ≤ ε; 0 if misclassified; inf if none is known
    misclassified: NDArray[np.bool_]
    stopped: str | None = None
    skipped: tuple[str, ...] = ()
    seconds: dict[str, float] = field(default_factory=dict)
    obstacle: NDArray[np.int8] = field(default_factory=lambda: np.zeros(0, np.int8))  # at the last point

    def counts(self, eps: float) -> Counts:
        return counts_at(eps, self.lower, self.upper, self.misclassified)

    def open_by(self, obstacle: Obstacle) -> int:
        return int((self.obstacle == obstacle).sum())


def count_verdicts(verdict: NDArray[np.int8]) -> Counts:
    return Counts(*np.bincount(verdict, minlength=len(VERDICTS)).tolist())


def counts_at(
    eps: float, lower: NDArray[np.float64], upper: NDArray[np.float64], misclassified: NDArray[np.bool_]
) -> Counts:
    """The verdicts at one ε, from a bracket on each sample's distance to an error."""
    wrong, broken, proven = (
        int(np.count_nonzero(part)) for part in (misclassified, upper <= eps, lower > eps)
    )
    return Counts(wrong, broken - wrong, proven, len(lower) - broken - proven)
