"""Each layer's norms, and a proven ℓ2 Lipschitz constant for each margin row."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from advaudit.core.linear_maps import Dense, Linear, factors
from advaudit.core.lipschitz import Lipschitz
from advaudit.core.norms import Norms, norms, tight_work
from advaudit.core.outward import ULP, exp_up, finite, log, log_sum, normalise
from advaudit.core.rules import ArgMax, Rule
from advaudit.errors import InputError
from advaudit.families.network.activations import Activation
from advaudit.families.network.lipschitz import lipsdp
from advaudit.families.network.lipschitz.blocks import Block, blocks
from advaudit.families.network.lipschitz.sensitivity import RoundingSensitivity, Sensitivity
from advaudit.families.network.model import Network
from advaudit.results.model import LayerNorms

MATRIX_ENTRIES = 2**23  # the largest map that is written out as a matrix
LIPSDP_WORK = 3e9  # Σ outputs² · (outputs + inputs) over the layers that LipSDP takes
TIGHT_WORK = 2**33  # multiplications that an audit spends on tight norms, for all layers together
LIPSDP_ROWS = 48  # margin rows that steer its multipliers


@dataclass(frozen=True)
class LipschitzAnalysis(Lipschitz):
    """The constants, with what a certificate needs to allow for rounding."""

    # A margin that we compute in float64 is off by at most rounding_error[0] + rounding_error[1]·‖x‖₂.
    rounding_error: tuple[float, float] = field(repr=False, compare=False)
    sensitivity: RoundingSensitivity = field(repr=False, compare=False)  # to the runtime's rounding


def analyse_network(network: Network, rule: Rule, full: bool = True) -> LipschitzAnalysis:
    """The product of spectral norms, or LipSDP where that is smaller. It depends on no data or seed.

    Without `full`, a large network gets quick upper bounds on its norms, and no LipSDP.
    """
    chain = blocks(network)
    work = sum(tight_work(op) for block in chain for _, op in block.terms)
    tight = full or network.is_affine or work <= TIGHT_WORK
    # Blocks and layers share most of their maps.
    norms_of, folded = cache(partial(norms, tight=tight)), cache(lambda op: _folded(rule, op, tight))
    term_norms = [[norms_of(op) for _, op in block.terms] for block in chain]
    layers = tuple(map(describe_layer, chain, term_norms))

    growth = [0.0]  # ln of the Lipschitz constant of the input, and of each block's output
    for block, parts in zip(chain, term_norms, strict=True):
        branches = zip(block.terms, parts, strict=True)
        growth.append(log(block.rho) + log_sum(growth[t.source] + log(n.spectral) for t, n in branches))

    branch_rows = [folded(op).log() + growth[source] for source, op in chain[-1].terms]
    log_rows = torch.stack(branch_rows).logsumexp(0)
    method = "exact" if network.is_affine else "product"
    if tight and (tighter := _lipsdp(rule, chain, layers, growth)) is not None:
        method = "lipsdp" if tighter.max() < log_rows.max() else method
        log_rows = torch.minimum(log_rows, tighter)
    sensitivity = Sensitivity(
        network,
        rule,
        [[norms_of(op).spectral for _, op in layer.terms] for layer in network.layers],
        [folded(op) for _, op in network.layers[-1].terms],
    )
    found = assemble(
        layers, growth[-1], log_rows, method, float64_error(network, chain, term_norms), sensitivity
    )
    return replace(found, is_quick=not tight)


def float64_error(network: Network, chain: list[Block], term_norms: list[list[Norms]]) -> tuple[float, float]:
    """The error of a margin computed in float64: a constant, and a multiple of ‖x‖₂.

    Each layer rounds in proportion to the size of what it sums, and the later ones magnify that.
    """
    sizes = [np.array([0.0, 1.0])]  # of each block's output: a constant, and a multiple of ‖x‖₂
    summed = sizes[0]
    for block, parts in zip(chain, term_norms, strict=True):
        branches = zip(block.terms, parts, strict=True)
        with np.errstate(over="ignore", invalid="ignore"):
            summed = sum((n.spectral * sizes[t.source] for t, n in branches), np.zeros(2))
            summed[0] += float(block.bias.norm())
            # The added 1 stands for activations that torch computes by cancellation.
            curved = any(isinstance(step, Activation) and step.is_smooth for step in block.nonlinearities)
            sizes.append(block.rho * summed + [(abs(block.at_zero) + curved) * len(block.bias) ** 0.5, 0])
    share = 4 * ULP * (network.width + 8) ** 1.5
    return share * float(summed[0]), share * float(summed[1])


def assemble(
    layers: tuple[LayerNorms, ...],
    log_product: float | None,
    log_rows: Tensor,
    method: str,
    rounding_error: tuple[float, float],
    sensitivity: RoundingSensitivity,
) -> LipschitzAnalysis:
    """The analysis from the logarithms of its constants, which are rounded up."""
    raised = (log_rows + 64 * ULP * (len(layers) + log_rows.abs())).exp().clamp(min=sys.float_info.min)
    rows = torch.where(log_rows == -math.inf, 0, raised)
    product = None if log_product is None else finite(exp_up(log_product))
    return LipschitzAnalysis(
        layers,
        product,
        finite(float(rows.max())),
        method,
        rows,
        float(log_rows.max()),
        rounding_error,
        sensitivity,
    )


def describe_layer(block: Block, parts: list[Norms]) -> LayerNorms:
    spectral, frobenius = map(sum, zip(*parts, strict=True))
    if not math.isfinite(frobenius):
        raise InputError(f"The weights of {block.name} are too large for float64. Check the model's export.")
    inputs = max(op.in_size for _, op in block.terms)
    activation = "+".join(step.name for step in block.nonlinearities) or None
    return LayerNorms(
        block.name, block.kind, spectral, frobenius, inputs, len(block.bias), activation, block.rho
    )


def row_squares(rule: Rule, left: Tensor, right: Tensor) -> Tensor:
    """cᵀ G c for each margin row c, as (classes, rivals), where G = left · rightᵀ is symmetric."""
    y, own = torch.arange(len(rule.classes)), (left * right).sum(1)
    if not isinstance(rule, ArgMax):  # a row picks one score
        return rule.margins(own.expand(len(y), -1), y).abs()
    return (own[:, None] + own - 2 * left @ right.T).gather(1, rule.rival(y[:, None], y[:-1])).clamp(min=0)


def centred(rule: Rule, matrix: Tensor) -> Tensor:
    """Arg-max margins ignore what all rows share. Removing it keeps their differences from cancelling."""
    return matrix - matrix[0] if isinstance(rule, ArgMax) else matrix


def _lengths(rule: Rule, matrix: Tensor) -> Tensor:
    """‖cᵀ A‖₂ for each margin row c, rounded up."""
    matrix, scale = normalise(centred(rule, matrix))
    squares = row_squares(rule, matrix, matrix)
    size = squares.max() if isinstance(rule, ArgMax) else squares
    return (squares + 4 * ULP * (matrix.shape[1] + 4) * size).sqrt() * scale


def _fits(op: Linear) -> bool:
    return isinstance(op, Dense) or op.in_size * op.out_size <= MATRIX_ENTRIES


def _folded(rule: Rule, op: Linear, tight: bool) -> Tensor:
    """The margin rows' lengths behind `op`, folded into as much of it as can be written out."""
    if _fits(op):
        return _lengths(rule, op.matrix())
    *earlier, last = factors(op)
    if _fits(last):
        return _lengths(rule, last.matrix()) * math.prod(norms(step, tight).spectral for step in earlier)
    return _lengths(rule, torch.eye(op.out_size, dtype=torch.float64)) * norms(op, tight).spectral


