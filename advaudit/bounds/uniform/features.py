"""The feature maps φ of the margin bound, in which each of the model's scores is ⟨θ, φ(x)⟩.

A map is fitted on the prior's rows alone. Whatever else it takes from the model has a price.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch

from advaudit.bounds.uniform.kl import NotCovered, integer_price
from advaudit.core.aliases import Array
from advaudit.core.linear_maps import Gather
from advaudit.core.rules import ArgMax, Rule
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.lipschitz.constants import LipschitzAnalysis
from advaudit.families.network.model import Network
from advaudit.threats.threat import Threat

_BIAS_SHARES = 4.0 ** np.arange(-3, 2)  # the grid of β², as shares of the mean of ‖ψ‖²
_FULLY_WHITENED, _DIRECTIONS = 64, 16  # with more features than the first, only so many directions are shrunk
_POWERS = np.array([0.0, 0.7])  # of the variance by which a direction is divided; 1 whitens it
_SMALLEST_VARIANCE = 1e-5  # as a share of the largest
_UNEQUAL_SPREADS = 8  # features are standardised if the largest spread is so many times the median
_COMPARED_ROWS = 256
_CENTRE_ROWS = 16  # whose kernel functions are averaged
_KERNEL_ERROR = 1e-9  # in an exponent


class FeatureMap(ABC):
    """φ = (ψ(x), β), with ψ centred on the mean of the first `centre_rows` of the prior's rows."""

    fitted_rows: ClassVar[int]  # the most rows on which the prior's direction is fitted
    centre_rows: int
    mean_square: float  # about the mean of ‖ψ‖² on the prior's rows
    weight_square: float  # at least the squared norm of all weights on ψ
    fall: float  # the most that the adversary can lower a margin of the real-valued function
    price: float
    bias_square = 0.0  # β², once `choose_bias` has run

    def choose_bias(self, square: float) -> None:
        """Take the β that minimises ‖θ‖ ‖φ‖, given the squared length of the scores at the centre."""
        grid = self.mean_square * _BIAS_SHARES
        self.bias_square = float(grid[((self.weight_square + square / grid) * (1 + _BIAS_SHARES)).argmin()])
        self.price += math.log(len(_BIAS_SHARES))

    @abstractmethod
    def squares(self, x: Array) -> Array:
        """‖φ(x)‖² of each sample. It may overwrite x."""

    @abstractmethod
    def gram(self, rows: int) -> Array:
        """The inner products of φ among the first of the prior's rows."""


def relative(rule: Rule, scores: Array) -> Array:
    """Scores along the last axis, without the common part that arg-max ignores."""
    return scores - scores.mean(-1, keepdims=True) if isinstance(rule, ArgMax) else scores


class LinearMap(FeatureMap):
    """ψ is x, centred and perhaps standardised, with its main directions shrunk.

    How far they shrink is chosen to minimise ‖θ‖ ‖φ‖ on the rows `searched`.
    """

    fitted_rows = 192

    def __init__(self, network: Network, rule: Rule, threat: Threat, x: Array, searched: Array) -> None:
        self.centre_rows, self._centre, self.price = len(x), x.mean(0), math.log(len(_POWERS))
        x = x - self._centre
        spread = np.sqrt(np.einsum("ij,ij->j", x, x) / len(x))
        varies = spread > 1e-12 * np.abs(self._centre)
        if not varies.any():
            raise NotCovered("the rows on which its prior is fitted are all equal")
        usual = np.median(spread[varies])
        self._units = np.where(varies, spread, usual) if spread.max() > _UNEQUAL_SPREADS * usual else None
        self._x = x if self._units is None else x / self._units
        directions, variances = _main_directions(self._x)
        kept = (variances[-1] / variances) ** _POWERS[:, None]  # of each direction's squared length

        origin = torch.zeros(1, network.in_size, dtype=torch.float64)
        weights = network.linearise(origin)[1](torch.eye(network.out_size, dtype=torch.float64))
        slopes = rule.rows(torch.arange(len(rule.classes))).flatten(0, 1) @ weights
        self.fall = threat.eps * float(threat.dual_norm(slopes).max())
        scaled = relative(rule, weights.numpy().T).T * (1 if self._units is None else self._units)
        norms = np.square(scaled).sum() + (1 / kept - 1) @ np.square(scaled @ directions).sum(0)

        fresh = self._standardised(searched[:_COMPARED_ROWS].copy())
        best = (norms * (np.vdot(fresh, fresh) - (1 - kept) @ np.square(fresh @ directions).sum(0))).argmin()
        shrunk = kept[best] < 1
        self._removed = directions[:, shrunk] * np.sqrt(1 - kept[best, shrunk])
        self.weight_square, self.mean_square = float(norms[best]), float(self._squares(self._x).mean())

    def _standardised(self, x: Array) -> Array:
        x -= self._centre
        if self._units is not None:
            x /= self._units
        return x

    def _squares(self, x: Array) -> Array:
        removed = x @ self._removed
        squares: Array = np.einsum("ij,ij->i", x, x) - np.einsum("ij,ij->i", removed, removed)
        return squares

    def squares(self, x: Array) -> Array:
        return self._squares(self._standardised(x)) + self.bias_square

    def gram(self, rows: int) -> Array:
        x = self._x[:rows]
        removed = x @ self._removed
        gram: Array = x @ x.T - removed @ removed.T
        return gram + self.bias_square


