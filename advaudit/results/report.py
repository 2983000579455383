"""The results of `advaudit bound` and `inspect`. Their fields are those of the JSON report."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from advaudit.results.counts import (
    ClassCounts,
    Counts,
    MethodCount,
    Obstacles,
)
from advaudit.results.data import DataInfo
from advaudit.results.document import document
from advaudit.results.evidence import Evidence
from advaudit.results.formatting import NORM_NAMES, number, percent
from advaudit.results.gate import Gate
from advaudit.results.holdout import Interval, ShiftRisk
from advaudit.results.model import LipschitzBounds, ModelInfo
from advaudit.results.run import Run
from advaudit.results.schema import Share
from advaudit.results.section import Section
from advaudit.results.theorem import Theorem1
from advaudit.results.threat import ThreatInfo
from advaudit.results.uniform import UniformRisk


@dataclass(frozen=True, repr=False)
class Report:
    model: ModelInfo
    """The audited model."""
    data: DataInfo
    """The audited samples."""
    threat: ThreatInfo
    """What the adversary may do."""
    delta: Share
    """Each bound holds with probability at least 1 − δ."""
    lipschitz: LipschitzBounds
    """The ℓ2 Lipschitz constant L_m of the margin."""
    theorem1: Theorem1
    """Theorem 1 of Tu, Zhang and Tao. A value beyond float64 is null."""
    samples: Counts
    """Counts that add up to data.n."""
    distinct_samples: Counts | None
    """The four counts with each distinct row counted once; null unless the rows are copies."""
    disagreements: int
    """Undecided samples on which the model's own runtime and exact arithmetic predict different classes."""
    open_by: Obstacles
    """Undecided samples that only the runtime's arithmetic keeps from a certificate."""
    searched: bool
    """Whether an attack was tried on every undecided sample."""
    methods: tuple[MethodCount, ...]
    """Which method decided how many."""
    per_class: tuple[ClassCounts, ...]
    """The counts by true class, in the order of model.classes."""
    adversarial_risk: Interval | None
    """Clopper-Pearson limits; null unless the data is held out."""
    attack_risk: Interval | None
    """Clopper-Pearson limits on the errors that were found, which are evidence and no proof; null unless the
    data is held out and the full attack ran on every undecided sample."""
    shift_risk: ShiftRisk | None
    """The risk when inputs move by ε on average; null unless the data is held out."""
    uniform_bound: UniformRisk
    """Our bound on the adversarial risk that also holds on training data."""
    gate: Gate | None
    """Null without a gate."""
    warnings: tuple[str, ...]
    """Signs that the audit is not the one intended."""
    assumptions: tuple[str, ...]
    """What the bounds rest on."""
    run: Run
    """How the audit ran."""
    evidence: Evidence = field(repr=False, compare=False)  # fields without a repr stay out of the JSON
    sections: tuple[Section, ...] = field(default=(), repr=False, compare=False)
    eps_text: str | None = field(default=None, repr=False, compare=False)  # ε as typed, such as 2/255
    to_html: Callable[[Report], str] | None = field(default=None, repr=False, compare=False)

    def __repr__(self) -> str:
        risk = self.adversarial_risk
        limits = f", risk {percent(risk.lower, 'down')} to {percent(risk.upper, 'up')}" if risk else ""
        counts = ", ".join(f"{number(n)} {verdict}" for verdict, n in self.samples._asdict().items())
        gate = "" if self.gate is None else f", gate {'passed' if self.gate.passed else 'failed'}"
        threat = f"{NORM_NAMES[self.threat.norm]} ε = {self.eps_text or number(self.threat.eps)}"
        return f"<Report: {threat}{limits}, {counts}{gate}>"

    def _repr_html_(self) -> str | None:
        return None if self.to_html is None else self.to_html(self)

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        return document(**{item.name: getattr(self, item.name) for item in fields(self) if item.repr})


@dataclass(frozen=True)
class Inspection:
    """What can be said of a model without data."""

    model: ModelInfo
    """The audited model."""
    lipschitz: LipschitzBounds
    """The ℓ2 Lipschitz constant L_m of the margin."""
    facts: dict[str, int | float | str]
    """Figures that are particular to this kind of model, by name."""

    def to_dict(self) -> dict[str, Any]:
        return document(model=self.model, lipschitz=self.lipschitz) | {"facts": dict(self.facts)}
