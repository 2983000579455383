"""T1 + η · λ̂⁺ · ε_B, with the ramp loss replaced by its convex majorant max(0, 1 − m/γ)."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from advaudit.bounds.minimax.losses import hinge, linear_lambda, network_lambda
from advaudit.core.dataset import Dataset
from advaudit.threats.threat import Threat
from advaudit.train.mlp import MLP


@dataclass(frozen=True)
class Objective:
    """The corollaries bound λ⁺ by the larger of two slopes: that of moving x, and that of relabelling.

    The penalty "corollary" is that bound. The penalty "norm" is the first slope alone, with each feature
    counted by its budget. The adversary keeps labels, and paying for the second slope caps the margins.
    """

    threat: Threat
    eta: float
    gamma: float
    penalty: str
    balanced: bool = False  # the empirical risk is the mean of the classes' risks

    def row_weights(self, y: Tensor) -> Tensor:
        """Return each row's share of the empirical risk. The shares add up to 1."""
        sizes = y.bincount().double()
        return 1 / (sizes[y] * sizes.count_nonzero() if self.balanced else sizes.sum().expand(len(y)))

    def penalised(self, net: MLP) -> list[Tensor]:
        """Return the matrices whose spectral norms enter λ̂⁺."""
        first, *others = net.weights
        reach = self.threat.reach
        if self.penalty == "norm" and not self.threat.input_map.is_identity and reach.any():
            first = first * (reach / reach.max()).to(first.dtype)
        return [first, *others]

    def __call__(self, net: MLP, scores: Tensor, y: Tensor, norms: Tensor) -> Tensor:
        """Evaluate the objective on a batch. `norms` are those of `penalised(net)`, or estimates of them."""
        margin = net.rule.margin(scores, y)
        product = norms.prod() * math.prod(
            nonlinearity.lipschitz for nonlinearity in net.activations if nonlinearity
        )
        relabelled = margin if self.penalty == "corollary" else margin.new_tensor([-math.inf])
        weights = self.row_weights(y).to(margin.dtype)
        if net.uses_hinge:
            return weights @ hinge(margin) + self.eta * self.threat.eps_b * linear_lambda(relabelled, product)
        slope = network_lambda(relabelled, net.rule.spread(scores), product, self.gamma)
        return weights @ hinge(margin / self.gamma) + self.eta * self.threat.eps_b * slope

    def exact(self, net: MLP, data: Dataset) -> float:
        """Evaluate the objective on all the data, with exact spectral norms."""
        norms = torch.stack([torch.linalg.matrix_norm(weight, 2) for weight in self.penalised(net)])
        return float(self(net, net.scores_on(data), data.y, norms))