def _main_directions(x: Array) -> tuple[Array, Array]:
    """Orthonormal columns along which the centred rows vary most, and their variances, largest first."""
    rows, dim = x.shape
    basis = np.eye(dim) if dim <= _FULLY_WHITENED else np.linalg.qr(x.T @ (x @ x[: _DIRECTIONS + 8].T))[0]
    within = x @ basis
    variances, turn = np.linalg.eigh(within.T @ within / rows)
    count = max(1, min(rows // 2, dim if dim <= _FULLY_WHITENED else _DIRECTIONS))
    variances = variances[::-1][:count]
    return basis @ turn[:, ::-1][:, :count], np.maximum(variances, _SMALLEST_VARIANCE * variances[0])


class KernelMap(FeatureMap):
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
        self.mean_square = max(0.06, 1 - self._centre_square)  # keeps β² far above the error

        # Each margin's Lipschitz constant is its norm in the kernel's space, times ‖scaler‖ √(2g).
        norms = lipschitz.rows.numpy() / (lipschitz.layers[0].spectral_norm * math.sqrt(2 * machine.gamma))
        repeats = 2 * len(rule.classes) if isinstance(rule, ArgMax) else 2
        growth = math.exp(np.log(rounded / widths).sum() / 2)
        self.weight_square = growth * float(np.square(norms).sum()) / repeats
        reach = threat.reach.numpy()
        exponent = threat.eps**2 * min(widths.max() * threat.stretch**2, widths @ np.square(reach))
        self.fall = float(norms.max()) * math.sqrt(-2 * math.expm1(-exponent))

    def squares(self, x: Array) -> Array:
        x -= self._centre
        x *= self._factors
        squares: Array = 1 - 2 * _kernel(x, self._anchors).mean(1) + self._centre_square
        return squares + self.bias_square

    def gram(self, rows: int) -> Array:
        x = self._x[:rows]
        towards = _kernel(x, self._anchors).mean(1)
        gram: Array = _kernel(x, x) - towards - towards[:, None] + self._centre_square
        return gram + self.bias_square


def _kernel(left: Array, right: Array) -> Array:
    exponents = 2 * (left @ right.T) - np.einsum("ij,ij->i", left, left)[:, None] - np.square(right).sum(1)
    kernel: Array = np.exp(np.minimum(exponents, 0))
    return kernel


def _widths(machine: KernelMachine) -> Array:
    """Each input's g in exp(−Σ g (x − x′)²). A shift in front only moves the support vectors."""
    op = machine.front.layers[0].terms[0].op
    if not isinstance(op, Gather):
        raise NotCovered("a learned projection stands in front of the kernel")
    widths = machine.gamma * np.bincount(op.index.numpy(), op.weight.square().numpy(), machine.in_size)
    if not (np.isfinite(widths) & (widths > 0)).all():
        raise NotCovered("the kernel leaves out some features")
    return np.asarray(widths, np.float64)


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
