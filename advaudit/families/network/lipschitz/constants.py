"""Each layer's norms, and a proven ℓ2 Lipschitz constant for each margin row."""

from __future__ import annotations

import math
import sys
from functools import cache

import numpy as np
import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.core.linear_maps import Dense, Linear, factors
from advaudit.core.norms import Norms, norms
from advaudit.core.outward import ULP, exp_up, finite, log, log_sum, normalise
from advaudit.core.rules import ArgMax, Rule
from advaudit.errors import InputError
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.activations import Activation
from advaudit.families.network.lipschitz import lipsdp
from advaudit.families.network.lipschitz.blocks import Stage, stages
from advaudit.families.network.lipschitz.sensitivity import KernelSensitivity, Sensitivity
from advaudit.families.network.model import Network
from advaudit.results.theorem import LayerNorms, Lipschitz

__all__ = ["LayerNorms", "Lipschitz", "analyse"]

MATRIX_ENTRIES = 2**23  # the largest map that is written out as a matrix
LIPSDP_WORK = 3e9  # Σ outputs² · (outputs + inputs) over the layers that LipSDP takes
LIPSDP_ROWS = 48  # margin rows that steer its multipliers
KERNEL_ENTRIES = 2**21


def analyse(model: Classifier) -> Lipschitz:
    """The same for every run on one model: it depends on no data, seed or effort."""
    if isinstance(model.function, KernelMachine):
        return _kernel_machine(model.function, model.rule)
    chain = stages(model.function)
    # Stages and layers share most of their maps.
    norms_of, folded = cache(norms), cache(lambda op: _folded(model.rule, op))
    term_norms = [[norms_of(op) for _, op in stage.terms] for stage in chain]
    layers = tuple(map(_describe, chain, term_norms))

    growth = [0.0]  # ln of the Lipschitz constant of the input, and of each stage's output
    for stage, parts in zip(chain, term_norms, strict=True):
        branches = zip(stage.terms, parts, strict=True)
        growth.append(log(stage.rho) + log_sum(growth[t.source] + log(n.spectral) for t, n in branches))

    branch_rows = [folded(op).log() + growth[source] for source, op in chain[-1].terms]
    log_rows = torch.stack(branch_rows).logsumexp(0)
    method = "exact" if model.function.is_affine else "product"
    if (tighter := _lipsdp(model.rule, chain, layers, growth)) is not None:
        method = "lipsdp" if tighter.max() < log_rows.max() else method
        log_rows = torch.minimum(log_rows, tighter)
    sensitivity = Sensitivity(
        model.function,
        model.rule,
        [[norms_of(op).spectral for _, op in layer.terms] for layer in model.function.layers],
        [folded(op) for _, op in model.function.layers[-1].terms],
    )
    return _result(
        layers, growth[-1], log_rows, method, _doubt(model.function, chain, term_norms), sensitivity
    )


def _doubt(network: Network, chain: list[Stage], term_norms: list[list[Norms]]) -> tuple[float, float]:
    """Each layer rounds in proportion to the size of what it sums, and the later ones magnify that."""
    sizes = [np.array([0.0, 1.0])]  # of each stage's output: a constant, and a multiple of ‖x‖₂
    summed = sizes[0]
    for stage, parts in zip(chain, term_norms, strict=True):
        branches = zip(stage.terms, parts, strict=True)
        with np.errstate(over="ignore", invalid="ignore"):
            summed = sum((n.spectral * sizes[t.source] for t, n in branches), np.zeros(2))
            summed[0] += float(stage.bias.norm())
            # The added 1 stands for activations that torch computes by cancellation.
            curved = any(isinstance(step, Activation) and step.is_smooth for step in stage.nonlinearities)
            sizes.append(stage.rho * summed + [(abs(stage.at_zero) + curved) * len(stage.bias) ** 0.5, 0])
    share = 4 * ULP * (network.width + 8) ** 1.5
    return share * float(summed[0]), share * float(summed[1])


def _result(
    layers: tuple[LayerNorms, ...],
    log_product: float | None,
    log_rows: Tensor,
    method: str,
    doubt: tuple[float, float],
    sensitivity: Sensitivity | KernelSensitivity,
) -> Lipschitz:
    raised = (log_rows + 64 * ULP * (len(layers) + log_rows.abs())).exp().clamp(min=sys.float_info.min)
    rows = torch.where(log_rows == -math.inf, 0, raised)
    product = None if log_product is None else finite(exp_up(log_product))
    return Lipschitz(
        layers, product, finite(float(rows.max())), method, rows, float(log_rows.max()), doubt, sensitivity
    )


def _describe(stage: Stage, parts: list[Norms]) -> LayerNorms:
    spectral, frobenius = map(sum, zip(*parts, strict=True))
    if not math.isfinite(frobenius):
        raise InputError(f"The weights of {stage.name} are too large for float64. Check the model's export.")
    inputs = max(op.in_size for _, op in stage.terms)
    activation = "+".join(step.name for step in stage.nonlinearities) or None
    return LayerNorms(
        stage.name, stage.kind, spectral, frobenius, inputs, len(stage.bias), activation, stage.rho
    )


def _squares(rule: Rule, left: Tensor, right: Tensor) -> Tensor:
    """cᵀ G c for each margin row c, as (classes, rivals), where G = left · rightᵀ is symmetric."""
    y, own = torch.arange(len(rule.classes)), (left * right).sum(1)
    if not isinstance(rule, ArgMax):  # a row picks one score
        return rule.margins(own.expand(len(y), -1), y).abs()
    return (own[:, None] + own - 2 * left @ right.T).gather(1, rule.rival(y[:, None], y[:-1])).clamp(min=0)


