"""The classes of models of Corollaries 1 and 2, and the constants that Theorem 1 takes from them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from advaudit.core.classifier import Classifier
from advaudit.core.linear_maps import Conv, Dense, factors
from advaudit.core.lipschitz import Lipschitz
from advaudit.core.norms import Norms, norms
from advaudit.core.outward import ULP, log, log_sum
from advaudit.families.network.lipschitz.blocks import Block, blocks
from advaudit.families.network.model import Network
from advaudit.results.model import LayerNorms

GRID = 1.01
GRID_FLOOR = 1e-12
# The grid is 1.01^k (1 + 10⁻⁹), so that a norm of 1, rounded up, still falls in the cell k = 0.
GRID_OFFSET = 1e-9
EXACT_ENTRIES = 2**25  # the largest dense layer that is copied to append its bias
SMALL_ENTRIES = 2**20  # the largest other layer, convolutions apart

NumberMap = Callable[[float], float]


@dataclass(frozen=True)
class LinearClass:
    """Corollary 1: two-class linear models with ‖(w, b)‖₂ ≤ Λ, under the hinge loss."""

    weight_norm: float  # Λ
    radius: float  # r̃
    width: int  # d̃
    biased: bool

    corollary: ClassVar[int] = 1

    @property
    def reach(self) -> float:
        """Λ r̃, the largest |margin| on the domain."""
        return self.weight_norm * self.radius

    @property
    def maximum(self) -> float:
        """M = 1 + Λ r̃."""
        return 1 + self.reach

    @property
    def log_entropy(self) -> float:
        """ℭ = 6 Λ r̃ √d̃."""
        return log(6 * math.sqrt(self.width)) + log(self.reach)

    @property
    def log_lambda(self) -> float:
        """λ⁺_class = max(2 Λ r̃, Λ)."""
        return log(self.weight_norm) + log(max(2 * self.radius, 1))

    def map(self, change: NumberMap) -> LinearClass:
        """The class with `change` applied once to each constant that defines it."""
        return replace(self, weight_norm=change(self.weight_norm))


@dataclass(frozen=True)
class NetworkClass:
    """Corollary 2: chains with bounded norms, under the ramp loss.

    With biases, all but `plain` and `plain_rho` describe the bias-free network that carries a constant 1.
    """

    spectral: tuple[float, ...]  # s_i
    frobenius: tuple[float, ...]  # b_i
    rho: tuple[float, ...]
    radius: float
    width: int  # W
    plain: tuple[float, ...]  # ‖A_i‖_σ
    plain_rho: tuple[float, ...]
    gamma: float
    biased: bool

    maximum: ClassVar[float] = 1.0  # M
    corollary: ClassVar[int] = 2

    @property
    def log_entropy(self) -> float:
        """ℭ = (12/γ) Π(ρ_i s_i) · r · W · (Σ √(b_i/s_i))², so that T3 has the factor 288."""
        if 0 in self.spectral:
            return -math.inf
        ratios = log_sum((log(b) - log(s)) / 2 for b, s in zip(self.frobenius, self.spectral, strict=True))
        return (
            _log_product(12, *self.rho, *self.spectral, self.radius, self.width)
            + 2 * ratios
            - log(self.gamma)
        )

    @property
    def log_product(self) -> float:
        """Π ρ_i ‖A_i‖_σ."""
        return _log_product(*self.plain_rho, *self.plain)

    @property
    def log_lambda(self) -> float:
        """λ⁺_class = max((2/γ) Π ρ_i ‖A_i‖_σ, 1)."""
        return max(log(2) - log(self.gamma) + self.log_product, 0)

    def map(self, change: NumberMap) -> NetworkClass:
        """The class with `change` applied once to each constant that defines it."""
        spectral, frobenius = tuple(map(change, self.spectral)), tuple(map(change, self.frobenius))
        plain = tuple(map(change, self.plain)) if self.biased else spectral
        return replace(self, spectral=spectral, frobenius=frobenius, plain=plain)


ModelClass = LinearClass | NetworkClass


def _log_product(*values: float) -> float:
    return math.fsum(map(log, values))


def class_of(model: Classifier, lipschitz: Lipschitz, radius: float, gamma: float) -> ModelClass | str:
    """The smallest class that holds the model, or a sentence on why neither corollary covers it."""
    if not isinstance(model.function, Network):
        return "The paper's corollaries cover linear models and chains of layers, not kernel machines."
    if model.function.is_affine and len(model.rule.classes) == 2:
        return _linear_class(model, lipschitz, radius)
    chain = blocks(model.function)
    if any(len(block.terms) > 1 for block in chain):
        return "The paper's corollaries cover linear models and chains of layers, not residual connections."
    return _network_class(chain, lipschitz.layers, radius, gamma)


def _linear_class(model: Classifier, lipschitz: Lipschitz, radius: float) -> LinearClass:
    dim, weight_norm = model.function.in_size, float(lipschitz.rows.max())
    at_origin = model.function.forward(torch.zeros(1, dim, dtype=torch.float64))
    if bias := float(model.rule.margin(at_origin, torch.tensor([1]))):
        return LinearClass(
            math.hypot(weight_norm, bias) * (1 + 4 * ULP), math.hypot(radius, 1), dim + 1, True
        )
    return LinearClass(weight_norm, radius, dim, False)


def _network_class(
    chain: list[Block], layers: tuple[LayerNorms, ...], radius: float, gamma: float
) -> NetworkClass:
    plain, rho = tuple(layer.spectral_norm for layer in layers), tuple(layer.rho for layer in layers)
    frobenius = tuple(layer.frobenius_norm for layer in layers)
    width = max(max(layer.inputs, layer.outputs) for layer in layers)
    bias_free = NetworkClass(plain, frobenius, rho, radius, width, plain, rho, gamma, biased=False)

    values_at_zero = [0.0, *(block.at_zero for block in chain[:-1])]
    biases = list(map(_bias_after, chain, values_at_zero))
    if not any(bias.any() for bias in biases):
        return bias_free
    augmented = [
        _augmented(block, layer, bias, last=block is chain[-1])
        for block, layer, bias in zip(chain, layers, biases, strict=True)
    ]
    return replace(
        bias_free,
        spectral=tuple(layer.spectral for layer in augmented),
        frobenius=tuple(layer.frobenius for layer in augmented),
        rho=tuple(max(value, 1.0) for value in rho),
        radius=math.hypot(radius, 1),
        width=width + 1,
        biased=True,
    )


def _bias_after(block: Block, constant: float) -> Tensor:
    """c_i, the bias with the previous activation's value at 0, `constant`, folded into it."""
    if constant == 0:
        return block.bias
    return block.bias + block.op.forward(block.bias.new_full((block.op.in_size,), constant))


