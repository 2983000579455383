"""Curved preprocessing steps: elementary functions, power transforms and interpolated quantiles."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

import numpy as np

from advaudit.core.steps import Range, Step, Vector, underflow

_FUNCTION_ERROR = 16  # in units of the last place; numpy and scipy promise 4 or fewer for these
QUANTILE_MARGIN = 1e-7  # scikit-learn's BOUNDS_THRESHOLD
_LEAST_SHARE = QUANTILE_MARGIN - float(np.spacing(1))


class _Function(NamedTuple):
    value: Callable[[Vector], Vector]
    derivative: Callable[[Vector], Vector]
    turn: float = 0.0  # on either side of this, the function and its derivative are monotone
    direction: int = 1


def _special(name: str, *arguments: Vector | float) -> Vector:
    """A function of scipy.special, which takes a while to import and which few models need."""
    return np.asarray(getattr(importlib.import_module("scipy.special"), name)(*arguments))


def _probit(x: Vector) -> Vector:
    return _special("ndtri", np.clip(x.astype(np.float64), _LEAST_SHARE, 1 - _LEAST_SHARE))


FUNCTIONS = {
    "absolute": _Function(np.absolute, np.sign, direction=0),
    "arcsinh": _Function(np.arcsinh, lambda x: 1 / np.hypot(1, x)),
    "arctan": _Function(np.arctan, lambda x: 1 / (1 + x * x)),
    "cbrt": _Function(np.cbrt, lambda x: 1 / (3 * np.cbrt(x) ** 2)),
    "exp": _Function(np.exp, np.exp),
    "exp2": _Function(np.exp2, lambda x: math.log(2) * np.exp2(x)),
    "expit": _Function(partial(_special, "expit"), lambda x: 0.25 / np.cosh(x / 2) ** 2),
    "expm1": _Function(np.expm1, np.exp),
    "log": _Function(np.log, lambda x: 1 / x),
    "log10": _Function(np.log10, lambda x: 1 / (math.log(10) * x)),
    "log1p": _Function(np.log1p, lambda x: 1 / (1 + x)),
    "log2": _Function(np.log2, lambda x: 1 / (math.log(2) * x)),
    "logit": _Function(partial(_special, "logit"), lambda x: 1 / (x * (1 - x)), 0.5),
    "probit": _Function(_probit, lambda x: math.sqrt(2 * math.pi) * np.exp(_probit(x) ** 2 / 2), 0.5),
    "sinh": _Function(np.sinh, np.cosh),
    "sqrt": _Function(np.sqrt, lambda x: 0.5 / np.sqrt(np.abs(x))),
    "square": _Function(np.square, lambda x: 2 * x, direction=0),
    "tanh": _Function(np.tanh, lambda x: 1 / np.cosh(x) ** 2),
}


def _extremes(function: Callable[[Vector], Vector], low: Vector, high: Vector, turn: float) -> Range:
    values = np.stack([function(x) for x in (low, high, np.clip(low.dtype.type(turn), low, high))])
    return values.min(0), values.max(0)


@dataclass(frozen=True)
class CurvedStep(Step):
    """One of `FUNCTIONS`. "probit" is clipped as in a QuantileTransformer with a normal output."""

    name: str
    reproducible: ClassVar[bool] = False

    def __call__(self, x: Vector) -> Vector:
        return FUNCTIONS[self.name].value(x).astype(x.dtype, copy=False)

    @property
    def is_numpy_function(self) -> bool:
        return isinstance(FUNCTIONS[self.name].value, np.ufunc)

    @property
    def direction(self) -> int:
        return FUNCTIONS[self.name].direction

    def span(self, low: Vector, high: Vector) -> Range:
        return _extremes(self, low, high, FUNCTIONS[self.name].turn)

    def slopes(self, low: Vector, high: Vector) -> Range:
        least, most = _extremes(FUNCTIONS[self.name].derivative, low, high, FUNCTIONS[self.name].turn)
        if self.name == "probit":
            least = np.where((low < _LEAST_SHARE) | (high > 1 - _LEAST_SHARE), 0.0, least)
        return least, most

    def error(self, size: Vector, result: Vector, eps: float) -> Vector:
        near_zero = float(self.name in ("logit", "probit"))  # their error is not relative around ½
        return _FUNCTION_ERROR * eps * (result + near_zero) + underflow(eps)


@dataclass(frozen=True)
class Power(Step):
    """The Yeo-Johnson or the Box-Cox transform with this exponent."""

    exponent: float
    box_cox: bool = False
    by_powers: bool = False  # ((x + 1)^λ − 1) / λ as written, and not through expm1 and log1p
    reproducible: ClassVar[bool] = False

    def __call__(self, x: Vector) -> Vector:
        if self.box_cox:
            positive = np.where(x > 0, x, np.nan).astype(np.float64)
            return _special("boxcox", positive, self.exponent).astype(x.dtype)
        size = np.abs(x)
        halves = self._half(size, self.exponent), -self._half(size, 2 - self.exponent)
        return np.where(x >= 0, *halves).astype(x.dtype, copy=False)

    def _half(self, size: Vector, exponent: float) -> Vector:
        result: Vector = np.log1p(size)
        if abs(exponent) >= np.spacing(1.0):
            power = np.float64(exponent)
            result = (np.power(size + 1, power) - 1 if self.by_powers else np.expm1(power * result)) / power
        return result

    def _derivative(self, x: Vector) -> Vector:
        if self.box_cox:
            return np.power(x, self.exponent - 1)
        result: Vector = np.power(1 + np.abs(x), np.where(x >= 0, self.exponent - 1, 1 - self.exponent))
        return result

    def slopes(self, low: Vector, high: Vector) -> Range:
        return _extremes(self._derivative, low, high, 0.0)

    def error(self, size: Vector, result: Vector, eps: float) -> Vector:
        # The exponential's argument, λ·log x, is rounded. Its size is about the log of the result's.
        exponents = [abs(one) for one in (self.exponent, 2 - self.exponent) if abs(one) >= np.spacing(1.0)]
        relative = 2 + np.log1p(max(exponents) * result)
        cancellation = 1 / min(exponents) + max(exponents) * result if self.by_powers else 0.0
        error: Vector = _FUNCTION_ERROR * eps * (result * relative + cancellation + 1)
        return error


@dataclass(frozen=True, eq=False)
class Quantiles(Step):
    """A QuantileTransformer's share of the training data below the input. It jumps where quantiles tie."""

    quantiles: Vector  # ascending
    references: Vector
    margin: float = 0.0  # so near to an end, the result is 0 or 1
    reproducible: ClassVar[bool] = False

    def __call__(self, x: Vector) -> Vector:
        quantiles, references = self.quantiles, self.references
        share = 0.5 * (
            np.interp(x, quantiles, references) - np.interp(-x, -quantiles[::-1], -references[::-1])
        )
        first, last = np.float64(quantiles[0]), np.float64(quantiles[-1])
        if self.margin:
            bottom, top = x - self.margin < first, x + self.margin > last
        else:
            bottom, top = x == first, x == last
        return np.where(np.isnan(x), x, np.where(bottom, 0, np.where(top, 1, share))).astype(x.dtype)

    @property
    def ties(self) -> Vector:
        return np.unique(self.quantiles[1:][np.diff(self.quantiles) == 0])

    @cached_property
    def _slope_tables(self) -> Range:
        """Row k holds the least and the greatest slope of each run of 2^k pieces, the flat ends included."""
        with np.errstate(divide="ignore"):
            pieces = np.concatenate([[0], np.diff(self.references) / np.abs(np.diff(self.quantiles)), [0]])
        least, most = [pieces], [pieces]
        while (run := 2 ** len(least)) <= len(pieces):
            least.append(np.minimum(least[-1], np.roll(least[-1], -run // 2)))
            most.append(np.maximum(most[-1], np.roll(most[-1], -run // 2)))
        return np.stack(least), np.stack(most)

    def slopes(self, low: Vector, high: Vector) -> Range:
        first = np.searchsorted(self.quantiles, low, side="left")
        last = np.maximum(np.searchsorted(self.quantiles, high, side="right"), first)
        level = np.frexp(last - first + 1)[1] - 1
        second, (lowest, highest) = last + 1 - 2**level, self._slope_tables
        most = np.maximum(highest[level, first], highest[level, second])
        for end in (self.quantiles[0], self.quantiles[-1]) if self.margin else ():
            reach = 2 * self.margin + abs(end) * 2.0**-22  # wherever float32 may put the jump
            most = np.where((low <= end + reach) & (end - reach <= high), np.inf, most)
        least = np.minimum(lowest[level, first], lowest[level, second])
        return np.where(np.isinf(most), 0.0, least), most

    def error(self, size: Vector, result: Vector, eps: float) -> Vector:
        return np.full(len(size), 8 * eps)
