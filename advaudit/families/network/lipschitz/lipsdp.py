"""LipSDP with diagonal multipliers (Fazlyab et al., 2019), for activations with slopes in [0, 1].

For positive diagonal D_i, let M_0 = I and M_i = D_i − ¼ D_i A_i M_{i−1}⁻¹ A_iᵀ D_i. If every M_i is positive
definite, a row c of the last layer has the Lipschitz constant √(cᵀ M_{L−1}⁻¹ c). `multipliers` searches for
good D_i and proves nothing; `certify` turns any D_i into a proof.
"""

from __future__ import annotations

import torch
from torch import Tensor

from advaudit.core.norms import largest_eigenvalue

ITERATIONS = 60
SPARE_RANK = 8
CLEARANCE = 1.03  # how far the multipliers are kept from making M_i singular
ROUNDING = 1e-8  # covers the relative rounding of a Gram matrix and its factorisation, up to 4,096 wide
TINY = 1e-150


def multipliers(matrices: list[Tensor], rows: Tensor) -> list[Tensor]:
    """The diagonals D_i that about minimise the largest constant of `rows`, optimised jointly.

    This ascends a low-rank form of the SDP's dual, which needs no factorisation. There each neuron carries a
    vector z and may put out any h in the ball with diameter [0, z]. A forward sweep picks the h that goes
    furthest along its cotangent g, and a backward sweep updates the cotangents. At a fixed point
    D = 2‖g‖ / (‖z‖ · the value reached).
    """
    generator, rank = torch.Generator().manual_seed(0), len(rows) + SPARE_RANK
    cotangents = [torch.randn(len(a), rank, generator=generator, dtype=a.dtype) for a in matrices]
    gram, upstream = matrices[0] @ matrices[0].T, cotangents[0]
    weights = torch.full((len(rows),), 1 / len(rows), dtype=rows.dtype)
    for iteration in range(ITERATIONS):
        z = gram @ upstream
        z = z / (z * upstream).sum().sqrt().clamp(min=TINY)
        vectors = []
        for index, cotangent in enumerate(cotangents):
            vectors.append(z)
            z = _furthest(z, cotangent)
            if index + 1 < len(matrices):
                z = matrices[index + 1] @ z
        reached = (rows * z.T[: len(rows)]).sum(1)
        if iteration > 2:  # shift weight to the rows with the largest constants
            weights = weights * (reached.abs() / weights.sqrt()).sqrt()
            weights = (weights / weights.sum()).clamp(min=1e-3 / len(rows))
        upstream = torch.nn.functional.pad(rows.T * weights.sqrt(), (0, SPARE_RANK))
        for index in reversed(range(len(matrices))):
            cotangents[index] = upstream
            upstream = _furthest(upstream, vectors[index])
            if index:
                upstream = matrices[index].T @ upstream
    return [
        2 * _lengths(g) / (_lengths(z) * reached.norm()) for g, z in zip(cotangents, vectors, strict=True)
    ]


def _furthest(diameter: Tensor, direction: Tensor) -> Tensor:
    """For each row, the point of the ball with diameter [0, `diameter`] furthest along `direction`."""
    stretch = diameter.norm(dim=1, keepdim=True) / direction.norm(dim=1, keepdim=True).clamp_(min=TINY)
    return torch.addcmul(diameter, stretch, direction).mul_(0.5)


def _lengths(vectors: Tensor) -> Tensor:
    """Row lengths, with a floor for dead neurons."""
    lengths: Tensor = vectors.norm(dim=1)
    return lengths.clamp(min=1e-4 * float(lengths.mean()))


def certify(matrices: list[Tensor], last: Tensor, diagonals: list[Tensor]) -> Tensor | None:
    """F with F Fᵀ ⪰ `last` M_{L−1}⁻¹ `last`ᵀ, or None if the check fails.

    With S = √D / 2 and G = S A M⁻¹ Aᵀ S, the next M is 4 S (I − G) S. A D that leaves G's spectrum too
    close to 1 is shrunk first, and a float64 Cholesky factorisation of I − G is the proof.
    """
    factor = matrices[0]
    for diagonal, following in zip(diagonals, [*matrices[1:], last], strict=True):
        scale = diagonal.sqrt() / 2
        factor = scale[:, None] * factor
        gram = factor @ factor.T
        if not (gram.isfinite().all() and (scale > 0).all()):
            return None
        excess = CLEARANCE * largest_eigenvalue(gram[None], 1 / CLEARANCE)
        gram /= -excess
        gram.diagonal().add_(1 - ROUNDING)
        root, failed = torch.linalg.cholesky_ex(gram)
        if failed:
            return None
        following = following * (excess**0.5 * (1 + ROUNDING) / 2 / scale)
        factor = torch.linalg.solve_triangular(root, following.T, upper=False).T
    return factor if factor.isfinite().all() else None