def _centred(rule: Rule, matrix: Tensor) -> Tensor:
    """Arg-max margins ignore what all rows share. Removing it keeps their differences from cancelling."""
    return matrix - matrix[0] if isinstance(rule, ArgMax) else matrix


def _lengths(rule: Rule, matrix: Tensor) -> Tensor:
    """‖cᵀ A‖₂ for each margin row c, rounded up."""
    matrix, scale = normalise(_centred(rule, matrix))
    squares = _squares(rule, matrix, matrix)
    size = squares.max() if isinstance(rule, ArgMax) else squares
    return (squares + 4 * ULP * (matrix.shape[1] + 4) * size).sqrt() * scale


def _fits(op: Linear) -> bool:
    return isinstance(op, Dense) or op.in_size * op.out_size <= MATRIX_ENTRIES


def _folded(rule: Rule, op: Linear) -> Tensor:
    """The margin rows' lengths behind `op`, folded into as much of it as can be written out."""
    if _fits(op):
        return _lengths(rule, op.matrix())
    *earlier, last = factors(op)
    if _fits(last):
        return _lengths(rule, last.matrix()) * math.prod(norms(step).spectral for step in earlier)
    return _lengths(rule, torch.eye(op.out_size, dtype=torch.float64)) * norms(op).spectral


def _lipsdp_start(chain: list[Stage]) -> int:
    """The first stage of the longest run before the last layer that LipSDP applies to and can afford."""
    start, work = len(chain) - 1, 0
    while start and [term.source for term in chain[start].terms] == [start]:
        stage = chain[start - 1]
        if len(stage.terms) > 1 or not stage.is_monotone or not _fits(stage.op):
            break
        work += stage.op.out_size**2 * (stage.op.out_size + stage.op.in_size)
        if work > LIPSDP_WORK:
            break
        start -= 1
    return start


def _lipsdp(
    rule: Rule, chain: list[Stage], layers: tuple[LayerNorms, ...], growth: list[float]
) -> Tensor | None:
    """ln of each row's constant: LipSDP on the last few layers, times the product of those before."""
    start = _lipsdp_start(chain)
    if start == len(chain) - 1 or not _fits(chain[-1].op) or growth[-1] == -math.inf:
        return None
    # Each ρ_i A_i is scaled to norm 1, and `growth` restores the scale.
    matrices = [chain[i].op.matrix() / layers[i].spectral_norm for i in range(start, len(chain) - 1)]
    last = _centred(rule, chain[-1].op.matrix()) / layers[-1].spectral_norm
    factor = lipsdp.certify(matrices, last, lipsdp.multipliers(matrices, _steering_rows(rule, last)))
    return None if factor is None else _lengths(rule, factor).log() + growth[-1]


def _steering_rows(rule: Rule, last: Tensor) -> Tensor:
    """The distinct margin rows. Of too many, the longest, and random mixtures to stand for the others."""
    y = torch.arange(len(rule.classes))
    squares = _squares(rule, last, last)
    first, which = (y[:-1] >= y[:, None]).nonzero().T  # each pair of classes once
    if len(first) <= LIPSDP_ROWS:
        return rule.row(first, which) @ last
    longest = squares[first, which].topk(LIPSDP_ROWS // 3).indices
    rows = rule.row(first[longest], which[longest]) @ last
    generator = torch.Generator().manual_seed(0)
    mixing = torch.randn(LIPSDP_ROWS - len(rows), len(last), generator=generator, dtype=last.dtype)
    mixtures = (mixing - mixing.mean(1, keepdim=True)) @ last
    return torch.cat([rows, torch.nn.functional.normalize(mixtures) * rows[-1].norm()])


def _kernel_machine(machine: KernelMachine, rule: Rule) -> Lipschitz:
    """‖S‖_σ √(2g · aᵀKa) for each row a of dual coefficients, behind the scaler S."""
    (front,) = stages(machine.front)
    vectors, coefficients = machine.vectors, machine.coefficients
    scaler = _describe(front, [norms(front.op)])
    dual = LayerNorms(
        "dual coefficients", "rbf", *norms(Dense(coefficients)), len(vectors), len(coefficients), None, 1.0
    )
    coefficients, scale = normalise(_centred(rule, coefficients))
    weighted = torch.cat(
        [
            machine.kernel(part) @ coefficients.T
            for part in vectors.split(max(1, KERNEL_ENTRIES // len(vectors)))
        ]
    )
    exponent = 4 * machine.gamma * float((vectors - vectors.mean(0)).square().sum(1).max())
    entry_error = ULP * (2 * len(vectors) + (vectors.shape[1] + 4) * exponent + 4)
    error = 4 * entry_error * float(coefficients.abs().sum(1).max()) ** 2
    squares = 2 * machine.gamma * (_squares(rule, coefficients, weighted.T) + error)
    log_rows = squares.log() / 2 + log(scale) + log(scaler.spectral_norm)
    # A kernel value k is off by a share of k·(1 + g·(‖features‖ + ‖vector‖)²).
    # The features' own rounding moves it further.
    total = 2 * float(machine.coefficients.abs().sum(1).max())
    fixed, growing = _doubt(machine.front, [front], [[norms(front.op)]])
    slope = total * math.sqrt(machine.gamma)
    fixed = (
        slope * fixed
        + 8 * entry_error * total
        + 4 * ULP * float(machine.intercept.abs().max()) * len(vectors)
    )
    fixed += 8 * ULP * (vectors.shape[1] + 4) * total
    sensitivity = KernelSensitivity(machine, rule)
    return _result((scaler, dual), None, log_rows, "kernel", (fixed, slope * growing), sensitivity)
