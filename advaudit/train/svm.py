"""Fit a linear two-class SVM, whose objective is convex, to high accuracy."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import logsumexp
from torch import Tensor

from advaudit.core.aliases import Array
from advaudit.core.dataset import Dataset
from advaudit.train.features import FeatureUnits
from advaudit.train.mlp import MLP
from advaudit.train.objective import Objective

SMOOTHINGS = (0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4)
ITERATIONS = 300  # for each smoothing
WHITENED_FEATURES = 1024  # with more, the features are only scaled


def solve(start: MLP, data: Dataset, rows: Tensor, features: FeatureUnits, objective: Objective) -> MLP:
    """Minimise Σ p_i H(m_i) + η ε_B max{2 m_i, ‖w‖} by L-BFGS on ever closer smooth approximations.

    The p_i are the rows' weights. The hinge H is smoothed as in the Huber loss, and the maximum by
    log-sum-exp. The unknowns are the bias on centred features, and the coordinates of w in a basis that
    whitens the data.
    """
    signs = (2 * data.y[rows] - 1).numpy()
    shares = objective.row_weights(data.y[rows]).numpy()
    x = data.take(rows).sub_(features.centre).mul_(features.unit).numpy()
    strength, unit = objective.eta * objective.threat.eps_b, features.unit.numpy()
    (budget,) = objective.penalised(replace(start, weights=[features.unit[None]]))
    budgets = budget[0].numpy()  # λ̂⁺ takes the norm of `budgets` times the weights on `x`
    basis = _whitening(x, strength * budgets**2)

    def weights(coordinates: Array) -> Array:
        return coordinates if basis is None else basis @ coordinates

    def smoothed(unknowns: Array, width: float) -> tuple[float, Array]:
        w = weights(unknowns[:-1])
        margin = signs * (x @ w + unknowns[-1])
        shortfall = 1 + width / 2 - margin
        slope = np.clip(shortfall / width, 0, 1)
        loss = shares @ (slope * (shortfall - slope * width / 2))
        margin_gradient = -slope * shares
        penalty = norm = np.sqrt(np.square(budgets * w).sum() + (width * budgets.min()) ** 2 + 1e-300)
        if objective.penalty == "corollary":
            penalty = width * logsumexp(np.append(2 * margin, norm) / width)
            margin_gradient += 2 * strength * np.exp((2 * margin - penalty) / width)
        norm_gradient = strength * np.exp((norm - penalty) / width) * budgets**2 * w / norm
        weight_gradient = (margin_gradient * signs) @ x + norm_gradient
        return loss + strength * penalty, np.append(weights(weight_gradient), margin_gradient @ signs)

    unknowns = np.zeros(data.dim + 1)
    for width in SMOOTHINGS:
        options = {"maxiter": ITERATIONS, "maxcor": 30, "ftol": 1e-10, "gtol": 1e-8}
        unknowns = minimize(smoothed, unknowns, (width,), "L-BFGS-B", jac=True, options=options).x
    weight, bias = torch.from_numpy(weights(unknowns[:-1]) * unit), torch.from_numpy(unknowns[-1:])
    return replace(start, weights=[weight[None]], biases=[bias]).shifted(-features.centre)


def _whitening(x: Array, ridge: Array) -> Array | None:
    """Return the symmetric (XᵀX/n + diag(ridge))^(−1/2), with a floor on the eigenvalues."""
    if x.shape[1] > WHITENED_FEATURES:
        return None
    values, vectors = np.linalg.eigh(x.T @ x / len(x) + np.diag(ridge))
    basis: Array = (vectors / np.sqrt(np.maximum(values, 1e-6))) @ vectors.T
    return basis
