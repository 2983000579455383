"""The feature maps φ of the margin bound, in which each of the model's scores is ⟨θ, φ(x)⟩.

A map is fitted on the prior's rows alone. Whatever else it takes from the model has a price.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from advaudit.bounds.uniform.kl import NotCovered, integer_price
from advaudit.core.linear_maps import Gather
from advaudit.core.rules import ArgMax, Rule
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.lipschitz.constants import LipschitzAnalysis
from advaudit.families.network.model import Network
from advaudit.threats.threat import Threat

Array = NDArray[np.float64]

_BIAS_SHARES = 4.0 ** np.arange(-3, 2)  # the grid of β², as shares of the mean of ‖ψ‖²
_FULLY_WHITENED, _DIRECTIONS = 64, 16  # with more features than the first, only so many directions are shrunk
_POWERS = np.array([0.0, 0.5, 1.0])  # of the variance by which a direction is divided; 1 whitens it
_SMALLEST_VARIANCE = 1e-5  # as a share of the largest
_UNEQUAL_SPREADS = 8  # features are standardised if the largest spread is so many times the median
_CENTRE_ROWS = 16  # whose kernel functions are averaged
_KERNEL_ERROR = 1e-9  # in an exponent


class FeatureMaps(ABC):
    """A few maps φ = (ψ(x), β), with ψ centred on the mean of the first `centre_rows` of the prior's rows."""

    centre_rows: int
    fitted_rows: ClassVar[int]  # the most rows on which the prior's direction is fitted
    mean_squares: Array  # (maps,): about the mean of ‖ψ‖² on the prior's rows
    bias_squares: Array  # (maps,): β², once `choose_bias` has run
    weight_squares: Array  # (maps,): at least the squared norm of all weights on ψ
    fall: float  # the most that the adversary can lower a margin of the real-valued function
    price: float

    def choose_bias(self, square: float) -> None:
        """Take the β that minimises ‖θ‖ ‖φ‖, given the squared length of the scores at the centre."""
        grid = self.mean_squares[:, None] * _BIAS_SHARES
        sizes = (self.weight_squares[:, None] + square / grid) * (1 + _BIAS_SHARES)
        self.bias_squares = self.mean_squares * _BIAS_SHARES[sizes.argmin(1)]
        self.price += math.log(len(_BIAS_SHARES))

    @abstractmethod
    def squares(self, x: Array) -> Array:
        """(maps, samples): ‖φ(x)‖². It may overwrite x."""

    @abstractmethod
    def grams(self, rows: int) -> Array:
        """(maps, rows, rows): the inner products of φ among the first of the prior's rows."""


def relative(rule: Rule, scores: Array) -> Array:
    """Scores along the last axis, without the common part that arg-max ignores."""
    return scores - scores.mean(-1, keepdims=True) if isinstance(rule, ArgMax) else scores


class LinearMaps(FeatureMaps):
    """ψ is x, centred and perhaps standardised, with its main directions left, half whitened or whitened."""

    fitted_rows = 192

    def __init__(self, network: Network, rule: Rule, threat: Threat, x: Array) -> None:
        self.centre_rows, self._centre, self.price = len(x), x.mean(0), math.log(len(_POWERS))
        x = x - self._centre
        spread = np.sqrt(np.einsum("ij,ij->j", x, x) / len(x))
        varies = spread > 1e-12 * np.abs(self._centre)
        if not varies.any():
            raise NotCovered("the rows on which its prior is fitted are all equal")
        usual = np.median(spread[varies])
        self._units = np.where(varies, spread, usual) if spread.max() > _UNEQUAL_SPREADS * usual else None
        self._x = x if self._units is None else x / self._units
        self._directions, variances = _main_directions(self._x)
        self._kept = (variances[-1] / variances) ** _POWERS[:, None]  # of each direction's squared length
        self.bias_squares = np.zeros(len(_POWERS))
        self.mean_squares = self._centred_squares(self._x).mean(1)

        origin = torch.zeros(1, network.in_size, dtype=torch.float64)
        weights = network.linearise(origin)[1](torch.eye(network.out_size, dtype=torch.float64))
        slopes = rule.rows(torch.arange(len(rule.classes))).flatten(0, 1) @ weights
        self.fall = threat.eps * float(threat.dual_norm(slopes).max())
        scaled = relative(rule, weights.numpy().T).T * (1 if self._units is None else self._units)
        along = np.square(scaled @ self._directions).sum(0)
        self.weight_squares = np.square(scaled).sum() + (1 / self._kept - 1) @ along

    def squares(self, x: Array) -> Array:
        x -= self._centre
        if self._units is not None:
            x /= self._units
        return self._centred_squares(x)

    def _centred_squares(self, x: Array) -> Array:
        along = x @ self._directions
        removed = (1 - self._kept) @ np.square(along, out=along).T
        squares: Array = np.einsum("ij,ij->i", x, x) - removed + self.bias_squares[:, None]
        return squares

    def grams(self, rows: int) -> Array:
        x = self._x[:rows]
        along = x @ self._directions
        grams: Array = x @ x.T - (along * (1 - self._kept[:, None])) @ along.T
        return grams + self.bias_squares[:, None, None]


