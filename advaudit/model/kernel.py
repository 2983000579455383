"""Support vector machines with the Gaussian (RBF) kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from advaudit.model.network import Network, Pullback


@dataclass(frozen=True, eq=False)
class KernelMachine:
    """scores = coefficients · exp(−gamma ‖front(x) − vectors‖²) + intercept, in float64 as read."""

    front: Network  # one affine layer with one term: the scalers and PCA, or the identity
    vectors: Tensor  # (support vectors, front.out_size)
    coefficients: Tensor  # (scores, support vectors)
    intercept: Tensor  # (scores,)
    gamma: float

    @property
    def in_size(self) -> int:
        return self.front.in_size

    @property
    def out_size(self) -> int:
        return len(self.intercept)

    @property
    def cost(self) -> int:
        return self.front.cost + self.vectors.numel() + self.coefficients.numel()

    @property
    def width(self) -> int:
        return self.front.width + len(self.vectors) + self.out_size

    @property
    def is_affine(self) -> bool:
        return False

    def squared_distances(self, features: Tensor) -> Tensor:
        origin = self.vectors.mean(0)  # keeps data with a large offset from cancelling
        features, vectors = features - origin, self.vectors - origin
        squares = features.square().sum(-1, keepdim=True) + vectors.square().sum(-1)
        return (squares - 2 * features @ vectors.T).clamp(min=0)

    def kernel(self, features: Tensor) -> Tensor:
        return (-self.gamma * self.squared_distances(features)).exp()

    def scores(self, kernel: Tensor) -> Tensor:
        return kernel @ self.coefficients.T + self.intercept

    def forward(self, x: Tensor) -> Tensor:
        return self.linearise(x)[0]

    def linearise(self, x: Tensor) -> tuple[Tensor, Pullback]:
        """The scores, and their vector-Jacobian product."""
        features, through_front = self.front.linearise(x)
        kernel = self.kernel(features)

        def pullback(rows: Tensor) -> Tensor:
            weights = 2 * self.gamma * (rows @ self.coefficients) * kernel
            return through_front(weights @ self.vectors - weights.sum(-1, keepdim=True) * features)

        return self.scores(kernel), pullback

    def to(self, dtype: torch.dtype, device: torch.device | str = "cpu") -> KernelMachine:
        return replace(
            self,
            front=self.front.to(dtype, device),
            vectors=self.vectors.to(device, dtype),
            coefficients=self.coefficients.to(device, dtype),
            intercept=self.intercept.to(device, dtype),
        )
