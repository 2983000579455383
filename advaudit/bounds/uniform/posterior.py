"""The prior's direction, and the search for the posterior that gives the smallest margin bound."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, rel_entr

from advaudit.core.aliases import Array

SLACK = 1e-5  # relative; it covers float64's rounding in every norm and inner product of φ and θ
SHIFTS = np.array([0.0, 0.5, 1.0, 1.5, 2.0, 2.5])  # the grid of s
_SHARPNESS = (
    2.0 ** np.r_[-2, -1, np.arange(0, 4, 0.5), 4, 5, 6, 7]
)  # μ, in units that take the median margin to 1 on the scale of Φ
_THRESHOLD_STEPS = 32  # of τ, in each typical ‖φ‖
_GROUPS = 40  # of rows with like margins, by which the search estimates Ĝ
_RIDGE, _REFITS = 1.5, 2


def prior_coefficients(gram: Array, targets: Array) -> Array:
    """(rows, scores): a of θ₀ = Σ a φ(x), by ridge regression. For one score it nears a squared-hinge SVM."""
    system = gram + _RIDGE * gram.diagonal().mean() * np.eye(len(gram))
    coefficients: Array = np.linalg.solve(system, targets)
    for _ in range(_REFITS if targets.shape[1] == 1 else 0):
        close = np.flatnonzero(targets * (gram @ coefficients) < 1)
        coefficients = np.zeros_like(targets)
        coefficients[close] = np.linalg.solve(system[close][:, close], targets[close])
    return coefficients


class Posterior(NamedTuple):
    """N(μθ, I), with the loss's constants τ and s. Each entry is a number or an array of them."""

    scale: Array  # μ
    threshold: Array  # τ
    shift: Array  # s
    divergence: Array
    price: Array  # of τ, s and the prior's length

    def losses(self, margins: Array, lengths: Array) -> Array:
        """At least each sample's expected loss, from its margins (samples, rivals) and its ‖φ‖."""
        scale, threshold, shift = (part[..., None, None] for part in map(np.asarray, self[:3]))
        shortfall = (threshold - scale * margins) / lengths[:, None]
        shortfall = np.maximum(shortfall * (1 + SLACK), shortfall * (1 - SLACK))
        losses: Array = ndtr(shift + shortfall).sum(-1)
        return np.fmin(losses, 1)


@dataclass(frozen=True)
class Geometry:
    """The model under one feature map."""

    square: float  # at least ‖θ‖²
    along: float  # at most θ's component in the direction of the prior
    length: float  # a typical ‖φ‖, from the prior's rows
    fall: float  # the most that the adversary and rounding together take off a margin

    def posteriors(self, scale: Array, shift: Array) -> Posterior:
        """For each μ, the least τ on its grid that is at least μ · fall, and the best prior's length."""
        step = self.length / _THRESHOLD_STEPS
        steps = np.ceil(scale * self.fall * (1 + SLACK) / step)
        reach = np.rint(scale * max(self.along, 0))
        # The prior's length is a whole number, and 0 is the cheapest.
        gain = scale * reach * self.along - reach**2 / 2 * (1 + SLACK)
        reach = np.where(gain > _price(reach) - math.log(2), reach, 0)
        divergence = (scale**2 * self.square + reach**2) / 2 * (1 + SLACK) - scale * reach * self.along
        price = _price(steps) + _price(reach) + math.log(len(SHIFTS))
        return Posterior(scale, steps * step, shift, divergence, price)

    def tried(self, margins: Array, lengths: Array) -> tuple[Posterior, Array]:
        """Posteriors of the shape (scales, shifts), and an estimate of Ĝ for each."""
        closest = margins.min(1) / lengths
        order = closest.argsort()
        # The groups are smallest where the margins are, since those rows make up most of Ĝ.
        edges = np.unique(np.rint(np.linspace(0, 1, _GROUPS + 1) ** 2 * len(order)).astype(np.int64))
        middles = order[(edges[:-1] + edges[1:]) // 2]
        usual = abs(float(closest[order[len(order) // 2]])) or 1.0
        posteriors = self.posteriors(_SHARPNESS[:, None] / usual, SHIFTS)
        return posteriors, posteriors.losses(margins[middles], lengths[middles]) @ np.diff(edges) / len(order)


def _price(number: Array) -> Array:
    """`kl.natural_price` of each entry."""
    return np.asarray(np.log((number + 1) * (number + 2)))


def estimated_limits(empirical: Array, allowed: Array) -> Array:
    """kl⁻¹ of each entry, by Newton's method from above. It only guides the search."""
    p = np.clip(empirical, 1e-12, 1 - 1e-6)
    q: Array = np.minimum(p + allowed + np.sqrt(allowed * (allowed + 2 * p)), 1 - 1e-7)
    for _ in range(6):
        excess = rel_entr(p, q) + rel_entr(1 - p, 1 - q) - allowed
        q = q - np.maximum(excess, 0) * q * (1 - q) / (q - p)
    return q
