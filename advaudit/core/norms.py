"""Proven upper bounds on the spectral and Frobenius norms of linear maps."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from advaudit.core.linear_maps import Chain, Conv, Dense, Gather, Linear
from advaudit.core.outward import ULP, normalise
from advaudit.core.pairwise import Pairwise

FOURIER_WORK = 2**36  # multiplications for one convolution
QUICK_GRAM_WORK = 2**34  # multiplications for one matrix, if its norm need not be tight
CHUNK_ENTRIES = 2**18


class Norms(NamedTuple):
    spectral: float
    frobenius: float


def norms(op: Linear, tight: bool = True) -> Norms:
    """Exact up to rounding, except for a chain's norms and the spectral norm of a Conv or a Pairwise.

    Without `tight`, a convolution gets the norm of its reshaped kernel, and a huge matrix its Frobenius norm.
    """
    if isinstance(op, Chain):
        parts = [norms(step, tight) for step in op.steps]
        spectral = math.prod(part.spectral for part in parts) * (1 + 2 * len(parts) * ULP)
        if spectral == 0:
            return Norms(0.0, 0.0)
        # ‖AB‖_F ≤ ‖A‖_F ‖B‖_σ, either way round.
        return Norms(spectral, spectral * min(part.frobenius / part.spectral for part in parts))
    assert isinstance(op, Dense | Gather | Conv | Pairwise)
    weight, scale = normalise(op.weight)
    op = replace(op, weight=weight)
    affordable = tight or weight.numel() * min(len(weight), weight[0].numel()) <= QUICK_GRAM_WORK
    if isinstance(op, Dense):
        spectral, frobenius = spectral_norm(weight) if affordable else math.inf, float(weight.norm())
    elif isinstance(op, Pairwise):  # each result is a sum of two blocks' results
        largest = max((spectral_norm(block) for block in op.blocks if block.numel()), default=0.0)
        spectral, frobenius = _root_up(2 * largest**2, 2), float(weight.norm())
    elif isinstance(op, Gather):  # its columns are orthogonal
        columns = op.backward(weight)
        repeats = int(op.index.bincount().max())
        spectral = float(weight.abs().max()) if repeats == 1 else _root_up(float(columns.max()), repeats)
        frobenius = float(weight.norm())
    else:
        spectral = min(
            _window_bound(op) if affordable else math.inf, _fourier_bound(op) if tight else math.inf
        )
        frobenius = math.sqrt(float((weight.square().sum((0, 1)) * _uses(op)).sum()))
    frobenius *= 1 + math.sqrt(weight.numel()) * 4 * ULP
    return Norms(scale * min(spectral, frobenius), scale * frobenius)


def tight_work(op: Linear) -> int:
    """About how many multiplications a tight spectral norm takes."""
    if isinstance(op, Chain):
        return sum(map(tight_work, op.steps))
    if isinstance(op, Dense):
        return op.cost * min(op.weight.shape)
    if isinstance(op, Conv) and _overlap(op) > 1:  # one factorisation for each frequency
        channels = min(len(op.weight) // op.groups, op.weight.shape[1] * math.prod(op.stride))
        return op.groups * channels**3 * math.prod(op.padded) // (2 * math.prod(op.stride))
    return 0


def _root_up(square: float, terms: int) -> float:
    """The square root of a sum of that many non-negative terms, rounded up."""
    return math.sqrt(square * (1 + (terms + 4) * ULP))


def spectral_norm(matrices: Tensor) -> float:
    """The largest singular value in a batch, from the Gram matrices plus a bound on their rounding."""
    if matrices.shape[-2] > matrices.shape[-1]:
        matrices = matrices.mT
    gram = matrices @ matrices.mT
    error = 2 * ULP * sum(matrices.shape[-2:]) * gram.diagonal(0, -2, -1).sum(-1)
    return math.sqrt(float((torch.linalg.eigvalsh(gram)[..., -1] + error).max()))


def largest_eigenvalue(matrices: Tensor, floor: float) -> float:
    """max(floor, λ_max) over a batch of Hermitian matrices.

    A Cholesky factorisation of floor·I − G clears most of them for a fraction of an eigensolver's work.
    """
    shifted = -matrices
    shifted.diagonal(0, -2, -1).add_(floor)
    above = matrices[torch.linalg.cholesky_ex(shifted).info != 0]
    return max(floor, float(torch.linalg.eigvalsh(above).max())) if len(above) else floor


def _uses(conv: Conv) -> Tensor:
    """For each kernel position, the output positions at which it meets the input and not the padding."""
    counts = []
    for axis in (0, 1):
        taps = torch.arange(conv.weight.shape[2 + axis])[:, None] * conv.dilation[axis]
        place = taps + torch.arange(conv.out_shape[1 + axis]) * conv.stride[axis] - conv.padding[axis]
        counts.append(((place >= 0) & (place < conv.in_shape[1 + axis])).sum(1))
    return torch.outer(*counts)


def _overlap(conv: Conv) -> int:
    """The most windows that share one input."""
    return math.prod(
        min(math.ceil(conv.span[i] / conv.stride[i]), conv.weight.shape[2 + i], conv.out_shape[1 + i])
        for i in (0, 1)
    )


def _window_bound(conv: Conv) -> float:
    """√overlap times the norm of the reshaped kernel, which is tight when windows do not overlap."""
    kernel = conv.weight.reshape(conv.groups, len(conv.weight) // conv.groups, -1)
    return math.sqrt(_overlap(conv)) * spectral_norm(kernel)


def _phases(conv: Conv) -> tuple[Tensor, Tensor]:
    """The same map at stride 1, with one input channel for each phase of the stride.

    Returns its non-zero taps as (taps, groups, short side, long side), and each one's (row, column).
    """
    (down, across), (height, width) = conv.stride, conv.span
    kernel = conv.weight.new_zeros(*conv.weight.shape[:2], height, width)
    kernel[..., :: conv.dilation[0], :: conv.dilation[1]] = conv.weight
    kernel = functional.pad(kernel, (0, -width % across, 0, -height % down))
    kernel = kernel.unflatten(3, (-1, across)).unflatten(2, (-1, down)).unflatten(0, (conv.groups, -1))
    taps = kernel.permute(3, 5, 0, 1, 2, 4, 6).flatten(4)
    used = taps.flatten(2).any(2)
    taps = taps[used]
    return (taps if taps.shape[2] <= taps.shape[3] else taps.mT), used.nonzero()


def _fourier_bound(conv: Conv) -> float:
    """The norm of a circular convolution that has this one as a block (Sedghi et al., 2019).

    That is the largest singular value of the kernel's transform K(ω) on the padded grid. K(ω) K(ω)ᴴ is the
    transform of the kernel's autocorrelation, which is cheaper to form. inf where it is not worth the work.
    """
    if _overlap(conv) == 1 or not conv.weight.any():
        return math.inf
    taps, places = _phases(conv)
    count, groups, short, long = taps.shape
    height, width = (math.ceil(conv.padded[i] / conv.stride[i]) for i in (0, 1))
    grid = torch.cartesian_prod(torch.arange(height), torch.arange(width // 2 + 1))  # the rest are conjugates
    entries = groups * short**2
    if entries * (count**2 * long + len(grid) * (4 * count + short)) > FOURIER_WORK or count > 2**10:
        return math.inf

    lags, lag_of = (places[:, None] - places).flatten(0, 1).unique(dim=0, return_inverse=True)
    correlation = taps.new_zeros(len(lags), groups, short, short)
    for tap, at in zip(taps, lag_of.view(count, count), strict=True):
        correlation.index_add_(0, at, tap @ taps.mT)
    correlation = correlation.flatten(1)

    largest = 0.0
    shuffled = grid[torch.randperm(len(grid), generator=torch.Generator().manual_seed(0))]
    for part in shuffled.split(max(4, CHUNK_ENTRIES // max(entries, len(lags)))):
        turns = sum(
            (torch.outer(part[:, axis], lags[:, axis]) % size).double() / size
            for axis, size in enumerate((height, width))
        )
        angle = torch.as_tensor(2 * math.pi * turns)
        real, imaginary = (torch.cat([angle.cos(), angle.sin()]) @ correlation).chunk(2)
        largest = largest_eigenvalue(torch.complex(real, imaginary).view(-1, short, short), largest)
    size = float(taps.flatten(2).norm(dim=2).sum(0).max()) ** 2
    return math.sqrt(largest + 4 * ULP * (long + short + 5 * count + 16) * size)
