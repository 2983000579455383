"""What the theory finds. Every float to report is finite: a value beyond float64's range is None."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class LayerNorms:
    """One merged affine layer, without its bias, and the nonlinearities that follow it."""

    name: str
    kind: str  # "dense", "conv", "pool", "scale", "identity", "sum" (of branches) or "rbf"
    spectral_norm: float  # exact for a dense layer, up to rounding; otherwise an upper bound
    frobenius_norm: float
    inputs: int
    outputs: int  # before any max-pooling
    activation: str | None  # such as "relu" or "relu+max_pool"
    rho: float  # the activation's Lipschitz constant; 1 without one


@dataclass(frozen=True)
class Terms:
    """T1 to T5. T3 and T4 are None outside both corollaries; T2 to T4 are None on overflow."""

    empirical_risk: float
    adversary: float | None
    complexity: float | None
    lambda_range: float | None
    confidence: float

    @property
    def fixed_part(self) -> float:
        """T1 + T2, the part that more data does not shrink."""
        return (self.empirical_risk or 0) + (self.adversary or 0)


@dataclass(frozen=True)
class LambdaPlus:
    """A bracket on λ⁺, the steepest rise of the loss from any sample. Upper bounds are None on overflow."""

    lower: float  # the slope to a point inside the domain
    upper: float | None  # the smaller of the next two, which T2 uses
    pairs: float | None  # the largest gain/cost of the pairs that define ψ̄
    corollary: float | None  # the paper's bound. Also None outside both corollaries


@dataclass(frozen=True)
class Constants:
    """What goes into the terms. Those of the class are None outside both corollaries, and on overflow."""

    M: float  # the largest loss
    gamma: float | None  # None under the hinge loss, which has no γ
    radius: float  # the plain r
    radius_source: str  # "clip", "radius" (declared), or "data", which makes r an assumption
    diam: float  # 2r + 1
    entropy_integral: float | None  # ℭ
    lambda_eps: float | None  # Λ_ε
    lambda_class: float | None  # λ⁺ over the whole class
    biased: bool | None  # whether biases became a constant coordinate
    weight_norm: float | None  # Λ. Corollary 1 only
    width: int | None  # d̃ under Corollary 1 and W under Corollary 2, with that coordinate


@dataclass(frozen=True)
class Lemma1:
    """Where the minimiser of λ ε_B + ψ̄(λ) lies. All of it is computed on the upper bound ψ̄, not on ψ."""

    case: str  # "saturated": λ⁺ε_B ≥ M, in [0, M/ε_B]. "bracketed": in [λ⁻, λ⁺]. "trivial": λ⁺ε_B = 0
    lambda_minus: float | None  # None on overflow
    lambda_bar: float | None  # the smallest minimiser. None on overflow


@dataclass(frozen=True)
class Lemma2:
    local_risk: float  # T1 + min_λ {λ ε_B + ψ̄(λ)}, a bound on the sample's local worst-case risk
    total: float | None  # that plus T3 + T4 + T5; None where T3 or T4 is


@dataclass(frozen=True)
class Theorem1:
    loss: str  # "hinge" or "ramp"
    corollary: int | None  # 1, 2, or None for a model outside both
    terms: Terms
    total: float | None  # None where a term is
    class_selection: float | None  # the price of choosing the class after training; None with the next
    rigorous_total: float | None  # total + class_selection. None without a total, or on overflow
    vacuous: bool  # True unless `rigorous_total` is below 1
    reason: str | None  # a sentence on why there is no total
    log10_total: float | None  # survives overflow. None outside both corollaries
    largest_term: str  # a field of Terms; an overflowed term can be the largest
    samples_needed: float | None  # the n with T3 + T4 + T5 = 1 − T1 − T2. None if there is none in range
    lambda_plus: LambdaPlus
    constants: Constants
    lemma1: Lemma1
    lemma2: Lemma2
    lipschitz_lower: float  # a slope that the margin really has, so L_m is at least this
