"""The interface between a bound on the risk and the rest of the program.

This module and each `Bound` import neither numpy nor torch until `evaluate` runs, so that the gates and
`compare` can read the registry and still answer at once.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from advaudit.options import Options
from advaudit.results.counts import Counts
from advaudit.results.report import Report
from advaudit.results.section import Section

if TYPE_CHECKING:
    from torch import Tensor

    from advaudit.core.dataset import Dataset
    from advaudit.core.verdicts import CleanPass, Outcome
    from advaudit.engine.family import Family
    from advaudit.threats.threat import Threat

LABELS_DEPEND_ON_MODEL = (
    "With --self-label the labels depend on the model, so no bound for all models at once applies."
)


@dataclass(frozen=True, eq=False)
class AuditInputs:
    """A model, its data and the threat, with the model already evaluated on the unperturbed data."""

    options: Options
    family: Family
    data: Dataset
    threat: Threat
    clean: CleanPass
    excluded: frozenset[int] = frozenset()  # the numbers of the classes that --source and --target leave out
    # The labels and predictions of the rows that would be audited without those options, if any is left out.
    unfiltered: tuple[Tensor, Tensor] | None = None


class Bound(ABC):
    """A bound on the risk. To add one, subclass this and list an instance in `registry.BOUNDS`."""

    name: ClassVar[str]
    """The name of its stage, in the progress line and in `run.seconds`."""
    title: ClassVar[str]
    """The heading of its table in `compare`."""
    fields: ClassVar[tuple[str, ...]]
    """The fields of `Report`, and so of the JSON report, that it fills."""
    needs_verdicts: ClassVar[bool]
    """If false, it is evaluated before the proofs and attacks, and --stop-early can use its numbers."""
    gates: ClassVar[Mapping[str, str]] = {}
    """For each option such as "max-risk", the JSON path of the number that it limits."""
    compared: ClassVar[Mapping[str, str]] = {}
    """The JSON paths of the numbers that `compare` lists, with their labels."""

    @abstractmethod
    def evaluate(
        self, inputs: AuditInputs, known: Mapping[str, Any], outcome: Outcome | None
    ) -> dict[str, Any]:
        """The value of each of `fields`, also when the bound is skipped.

        `known` holds the report's fields so far. The result may also improve one of those. `outcome`
        and the verdict counts are there only if the bound `needs_verdicts`.
        """

    def with_verdicts(
        self, known: Mapping[str, Any], counts: Counts, distinct: Counts | None
    ) -> dict[str, Any]:
        """The fields that these verdict counts improve, for a bound that was evaluated without them.

        It must be quick and monotone in the verdicts, since --stop-early calls it while the audit runs.
        """
        return {}

    @abstractmethod
    def why_missing(self, report: Report) -> str | None:
        """Sentences for a gate that finds no number in `fields`: the cause, and what to do instead."""

    def section(self, report: Report) -> Section | None:
        """Its part of the report, or None if the report's opening sentence already says it all."""
        return None

    def assumptions(self, report: Report) -> tuple[str, ...]:
        """What it rests on, beyond the assumptions that all bounds share."""
        return ()

    def shortfall(self, report: Report, limit: float) -> tuple[str, str] | None:
        """The kind of failure and its explanation, when the number in `gates` is above `limit`.

        None leaves the diagnosis to the gates, which reason from the verdict counts.
        """
        return None
