"""Support vector machines with the Gaussian (RBF) kernel."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advaudit.core.function import DifferentiableFunction, Pullback
from advaudit.core.linear_maps import Linear
from advaudit.core.outward import ULP
from advaudit.core.work import WORK_PER_NEURON
from advaudit.families.kernel.hilbert import HilbertNorms
from advaudit.families.network.model import Network
from advaudit.families.network.rounding import Bounds, unit

_EXP_ERROR = 8  # in unit roundoffs: the exponential, and its product with a coefficient


@dataclass(frozen=True, eq=False)
class KernelMachine(DifferentiableFunction):
    """scores = coefficients · exp(−gamma ‖front(x) − vectors‖²) + intercept, in float64 as read.

    libsvm and onnxruntime both square the differences of the features, and add the terms up in float64.
    """

    front: Network  # one affine layer with one term: the scalers and PCA, or the identity
    vectors: Tensor  # (support vectors, front.out_size)
    coefficients: Linear  # from the kernel's value at each support vector to the scores
    intercept: Tensor  # (scores,)
    gamma: float
    dtype: torch.dtype = torch.float64  # in which the runtime computes the kernel

    @property
    def in_size(self) -> int:
        return self.front.in_size

    @property
    def out_size(self) -> int:
        return len(self.intercept)

    @property
    def cost(self) -> int:
        return self.front.cost + self.vectors.numel() + self.coefficients.cost

    @property
    def width(self) -> int:
        return self.front.width + len(self.vectors) + self.out_size

    @property
    def work(self) -> int:
        return self.cost + WORK_PER_NEURON * self.width

    @property
    def kind(self) -> str:
        return "rbf_svm"

    @property
    def description(self) -> str:
        return "RBF SVM"

    def for_input(self, dtype: np.dtype[Any]) -> KernelMachine:
        return replace(self, front=self.front.for_input(dtype))

    @cached_property
    def mean_vector(self) -> Tensor:
        """Measuring from here keeps data with a large offset from cancelling."""
        return self.vectors.mean(0)

    @cached_property
    def centred_vectors(self) -> Tensor:
        return self.vectors - self.mean_vector

    @cached_property
    def absolute(self) -> Linear:
        """The sizes of the coefficients."""
        return self.coefficients.map(torch.abs)

    @cached_property
    def entry_error(self) -> float:
        """Our float64 error in the kernel of two support vectors, with its share in two sums over them."""
        exponent = 4 * self.gamma * float(self._vector_squares.max())
        return ULP * (2 * len(self.vectors) + (self.vectors.shape[1] + 4) * exponent + 4)

    @cached_property
    def hilbert(self) -> HilbertNorms:
        return HilbertNorms.of(self.coefficients, lambda at: self.kernel(self.vectors[at]), self.entry_error)

    @cached_property
    def _vector_squares(self) -> Tensor:
        return self.centred_vectors.square().sum(-1)

    def squared_distances(self, features: Tensor) -> Tensor:
        features = features - self.mean_vector
        squares = features.square().sum(-1, keepdim=True) + self._vector_squares
        return (squares - 2 * features @ self.centred_vectors.T).clamp(min=0)

    def kernel(self, features: Tensor) -> Tensor:
        return (-self.gamma * self.squared_distances(features)).exp()

    def scores(self, kernel: Tensor) -> Tensor:
        return self.coefficients.forward(kernel) + self.intercept

    def feature_error(self, x: Tensor, half_width: Tensor) -> Tensor:
        """(samples, 1): the ℓ2 error of the runtime's features, for inputs within `half_width` of x."""
        if (rounding := self.front.layers[0].rounding) is None:
            return x.new_zeros(len(x), 1)
        error = rounding.error({0: Bounds.exact(x, half_width)}).nan_to_num(math.inf, math.inf)
        return error.square().sum(-1, keepdim=True).sqrt() * (1 + self._own_error)

    def term_error(self, nearest: Tensor) -> Tensor:
        """The runtime's error in a term of the sum, for a coefficient of 1 and given features.

        `nearest` bounds the squared distance from below. The exponent t is off by a share θ at most, so the
        term by θ t exp(−(1 − θ) t), which falls once t is above 2.
        """
        each = unit(self.dtype)
        share = math.expm1((self.vectors.shape[1] + 4) * each)
        if share > 0.5:
            return torch.full_like(nearest, math.inf)
        exponent = (self.gamma * nearest).clamp(max=1e4)
        relative = share * (exponent + 2) + _EXP_ERROR * each + self._own_error
        # A distance that overflows gives 0, and one that underflows gives 1.
        floats = torch.finfo(self.dtype)
        absolute = math.exp(-self.gamma * floats.max / 2) + floats.tiny * (1 + self.gamma * self.width)
        return relative * (-(1 - share) * exponent).exp() + (absolute if self.gamma else 0)

    def score_error(self, x: Tensor, half_width: Tensor | None = None) -> Tensor:
        """(samples, scores): the runtime's error for inputs within `half_width` of x, plus ours at x."""
        half_width = torch.zeros_like(x) if half_width is None else half_width
        features, feature_error = self.front.forward(x), 2 * self.feature_error(x, half_width)
        reach = self.front.layers[0].terms[0].op.map(torch.abs).forward(half_width).norm(dim=-1, keepdim=True)
        sizes = (features - self.mean_vector).norm(dim=-1, keepdim=True) + self.centred_vectors.norm(dim=-1)
        square_error = 2 * self._own_error * sizes.square()
        distance = (self.squared_distances(features) - square_error).clamp(min=0).sqrt()
        nearest = (distance - reach * (1 + self._own_error) - feature_error).clamp(min=0).square()
        # The kernel's slope in the distance peaks where the exponent is ½.
        peak = (self.gamma * nearest).clamp(0.5, 1e4)
        slope = 2 * (self.gamma * peak).sqrt() * (-peak).exp()
        terms = (
            self.term_error(nearest)
            + slope * feature_error
            + self.gamma * square_error * (-self.gamma * nearest).exp()
        )
        error: Tensor = self.absolute.forward(terms) + self._own_error * self.intercept.abs()
        return error.nan_to_num(math.inf, math.inf)

    @property
    def _own_error(self) -> float:
        """A share that covers any one sum in float64."""
        return (self.width + self.in_size + 8) * unit(torch.float64)

    def forward(self, x: Tensor) -> Tensor:
        return self.linearise(x)[0]

    def linearise(self, x: Tensor) -> tuple[Tensor, Pullback]:
        """The scores, and their vector-Jacobian product."""
        features, through_front = self.front.linearise(x)
        kernel = self.kernel(features)

        def pullback(rows: Tensor) -> Tensor:
            weights = 2 * self.gamma * self.coefficients.backward(rows) * kernel
            return through_front(weights @ self.vectors - weights.sum(-1, keepdim=True) * features)

        return self.scores(kernel), pullback

    def to(self, dtype: torch.dtype, device: torch.device | str = "cpu") -> KernelMachine:
        return replace(
            self,
            front=self.front.to(dtype, device),
            vectors=self.vectors.to(device, dtype),
            coefficients=self.coefficients.map(lambda weight: weight.to(device, dtype)),
            intercept=self.intercept.to(device, dtype),
        )
