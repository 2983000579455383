"""Recognise activations that an exporter spelled out in several nodes, in whatever order."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import Polynomial

from advaudit.families.network.builder import Value

_ZERO, _ONE, _Z = Polynomial([0.0]), Polynomial([1.0]), Polynomial([0.0, 1.0])
_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


@dataclass(frozen=True, eq=False)
class Formula:
    """plain(z) + factor(z) · gate(inner(z)) for each entry z of `base`, with three polynomials."""

    base: Value
    plain: Polynomial
    factor: Polynomial
    gate: str | None  # an ONNX operator; "Greater" compares with 0
    inner: Polynomial

    @classmethod
    def of(cls, base: Value, constant: float | None = None) -> Formula:
        """The formula for z itself, or for a constant."""
        return cls(base, _Z if constant is None else constant * _ONE, _ZERO, None, _ZERO)

    def through(self, gate: str) -> Formula | None:
        """The operator `gate` applied to this formula. Like `plus` and `times`, None if no formula fits."""
        return None if self.gate else Formula(self.base, _ZERO, _ONE, gate, self.plain)

    def plus(self, other: Formula) -> Formula | None:
        if other.gate:
            return None if self.gate else other.plus(self)
        return replace(self, plain=self.plain + other.plain)

    def times(self, other: Formula) -> Formula | None:
        if other.gate:
            return None if self.gate else other.times(self)
        product = replace(self, plain=self.plain * other.plain, factor=self.factor * other.plain)
        return product if max(product.plain.degree(), product.factor.degree()) <= 3 else None


@dataclass(frozen=True)
class ScaledActivation:
    """gain · activation(slope · z + offset)."""

    activation: str
    gain: float
    slope: float
    offset: float


def recognise(formula: Formula, tolerance: float) -> ScaledActivation | None:
    """The GELU or SiLU that the formula is, with its constants right to this relative tolerance."""
    plain, factor, inner = formula.plain, formula.factor, formula.inner
    if factor.degree() != 1:
        return None
    if formula.gate in ("Erf", "Tanh") and _same(plain, -factor, tolerance):  # 1 − erf(−u) = 1 + erf(u)
        factor, inner = -factor, -inner
    if formula.gate == "Sigmoid" and inner.degree() == 1:
        name, u, share = "silu", inner, 1.0
    elif formula.gate == "Erf" and inner.degree() == 1:
        name, u, share = "gelu", inner * math.sqrt(2), 0.5
    elif formula.gate == "Tanh" and inner.degree() == 3:
        slope = np.cbrt(inner.coef[3] / (_GELU_SCALE * _GELU_CUBIC))
        name, u, share = "gelu_tanh", factor * (slope / factor.coef[1]), 0.5
        if not _same(inner, _GELU_SCALE * (u + _GELU_CUBIC * u**3), tolerance):
            return None
    else:
        return None
    if abs(u.coef[1] - 1) <= tolerance:  # all that is left of a rounded √2
        u = u / u.coef[1]
    gain = factor.coef[1] / (share * u.coef[1])
    if _same(factor, gain * share * u, tolerance) and _same(
        plain, _ZERO if share == 1 else factor, tolerance
    ):
        return ScaledActivation(name, float(gain), float(u.coef[1]), float(u.coef[0]))
    return None


def is_guarded_softplus(condition: Formula, large: Formula, small: Formula, tolerance: float) -> bool:
    """Whether where(condition, large, small) is PyTorch's softplus, which returns u itself above 20."""
    threshold = (small.inner - condition.inner).trim(tolerance)
    return (
        (condition.gate, large.gate, small.gate) == ("Greater", None, "Softplus")
        and condition.base is large.base is small.base
        and threshold.degree() == 0
        and threshold.coef[0] >= 20
        and _same(large.plain, small.plain + small.factor * small.inner, tolerance)
    )


def _same(left: Polynomial, right: Polynomial, tolerance: float) -> bool:
    return len(left) == len(right) and np.allclose(left.coef, right.coef, tolerance, 0)
