"""The bounds that hold on training data, and their terms."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from advaudit.results.schema import NotNegative, Schema, Share


class KlTerms(NamedTuple):
    """The bound kl⁻¹(empirical, nats / n) / divisor."""

    empirical: float
    nats: float
    divisor: float = 1.0


@dataclass(frozen=True)
class MarginTerms:
    upper: Share
    """kl⁻¹(empirical, (divergence + choices + confidence) / n) / divisor, or 1 if that is larger."""
    empirical: Share
    """Ĝ, the posterior's mean loss."""
    divergence: NotNegative
    """The posterior's divergence from the prior, in nats."""
    choices: NotNegative
    """The price of all that was chosen after seeing the data, in nats."""
    confidence: NotNegative
    """ln(2√n / δ′), where δ′ is half of δ."""
    divisor: Share
    """Φ(s), the least loss of a sample on which the adversary can win."""
    n: int
    """The independent rows behind Ĝ."""
    prior_rows: int
    """The other independent rows, on which the prior was fitted."""
    rounding: NotNegative
    """The part of the margin that is set aside for the runtime's rounding, in the units of the scores."""
    # The other posteriors that were tried. One of them may be the best for another n.
    candidates: tuple[KlTerms, ...] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True)
class OccamTerms:
    upper: Share
    """kl⁻¹(empirical, (bits · ln 2 + confidence) / n)."""
    empirical: Share
    """The share of samples without a certificate."""
    bits: int
    """The length of a code word that determines the classifier and the threat."""
    confidence: NotNegative
    """ln(1 / δ′), where δ′ is half of δ."""
    n: int
    """The independent rows."""


@dataclass(frozen=True)
class UniformRisk:
    upper: Share | None
    """The smaller of the two bounds, or 1 if that is above 0.99; null with `--self-label`.
    `--max-uniform-risk` gates on it."""
    method: Annotated[str, Schema(enum=("margin", "occam"))] | None = None
    """Which bound is the smaller, or would first say something; null if neither applies."""
    vacuous: bool = True
    """True unless upper is below 1."""
    samples_needed: float | None = None
    """If it is vacuous, about how many samples with the same margins and verdicts would end that."""
    reason: str | None = None
    """Why a bound does not apply."""
    margin: MarginTerms | None = None
    """The PAC-Bayes margin bound, for linear models and RBF SVMs."""
    occam: OccamTerms | None = None
    """The Occam bound, for any model with proofs."""
