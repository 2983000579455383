"""The Taylor certificate for RBF support vector machines, in float64.

Around a centre, a row of the scores is b + exp(−γ‖v‖²)·(f + G·v + vᵀHv + …). The terms of that series are
orthogonal in the kernel's Hilbert space, so what the first few leave of the row's norm bounds all the others.
Unlike tangents and chords, this loses nothing where the support vectors' terms cancel.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.core.floats import length
from advaudit.families.kernel.ball import FeatureBall
from advaudit.families.kernel.quadratic import lowest_quadratic

_ENTRIES = 2**22  # the most that an intermediate result of the second moments holds
_FARTHEST_CONTACT = 0.5  # the largest γ‖v‖² at which a tangent to its exponential is taken


class Expansion(NamedTuple):
    """Rows of the scores around the centres of their balls. Each tensor is (samples, rows, …)."""

    terms: Tensor  # of each support vector, at the centre
    intercept: Tensor  # less the runtime's rounding of the terms, and less `drift`
    norm: Tensor  # at least the row's norm in the Hilbert space
    drift: Tensor  # at least the length of our error in the series' first coefficients, in that space

    def pick(self, sample: Tensor, row: Tensor) -> Expansion:
        """The given rows, each as a sample of its own."""
        return Expansion(*(part[sample, row, None] for part in self))


@dataclass(frozen=True, eq=False)
class TaylorSeries:
    vectors: Tensor  # the support vectors, measured from their mean
    gamma: float

    def term_drift(self, ball: FeatureBall, kernel: Tensor) -> Tensor:
        """What each support vector adds to `Expansion.drift`, for a coefficient of 1."""
        gamma = self.gamma
        share = 2 * (gamma * ball.square_error).expm1() + ball.error * (1 + gamma * ball.squares)
        lever = math.sqrt(2 * gamma) * (length(ball.centre) + length(self.vectors)[:, 0])
        return (kernel + torch.finfo(kernel.dtype).tiny) * share * (1 + lever).square_()

    def first_order(self, ball: FeatureBall, rows: Expansion) -> tuple[Tensor, Tensor]:
        """Lower bounds (samples, rows, 1), and their slopes in the features."""
        value, gradient, known = self._leading_terms(ball, rows)
        constant, curvature = self._rest(ball, rows, value, known, order=1)
        least = ball.lowest(gradient, curvature)[0]
        least -= ball.error * ball.radius * (length(gradient) + curvature.abs() * ball.radius)
        return self._damped(ball, constant + least), gradient

    def second_order(self, ball: FeatureBall, rows: Expansion) -> tuple[Tensor, Tensor]:
        """The same with the Hessian, for one row a sample."""
        value, gradient, known = self._leading_terms(ball, rows)
        # Σ k (V − c)(V − c)ᵀ, from the moments about the support vectors' mean.
        mixed = ball.centre.mT * (rows.terms @ self.vectors - value * ball.centre / 2)
        moments = (self._second_moments(rows.terms[:, 0]) - mixed - mixed.mT) * self.gamma
        known = known + 2 * length(moments.flatten(1))[:, None].square()
        constant, curvature = self._rest(ball, rows, value, known, order=2)
        matrix = moments * (2 * self.gamma)
        constant -= ball.error * curvature.abs() * ball.radius.square()
        matrix.diagonal(0, 1, 2).add_(curvature[:, 0])
        least, slopes = lowest_quadratic(ball, gradient, matrix)
        return self._damped(ball, constant + least), slopes

    def _leading_terms(self, ball: FeatureBall, rows: Expansion) -> tuple[Tensor, Tensor, Tensor]:
        """f, G, and their part of the squared norm."""
        value = rows.terms.sum(-1, keepdim=True)
        moment = (rows.terms @ self.vectors - value * ball.centre) * math.sqrt(2 * self.gamma)
        return value, moment * math.sqrt(2 * self.gamma), value.square() + length(moment).square()

    def _rest(
        self, ball: FeatureBall, rows: Expansion, value: Tensor, known: Tensor, order: int
    ) -> tuple[Tensor, Tensor]:
        """A constant and a multiple of s = ‖v‖² that together lie below f + exp(γs)·(b + remainder)."""
        error, squared_radius = ball.error, ball.radius.square().clamp(min=1e-300)
        exponent = self.gamma * squared_radius
        # The remainder's norm is a difference of nearly equal numbers, so each is rounded away first.
        known = (known.sqrt() * (1 - error) - rows.drift).clamp_(min=0)
        norm = rows.norm * (1 + error)
        remainder = (norm - known).sqrt() * (norm + known).sqrt()
        # Divided by s, the root of the tail rises with s, so it lies below its chord.
        loss = remainder * _exponential_tail(2 * exponent, order, error).sqrt()
        # The exponential lies above a tangent, and below its chord.
        b, contact = rows.intercept, exponent.clamp(max=_FARTHEST_CONTACT)
        constant = b * torch.where(b > 0, contact.exp() * (1 - contact), 1)
        rise = b * torch.where(b > 0, contact.exp() * exponent, exponent.expm1())
        # The share of the norm stands for whatever underflows.
        slack = error * (value.abs() + b.abs() + norm + (rise.abs() + loss) * (1 + exponent))
        return value + constant - slack, (rise - loss) / squared_radius

    def _damped(self, ball: FeatureBall, bound: Tensor) -> Tensor:
        """Turn a lower bound on exp(γ‖v‖²) times a row into one on the row."""
        damping = (-self.gamma * ball.radius.square() * (1 + ball.error) - ball.error).exp()
        return torch.where(bound > 0, bound * damping, bound)

    def _second_moments(self, terms: Tensor) -> Tensor:
        """Σ k·V·Vᵀ over the support vectors V, for each row k of `terms`."""
        size, is_used = self.vectors.shape[1], terms != 0
        most = max(1, int(is_used.sum(1).max()))
        if 3 * most <= len(self.vectors):  # a duel reads the support vectors of two classes only
            moments = []
            for part in torch.arange(len(terms)).split(max(1, _ENTRIES // (4 * most * size))):
                used = is_used[part].byte().topk(most, sorted=False).indices
                vectors = self.vectors[used]
                moments.append((vectors * terms[part].gather(1, used)[..., None]).mT @ vectors)
            return torch.cat(moments)
        if self.vectors.numel() * size <= _ENTRIES:
            return (terms @ self._outer_products).view(-1, size, size)
        parts = terms.split(max(1, _ENTRIES // self.vectors.numel()))
        return torch.cat([(part[:, None] * self.vectors.T) @ self.vectors for part in parts])

    @cached_property
    def _outer_products(self) -> Tensor:
        return (self.vectors[:, :, None] * self.vectors[:, None]).flatten(1)


def _exponential_tail(x: Tensor, order: int, error: float) -> Tensor:
    """An upper bound on Σ xⁿ/n! over n > order: the difference, or Lagrange's form where that cancels."""
    difference = x.expm1() * (1 + error) - sum(x**n / math.factorial(n) for n in range(1, order + 1))
    return torch.fmin(difference, x.exp() * x ** (order + 1) / math.factorial(order + 1))
