"""Theorem 1 of Tu, Zhang and Tao, term by term. A value beyond float64, or a skipped one, is None."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Annotated, Any

from advaudit.results.schema import Schema


@dataclass(frozen=True)
class Terms:
    """T1 to T5. T3 and T4 are None outside both corollaries; T2 to T4 are None on overflow."""

    empirical_risk: float | None
    """T1, the mean loss on the sample."""
    adversary: float | None
    """T2 = λ⁺ ε_B."""
    complexity: float | None
    """T3; null outside both corollaries."""
    lambda_range: float | None
    """T4; null outside both corollaries."""
    confidence: float | None
    """T5 = M √(ln(1/δ) / 2n)."""

    @property
    def fixed_part(self) -> float:
        """T1 + T2, the part that more data does not shrink."""
        return (self.empirical_risk or 0) + (self.adversary or 0)


@dataclass(frozen=True)
class LambdaPlus:
    """A bracket on λ⁺, the steepest rise of the loss from any sample. Upper bounds are None on overflow."""

    lower: float | None
    """A slope that was found."""
    upper: float | None
    """The smaller of the next two; T2 uses it."""
    pairs: float | None
    """From each sample's gains and costs."""
    corollary: float | None
    """The paper's bound."""


@dataclass(frozen=True)
class Constants:
    """What goes into the terms. Those of the class are None outside both corollaries, and on overflow."""

    M: float | None
    """The largest loss."""
    gamma: float | None
    """The ramp's margin; null under the hinge loss."""
    radius: float | None
    """r, the bound on ‖x‖₂."""
    radius_source: Annotated[str, Schema(enum=("clip", "radius", "data"))] | None
    """clip, radius, or data, which makes r an assumption."""
    diam: float | None
    """2r + 1."""
    entropy_integral: float | None
    """C, Dudley's entropy integral of the class."""
    lambda_eps: float | None
    """Λ_ε = min(M / ε_B, λ⁺ over the class)."""
    lambda_class: float | None
    """λ⁺ over the whole class."""
    biased: bool | None
    """Whether biases became one more input."""
    weight_norm: float | None
    """Λ of Corollary 1."""
    width: int | None
    """d of Corollary 1 or W of Corollary 2, with that input."""


@dataclass(frozen=True)
class Lemma1:
    """Where the minimiser of λ ε_B + ψ̄(λ) lies. All of it is computed on the upper bound ψ̄, not on ψ."""

    case: Annotated[str, Schema(enum=("saturated", "bracketed", "trivial"))] | None
    """saturated: λ⁺ε_B ≥ M, so it is in [0, M/ε_B]. bracketed: in [λ⁻, λ⁺]. trivial: λ⁺ε_B = 0."""
    lambda_minus: float | None
    """λ⁻."""
    lambda_bar: float | None
    """The smallest minimiser."""


@dataclass(frozen=True)
class Lemma2:
    local_risk: float | None
    """A bound on the sample's local worst-case risk."""
    total: float | None
    """That plus T3 + T4 + T5."""


@dataclass(frozen=True)
class Theorem1:
    loss: Annotated[str, Schema(enum=("hinge", "ramp"))] | None
    """hinge for a linear model with two classes, or else ramp; null if the bound was skipped."""
    corollary: Annotated[int, Schema(enum=(1, 2))] | None
    """1, 2, or null for a model outside both."""
    terms: Terms
    """The five terms."""
    total: float | None
    """T1 + … + T5."""
    class_selection: float | None
    """The price of reading the class's norms off the trained model."""
    rigorous_total: float | None
    """Their sum, and the only total that is proven. `--max-bound` gates on it."""
    vacuous: bool
    """True unless rigorous_total is below 1."""
    reason: str | None
    """Why there is no total."""
    log10_total: float | None
    """The total's logarithm, which survives overflow."""
    largest_term: str | None
    """One of the names under terms."""
    samples_needed: float | None
    """The n at which the total would fall to 1; null if there is none."""
    lambda_plus: LambdaPlus
    """λ⁺, the steepest rise of the loss from any sample."""
    constants: Constants
    """What goes into the terms."""
    lemma1: Lemma1
    """Lemma 1, computed on the upper bound of ψ."""
    lemma2: Lemma2
    """Lemma 2."""
    lipschitz_lower: float | None
    """The same as lipschitz.lower."""

    @classmethod
    def skipped(cls, reason: str) -> Theorem1:
        """The usual shape with no number in it, for a model to which the theorem cannot be applied."""
        parts = {
            "terms": Terms,
            "lambda_plus": LambdaPlus,
            "constants": Constants,
            "lemma1": Lemma1,
            "lemma2": Lemma2,
        }
        empty = {name: part(**_nulls(part)) for name, part in parts.items()}
        values: dict[str, Any] = _nulls(cls) | empty | {"vacuous": True, "reason": reason}
        return cls(**values)


def _nulls(kind: type) -> dict[str, Any]:
    return dict.fromkeys(item.name for item in fields(kind))
