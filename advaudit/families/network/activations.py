"""Element-wise activations, one record each."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

Elementwise = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Activation:
    """A scalar function f with what the analyses need to know about it.

    For any slope a, the extremes of f(z) − a·z on an interval lie at its ends, at `kinks`, or at the
    points `touches(a)`, up to `slack`. That is all a linear relaxation needs.
    """

    name: str
    parameters: tuple[float, ...]
    forward: Elementwise
    derivative: Elementwise
    slopes: tuple[float, float]  # every chord's slope lies in this range
    kinks: tuple[float, ...] = ()
    touches: Callable[[Tensor], list[Tensor]] | None = None  # None: f is piecewise linear
    slack: float = 0.0

    @property
    def lipschitz(self) -> float:
        return max(map(abs, self.slopes))

    @property
    def is_smooth(self) -> bool:
        """Curved somewhere, rather than made of straight pieces."""
        return self.touches is not None

    def pullback(self, z: Tensor, rows: Tensor) -> Tensor:
        return rows * self.derivative(z)

    def __reduce__(self) -> tuple[Callable[..., Activation], tuple[object, ...]]:
        return activation, (self.name, *self.parameters)


@cache
def activation(name: str, *parameters: float) -> Activation:
    """relu, leaky_relu(α), elu(α), clip(low, high), sigmoid, tanh, softplus, gelu, gelu_tanh or silu."""
    return _TABLE[name](*parameters)


def is_positive(z: Tensor) -> Tensor:
    """z > 0, as floats. On the CPU, torch's kernels for boolean masks are many times slower."""
    return z.sign().clamp_(min=0)


def _relu() -> Activation:
    return Activation("relu", (), torch.relu, is_positive, (0, 1), (0,))


def _leaky_relu(alpha: float) -> Activation:
    return Activation(
        "leaky_relu",
        (alpha,),
        lambda z: functional.leaky_relu(z, alpha),
        lambda z: alpha + (1 - alpha) * is_positive(z),
        (min(alpha, 1), max(alpha, 1)),
        (0,),
    )


def _clip(low: float, high: float) -> Activation:
    if low == 0 and high == math.inf:
        return activation("relu")
    kinks = tuple(end for end in (low, high) if math.isfinite(end))
    return Activation(
        "clip",
        (low, high),
        lambda z: z.clamp(low, high),
        lambda z: is_positive(z - low) * is_positive(high - z),
        (0, 1),
        kinks,
    )


def _elu(alpha: float) -> Activation:
    if alpha == 0:
        return activation("relu")
    return Activation(
        "elu",
        (alpha,),
        lambda z: z.relu() + alpha * z.clamp(max=0).expm1(),
        lambda z: torch.where(z > 0, 1, alpha * z.clamp(max=0).exp()),
        (min(alpha, 0), max(alpha, 1)),
        (0,),
        lambda a: [(a / alpha).clamp(0, 1).log()],
    )


def _tanh_touches(a: Tensor) -> list[Tensor]:
    """The two points at which tanh has slope a."""
    a = a.clamp(0, 1)
    point = (1 - a).sqrt().log1p() - a.log() / 2  # atanh √(1 − a), without its cancellation
    return [-point, point]


def _tanh() -> Activation:
    return Activation(
        "tanh", (), torch.tanh, lambda z: 4 * _sigmoid_derivative(2 * z), (0, 1), (), _tanh_touches
    )


def _sigmoid_derivative(z: Tensor) -> Tensor:
    tail = torch.sigmoid(-z.abs())
    return tail * (1 - tail)


def _sigmoid() -> Activation:
    return Activation(
        "sigmoid",
        (),
        torch.sigmoid,
        _sigmoid_derivative,
        (0, 0.25),
        (),
        lambda a: [2 * z for z in _tanh_touches(4 * a)],
    )


def _softplus() -> Activation:
    return Activation(
        "softplus",
        (),
        lambda z: z.relu() + (-z.abs()).exp().log1p(),
        torch.sigmoid,
        (0, 1),
        (),
        lambda a: [a.clamp(0, 1).logit()],
    )


def _tabulated(
    name: str, forward: Elementwise, derivative: Elementwise, slopes: tuple[float, float]
) -> Activation:
    """An activation whose derivative falls, rises and falls again, and has no closed-form inverse.

    The inverse is looked up on a grid of step h. As |f″| < 1, missing a stationary point by 2h changes
    f(z) − a·z by less than 2h². Beyond the grid f is within 10⁻¹⁰ of a straight line.
    """
    step = 2.0**-10

    @cache
    def pieces(device: torch.device) -> list[tuple[float, Tensor, Tensor]]:
        grid = torch.arange(-28, 28 + step, step, dtype=torch.float64, device=device)
        slope = derivative(grid)
        low, high = int(slope.argmin()), int(slope.argmax())
        parts = (-1.0, slice(low + 1)), (1.0, slice(low, high + 1)), (-1.0, slice(high, None))
        return [(sign, (sign * slope[part]).cummax(0).values, grid[part]) for sign, part in parts]

    def touches(a: Tensor) -> list[Tensor]:
        wanted = a.double().contiguous()
        return [
            grid[torch.searchsorted(table, sign * wanted).clamp_(max=len(grid) - 1)].to(a.dtype)
            for sign, table, grid in pieces(a.device)
        ]

    return Activation(name, (), forward, derivative, slopes, (), touches, 2 * step**2)


def _gelu() -> Activation:
    def derivative(z: Tensor) -> Tensor:
        return (1 + torch.erf(z / math.sqrt(2))) / 2 + z * (-z * z / 2).exp() / math.sqrt(2 * math.pi)

    return _tabulated("gelu", functional.gelu, derivative, (-0.129, 1.129))


def _gelu_tanh() -> Activation:
    def derivative(z: Tensor) -> Tensor:
        scale, cubic = 2 * math.sqrt(2 / math.pi), 0.044715
        inner = scale * (z + cubic * z**3)
        return torch.sigmoid(inner) + z * _sigmoid_derivative(inner) * scale * (1 + 3 * cubic * z * z)

    return _tabulated(
        "gelu_tanh", lambda z: functional.gelu(z, approximate="tanh"), derivative, (-0.129, 1.129)
    )


def _silu() -> Activation:
    return _tabulated(
        "silu", functional.silu, lambda z: torch.sigmoid(z) + z * _sigmoid_derivative(z), (-0.1, 1.1)
    )


_TABLE: dict[str, Callable[..., Activation]] = {
    "relu": _relu,
    "leaky_relu": _leaky_relu,
    "elu": _elu,
    "clip": _clip,
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "softplus": _softplus,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "silu": _silu,
}