def _lipsdp_start(chain: list[Block]) -> int:
    """The first block of the longest run before the last layer that LipSDP applies to and can afford."""
    start, work = len(chain) - 1, 0
    while start and [term.source for term in chain[start].terms] == [start]:
        block = chain[start - 1]
        if len(block.terms) > 1 or not block.is_monotone or not _fits(block.op):
            break
        work += block.op.out_size**2 * (block.op.out_size + block.op.in_size)
        if work > LIPSDP_WORK:
            break
        start -= 1
    return start


def _lipsdp(
    rule: Rule, chain: list[Block], layers: tuple[LayerNorms, ...], growth: list[float]
) -> Tensor | None:
    """ln of each row's constant: LipSDP on the last few layers, times the product of those before."""
    start = _lipsdp_start(chain)
    if start == len(chain) - 1 or not _fits(chain[-1].op) or growth[-1] == -math.inf:
        return None
    # Each ρ_i A_i is scaled to norm 1, and `growth` restores the scale.
    matrices = [chain[i].op.matrix() / layers[i].spectral_norm for i in range(start, len(chain) - 1)]
    last = centred(rule, chain[-1].op.matrix()) / layers[-1].spectral_norm
    factor = lipsdp.certify(matrices, last, lipsdp.multipliers(matrices, _steering_rows(rule, last)))
    return None if factor is None else _lengths(rule, factor).log() + growth[-1]


def _steering_rows(rule: Rule, last: Tensor) -> Tensor:
    """The distinct margin rows. Of too many, the longest, and random mixtures to stand for the others."""
    y = torch.arange(len(rule.classes))
    squares = row_squares(rule, last, last)
    first, which = (y[:-1] >= y[:, None]).nonzero().T  # each pair of classes once
    if len(first) <= LIPSDP_ROWS:
        return rule.row(first, which) @ last
    longest = squares[first, which].topk(LIPSDP_ROWS // 3).indices
    rows = rule.row(first[longest], which[longest]) @ last
    generator = torch.Generator().manual_seed(0)
    mixing = torch.randn(LIPSDP_ROWS - len(rows), len(last), generator=generator, dtype=last.dtype)
    mixtures = (mixing - mixing.mean(1, keepdim=True)) @ last
    return torch.cat([rows, torch.nn.functional.normalize(mixtures) * rows[-1].norm()])
