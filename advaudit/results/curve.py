"""The result of `advaudit curve`. Its fields are those of the JSON report."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Annotated, Any

from advaudit.results.counts import (
    Attacked,
    Certified,
    Label,
    Misclassified,
    Undecided,
)
from advaudit.results.data import DataInfo
from advaudit.results.document import document
from advaudit.results.formatting import NORM_NAMES, count, number
from advaudit.results.gate import Gate
from advaudit.results.model import LipschitzBounds, ModelInfo
from advaudit.results.run import Run
from advaudit.results.schema import NotNegative, Schema, Share
from advaudit.results.threat import ThreatInfo

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Point:
    eps: NotNegative
    """The budget ε."""
    misclassified: Misclassified
    attacked: Attacked
    certified: Certified
    undecided: Undecided
    risk_upper: Share | None
    """The band, which holds for every ε at once; null unless the data is held out."""
    shift_risk_upper: Share | None
    """The risk when inputs move by ε on average; null unless the data is held out."""


@dataclass(frozen=True)
class Claim:
    """The largest ε at which the band meets `max_risk`."""

    max_risk: float
    """`--max-risk`, or without it `--max-class-risk`."""
    eps: float | None
    """Null if no ε above 0 meets it."""
    risk_upper: float | None
    """The band there, or else at 0."""
    unbounded: bool
    """Every ε meets it, and eps is merely the last point."""
    ceiling: float | None
    """The attacks found keep eps from passing this at any effort; null if they do not."""
    max_class_risk: float | None = None
    """`--max-class-risk`."""
    limiting_class: Label | None = None
    """The class that keeps eps from being larger; null if the whole does."""


@dataclass(frozen=True, eq=False)
class SampleRadii:
    """One entry a sample. Its distance to an error, in the units of ε, lies from `proven` to `attacked`."""

    row: NDArray[np.int64]  # in the data file, from 0
    label: NDArray[np.int64]  # indices into `model.classes`
    prediction: NDArray[np.int64]  # likewise
    proven: NDArray[np.float64]  # certified at every smaller ε
    attacked: NDArray[np.float64]  # has a witness at this ε; inf if none is known
    distinct: NDArray[np.int64] | slice  # picks one of each row, if the rows are copies


@dataclass(frozen=True, repr=False)
class Curve:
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
    points: Annotated[tuple[Point, ...], Schema(minItems=1)]
    """One entry for each ε, ascending. The four counts add up to data.n, and threat.eps is the last ε."""
    band_width: float | None
    """τ, what the band adds for sampling error; null unless the data is held out."""
    claim: Claim | None
    """The largest ε at which the band meets `--max-risk`; null without that option."""
    gate: Gate | None
    """Null without a gate."""
    warnings: tuple[str, ...]
    """Signs that the audit is not the one intended."""
    assumptions: tuple[str, ...]
    """What the bounds rest on."""
    run: Run
    """How the audit ran."""
    radii: SampleRadii = field(repr=False, compare=False)
    fractions: Mapping[float, str] = field(default_factory=dict, repr=False, compare=False)  # ε as typed
    to_html: Callable[[Curve], str] | None = field(default=None, repr=False, compare=False)

    def __repr__(self) -> str:
        last = f"{NORM_NAMES[self.threat.norm]} ε = {number(self.threat.eps)}"
        span = f"{count(len(self.points), 'point')} up to {last}"
        claim = ""
        if self.claim is not None:
            claim = f", claims ε = {number(self.claim.eps, 'down')}" if self.claim.eps else ", claims no ε"
        return f"<Curve: {count(self.data.n)}, {span}{claim}>"

    def _repr_html_(self) -> str | None:
        return None if self.to_html is None else self.to_html(self)

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        names = (item.name for item in fields(self) if item.repr)
        return document(**{"curve" if name == "points" else name: getattr(self, name) for name in names})