def _main_directions(x: Array) -> tuple[Array, Array]:
    """Orthonormal columns along which the centred rows vary most, and their variances, largest first."""
    rows, dim = x.shape
    basis = np.eye(dim) if dim <= _FULLY_WHITENED else np.linalg.qr(x.T @ (x @ x[: _DIRECTIONS + 8].T))[0]
    within = x @ basis
    variances, turn = np.linalg.eigh(within.T @ within / rows)
    count = max(1, min(rows // 2, dim if dim <= _FULLY_WHITENED else _DIRECTIONS))
    variances = variances[::-1][:count]
    return basis @ turn[:, ::-1][:, :count], np.maximum(variances, _SMALLEST_VARIANCE * variances[0])


class KernelMaps(FeatureMaps):
    """ψ is k′(x, ·), centred, where k′ is the model's kernel with each feature's g rounded up to a grid.

    The model lies in the space of k′ too, where its squared norm is at most Π √(g′/g) times as large.
    """

    fitted_rows = 512

    def __init__(
        self, machine: KernelMachine, lipschitz: LipschitzAnalysis, rule: Rule, threat: Threat, x: Array
    ) -> None:
        widths, self._centre = _widths(machine), x.mean(0)
        x = x - self._centre
        rounded, self.price = _on_grid(widths, np.einsum("ij,ij->j", x, x) / len(x))
        self._factors = np.sqrt(rounded)
        self._x = x * self._factors
        if not (np.square(self._x).sum(1).max() + 100) * (x.shape[1] + 4) * 2.0**-53 < _KERNEL_ERROR:
            raise NotCovered("the kernel is too narrow for float64")
        self.centre_rows = min(len(x), _CENTRE_ROWS)
        self._anchors = self._x[: self.centre_rows]
        self._centre_square = float(_kernel(self._anchors, self._anchors).mean())
        self.mean_squares = np.array([max(0.06, 1 - self._centre_square)])  # keeps β² far above the error

        # Each margin's Lipschitz constant is its norm in the kernel's space, times ‖scaler‖ √(2g).
        norms = lipschitz.rows.numpy() / (lipschitz.layers[0].spectral_norm * math.sqrt(2 * machine.gamma))
        repeats = 2 * len(rule.classes) if isinstance(rule, ArgMax) else 2
        growth = math.exp(np.log(rounded / widths).sum() / 2)
        self.weight_squares = np.array([growth * np.square(norms).sum() / repeats])
        reach = threat.reach.numpy()
        exponent = threat.eps**2 * min(widths.max() * threat.stretch**2, widths @ np.square(reach))
        self.fall = float(norms.max()) * math.sqrt(-2 * math.expm1(-exponent))

    def squares(self, x: Array) -> Array:
        x -= self._centre
        x *= self._factors
        squares: Array = 1 - 2 * _kernel(x, self._anchors).mean(1) + self._centre_square
        return squares + self.bias_squares[:, None]

    def grams(self, rows: int) -> Array:
        x = self._x[:rows]
        towards = _kernel(x, self._anchors).mean(1)
        gram = _kernel(x, x) - towards - towards[:, None] + self._centre_square
        return gram + self.bias_squares[:, None, None]


def _kernel(left: Array, right: Array) -> Array:
    exponents = 2 * (left @ right.T) - np.einsum("ij,ij->i", left, left)[:, None] - np.square(right).sum(1)
    kernel: Array = np.exp(np.minimum(exponents, 0))
    return kernel


def _widths(machine: KernelMachine) -> Array:
    """Each input's g in exp(−Σ g (x − x′)²). A shift in front only moves the support vectors."""
    op = machine.front.layers[0].terms[0].op
    if not isinstance(op, Gather):
        raise NotCovered("a learned projection stands in front of the kernel")
    widths: Array = machine.gamma * np.bincount(op.index.numpy(), op.weight.square().numpy(), machine.in_size)
    if not (np.isfinite(widths) & (widths > 0)).all():
        raise NotCovered("the kernel leaves out some features")
    return widths


def _on_grid(widths: Array, variances: Array) -> tuple[Array, float]:
    """The widths rounded up to a geometric grid around those that suit the variances, and their price."""
    dim = len(widths)
    if shared := bool((widths == widths[0]).all()):
        widths, variances = widths[:1], variances.mean(keepdims=True)
    steps = (64 if shared else 4) * dim  # in each factor of e
    usual = 1 / (dim * np.where(variances > 0, variances, 1))
    places = np.ceil(np.log(widths / usual) * steps + 1e-4)
    if not np.isfinite(places).all():
        raise NotCovered("the kernel's width is beyond float64")
    price = sum(integer_price(round(place / steps)) + math.log(steps + 1) for place in places.tolist())
    return np.broadcast_to(usual * np.exp(places / steps), dim), math.log(2) + price
