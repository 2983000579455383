"""The result of an audit. Its fields are the JSON report's, which schema.json describes one by one."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, Any

from advaudit.results.section import Section

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from advaudit.bounds.holdout.confidence import Interval
    from advaudit.core.rules import Label
    from advaudit.core.verdicts import Counts
    from advaudit.results.theorem import LayerNorms, Theorem1

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class ModelInfo:
    path: str | None  # None for a live model
    sha256: str | None
    format: str
    kind: str
    input_shape: tuple[int, ...]
    classes: tuple[Label, ...]
    mean: tuple[float, ...] | None  # the normalisation that was built in, as given
    std: tuple[float, ...] | None
    layers: tuple[LayerNorms, ...]
    notes: tuple[str, ...]  # what was folded or stripped


@dataclass(frozen=True)
class DataInfo:
    path: str | None  # None for arrays
    sha256: str | None
    n: int
    independent: int  # the draws among them: fewer than n if the rows are copies
    dim: int
    held_out: bool
    low: float  # the smallest feature value, in the units of ε
    high: float
    scale: float
    layout: str | None  # as given
    subsampled: bool
    rows_sha256: str  # of the row numbers used: it tells two subsamples of one file apart
    features_sha256: str  # of those rows' features, as stored
    labels_sha256: str  # of their classes' names
    notes: tuple[str, ...]


@dataclass(frozen=True)
class ThreatInfo:
    norm: str
    eps: float
    eps_b: float
    clip: tuple[float, float] | None
    feature_scale: str | None  # "std", "range", a file's name, or "array"
    feature_scale_sha256: str | None  # of the multipliers themselves
    feature_scale_factors: tuple[float, ...] | None  # the multipliers, flat, in the data's order


@dataclass(frozen=True)
class LipschitzBounds:
    lower: float | None
    upper: float | None
    product: float | None
    method: str


@dataclass(frozen=True)
class MethodCount:
    method: str
    verdict: str
    count: int


@dataclass(frozen=True)
class ClassCounts:
    label: Label
    n: int
    misclassified: int
    attacked: int
    certified: int
    undecided: int


@dataclass(frozen=True)
class Obstacles:
    """Undecided samples that only the runtime's arithmetic keeps from a certificate."""

    rounding: int
    saturation: int

    @property
    def total(self) -> int:
        return self.rounding + self.saturation


@dataclass(frozen=True)
class ShiftRisk:
    upper: float


@dataclass(frozen=True)
class Check:
    name: str  # "max-risk", "max-bound", or the condition given to --require
    path: str  # of the number in the JSON report
    relation: str  # "<=" or ">="
    value: float | None
    limit: float
    passed: bool
    failure: str | None  # "refuted", "unproven", "too little data", "missing" or "interrupted"
    explanation: str  # what happened and, after a failure, what to do


@dataclass(frozen=True)
class Gate:
    passed: bool
    checks: tuple[Check, ...]


@dataclass(frozen=True)
class Run:
    versions: Mapping[str, str]
    seed: int
    effort: str
    timeout: float | None
    date: str
    seconds: Mapping[str, float]  # by stage, and "total"
    device: str
    config: str | None
    stopped: str | None  # "timeout", "interrupted" or "settled"
    interrupted: bool
    skipped: tuple[str, ...]  # sentences


@dataclass(frozen=True, eq=False)
class Verdicts:
    """One entry a sample."""

    row: NDArray[np.int64]  # in the data file, from 0
    label: NDArray[np.int64]  # indices into `model.classes`
    prediction: NDArray[np.int64]  # likewise
    verdict: NDArray[np.int8]  # indices into `verdict_names`
    method: NDArray[np.int8]  # indices into `method_names`
    verdict_names: tuple[str, ...]
    method_names: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Example:
    """A confirmed adversarial example. Both arrays have the data's shape and the units of ε."""

    row: int
    label: Label
    prediction: Label  # on `adversarial`
    original: NDArray[Any]
    adversarial: NDArray[Any]


@dataclass(frozen=True, eq=False)
class Witnesses:
    row: NDArray[np.int64]
    x: NDArray[Any]  # in the data's shape and the units of ε


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is too bulky for the JSON report."""

    verdicts: Verdicts
    examples: tuple[Example, ...]  # a few, to show
    witnesses: Witnesses | None  # every example, with `keep_examples`
    input_shape: tuple[int, ...]  # of one sample in the data file
    feature_names: tuple[str, ...] | None  # in the order of a flattened example


@dataclass(frozen=True)
class Report:
    model: ModelInfo
    data: DataInfo
    threat: ThreatInfo
    delta: float
    lipschitz: LipschitzBounds
    theorem1: Theorem1
    samples: Counts
    distinct_samples: Counts | None  # with each row counted once. None unless the rows are copies
    disagreements: int  # undecided, and the runtime and exact arithmetic predict different classes
    open_by: Obstacles
    searched: bool  # an attack was tried on every undecided sample
    methods: tuple[MethodCount, ...]
    per_class: tuple[ClassCounts, ...]
    adversarial_risk: Interval | None  # None unless the data is held out
    shift_risk: ShiftRisk | None
    gate: Gate | None
    warnings: tuple[str, ...]
    assumptions: tuple[str, ...]
    run: Run
    evidence: Evidence = field(repr=False, compare=False)
    sections: tuple[Section, ...] = field(default=(), repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        return document(**{item.name: getattr(self, item.name) for item in fields(self) if item.repr})


@dataclass(frozen=True)
class Inspection:
    """What can be said of a model without data."""

    model: ModelInfo
    lipschitz: LipschitzBounds

    def to_dict(self) -> dict[str, Any]:
        return document(model=self.model, lipschitz=self.lipschitz)


def document(**sections: Any) -> dict[str, Any]:
    """A versioned document of JSON's own types, in which None stands for any number that is not finite."""
    return {"schema_version": SCHEMA_VERSION} | {name: _as_json(value) for name, value in sections.items()}


def to_json(content: Mapping[str, Any]) -> str:
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def _as_json(value: Any) -> Any:
    if is_dataclass(value):
        return {item.name: _as_json(getattr(value, item.name)) for item in fields(value)}
    if hasattr(value, "_asdict"):
        return _as_json(value._asdict())
    if isinstance(value, Mapping):
        return {key: _as_json(entry) for key, entry in value.items()}
    if isinstance(value, tuple | list):
        return [_as_json(entry) for entry in value]
    if hasattr(value, "item"):  # a numpy scalar
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
