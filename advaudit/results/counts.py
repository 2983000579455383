"""How many samples got each verdict: in all, by method and by class."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from advaudit.results.holdout import Interval
from advaudit.results.schema import Schema

Label = int | float | str | bool
Misclassified = Annotated[int, Schema(description="Wrong with no change at all.")]
Attacked = Annotated[int, Schema(description="An allowed change makes the model err.")]
Certified = Annotated[int, Schema(description="Proven correct under every allowed change.")]
Undecided = Annotated[int, Schema(description="Neither a proof nor an attack was found.")]


def class_name(label: object) -> str:
    """The name by which two reports' classes are matched. 1, 1.0, True and "1" have the same."""
    return str(int(label) if isinstance(label, int | float) and label % 1 == 0 else label)


class Counts(NamedTuple):
    misclassified: Misclassified
    attacked: Attacked
    certified: Certified
    undecided: Undecided

    @property
    def errors(self) -> int:
        """The samples with a known error."""
        return self.misclassified + self.attacked

    def all_decided(self, verdict: str) -> Counts:
        """Return the counts if every undecided sample got this verdict."""
        return self._replace(undecided=0, **{verdict: getattr(self, verdict) + self.undecided})


@dataclass(frozen=True)
class MethodCount:
    method: str
    """Its name."""
    verdict: Annotated[str, Schema(enum=("misclassified", "attacked", "certified"))]
    """What it found."""
    count: int
    """On how many samples."""


@dataclass(frozen=True)
class ClassCounts:
    label: Label
    """The class."""
    n: int
    """Its samples."""
    misclassified: Misclassified
    attacked: Attacked
    certified: Certified
    undecided: Undecided
    risk: Interval | None
    """This class's own Clopper-Pearson limits, each class at 1 − δ; null unless the data is held out."""
    distinct_samples: Counts | None
    """The four counts with each distinct row counted once; null unless some of its rows are copies."""
    excluded: bool
    """Whether `--source` or `--target` left its rows out."""

    @property
    def counts(self) -> Counts:
        return Counts(self.misclassified, self.attacked, self.certified, self.undecided)

    @property
    def independent(self) -> int:
        return sum(self.distinct_samples or self.counts)


@dataclass(frozen=True)
class Obstacles:
    """Undecided samples that only the runtime's arithmetic keeps from a certificate."""

    rounding: int
    """Those that the runtime's rounding keeps open."""
    saturation: int
    """Those where the outputs of a last sigmoid or softmax may tie."""

    @property
    def total(self) -> int:
        return self.rounding + self.saturation
