"""Arithmetic for upper bounds: rounded up, and in logs where a product could overflow."""

import math
import sys
from collections.abc import Iterable

from torch import Tensor

ULP = sys.float_info.epsilon


def log(value: float) -> float:
    """The natural logarithm, with ln 0 = −inf."""
    return math.log(value) if value else -math.inf


def log_sum(logs: Iterable[float]) -> float:
    """The logarithm of a sum, from the logarithms of its terms."""
    *others, largest = sorted(logs)
    if math.isinf(largest):
        return largest
    return largest + math.log1p(math.fsum(math.exp(other - largest) for other in others))


def exp_up(logarithm: float) -> float:
    """The exponential, raised past the rounding of summed logarithms. It may be inf, and never underflows."""
    if logarithm == -math.inf:
        return 0.0
    try:
        return max(math.exp(logarithm + 64 * ULP * (1 + abs(logarithm))), sys.float_info.min)
    except OverflowError:
        return math.inf


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def normalise(tensor: Tensor) -> tuple[Tensor, float]:
    """(tensor / scale, scale), with a power of two that keeps squares in range. The division is exact."""
    low, high = tensor.aminmax()
    exponent = math.frexp(max(-float(low), float(high)))[1]
    if abs(exponent) < 100:
        return tensor, 1.0
    scale = math.ldexp(1, exponent - 1)
    return tensor / scale, scale
