"""What the cascade is told and what it finds: the words that it shares with the theory and the report."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

VERDICTS = ("misclassified", "attacked", "certified", "undecided")
MISCLASSIFIED, ATTACKED, CERTIFIED, UNDECIDED = range(4)


class Method(IntEnum):
    """What decided a sample."""

    NONE = 0
    CLEAN = 1
    LIPSCHITZ = 2
    CLOSED_FORM = 3
    INTERVALS = 4
    RELAXATION = 5
    OPTIMISED_RELAXATION = 6
    BRANCHING = 7
    INPUT_SPLITTING = 8
    CLOSED_FORM_ATTACK = 9
    SHORT_ATTACK = 10
    CORNER_ATTACK = 11
    FULL_ATTACK = 12
    BRANCHING_ATTACK = 13

    @property
    def verdict(self) -> int:
        if self <= Method.CLEAN:
            return MISCLASSIFIED if self else UNDECIDED
        return ATTACKED if self.name.endswith("ATTACK") else CERTIFIED

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ") if self else ""


VERDICT_OF = np.array([method.verdict for method in Method], np.int8)


class Counts(NamedTuple):
    misclassified: int
    attacked: int
    certified: int
    undecided: int


@dataclass(frozen=True, eq=False)
class Clean:
    """The model on the unperturbed data, in float64. One entry a sample."""

    prediction: Tensor  # class numbers, by the real-valued function
    agreed: Tensor  # False where the original file predicts another class
    margin: Tensor
    spread: Tensor  # max v − min v of arg-max scores; otherwise the largest |score|
    length: Tensor  # ‖x‖₂
    radius: Tensor  # the Lipschitz certificate: no error at any smaller ε
    low: float  # the smallest feature value
    high: float  # the largest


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
    settled: Callable[[Counts], bool] | None = None  # True ends the run early
    progress: Callable[[str, float, Counts], None] | None = None  # stage, its finished share, counts so far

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
    stopped: str | None = None  # "timeout", "interrupted" or "settled" if work was cut short
    skipped: tuple[str, ...] = ()  # sentences
    seconds: dict[str, float] = field(default_factory=dict)  # by stage

    @property
    def counts(self) -> Counts:
        return Counts(*np.bincount(self.verdict, minlength=4).tolist())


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