def _augmented(block: Block, layer: LayerNorms, bias: Tensor, last: bool) -> Norms:
    """The norms of [[A, c], [0, 1]], or of [A, c] for the last layer."""

    def extend(matrix: Tensor, column: Tensor) -> Norms:
        extended = functional.pad(matrix, (0, 1, 0, 0 if last else 1))
        extended[:, -1] = 1
        extended[: len(column), -1] = column
        return norms(Dense(extended))

    most = EXACT_ENTRIES if isinstance(block.op, Dense) else SMALL_ENTRIES
    if layer.inputs * layer.outputs <= most and not any(isinstance(op, Conv) for op in factors(block.op)):
        return extend(block.op.matrix(), bias)
    length = bias.new_tensor([norms(Dense(bias[None])).frobenius])
    return Norms(
        extend(bias.new_tensor([[layer.spectral_norm]]), length).spectral,
        extend(bias.new_tensor([[layer.frobenius_norm]]), length).frobenius,
    )


def on_grid(model_class: ModelClass) -> tuple[ModelClass, float]:
    """The class with each constant rounded up to 1.01^k, and ln of the share of δ that this cell gets.

    Each k has the weight 1 / (2 (|k| + 1)(|k| + 2)); they sum to less than 1 over all integers.
    """
    weights = []

    def round_up(constant: float) -> float:
        k = math.ceil((math.log(max(constant, GRID_FLOOR)) - GRID_OFFSET) / math.log(GRID))
        weights.append(-math.log(2 * (abs(k) + 1) * (abs(k) + 2)))
        return max(constant, GRID ** (k - 1) * GRID * math.exp(GRID_OFFSET))

    return model_class.map(round_up), math.fsum(weights)
