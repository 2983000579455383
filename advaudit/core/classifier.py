"""A classifier: a real-valued function, a decision rule, and the file that they were read from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from advaudit.core.linear_maps import Conv, factors
from advaudit.core.rules import Rule
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.builder import Builder
from advaudit.families.network.model import Network


class SourceRuntime(Protocol):
    """The model as its own runtime evaluates it. It can be pickled, for a cluster's workers."""

    def predict(self, x: NDArray[np.float64], scores: NDArray[np.float64] | None) -> NDArray[np.int64]:
        """Class numbers for flat inputs. Raises InputError if our `scores` differ beyond rounding."""


@dataclass(frozen=True, eq=False)
class Classifier:
    function: Network | KernelMachine  # on inputs flattened from `input_shape` in C order
    rule: Rule
    input_shape: tuple[int, ...]  # of one sample
    dtype: np.dtype[Any]  # the floating type that the original rounds its input to
    format: str  # "onnx", "pickle", "joblib", "skops", "torch", …
    runtime: SourceRuntime | None = None  # None: `function` is all there is
    path: str | None = None
    sha256: str | None = None
    named_classes: bool = False  # the file stored `rule.classes`; otherwise they are 0, 1, …
    feature_names: tuple[str, ...] | None = None
    support_vectors: tuple[Network, Tensor] | None = None  # an SVC's affine front, and its vectors behind it
    notes: tuple[str, ...] = ()  # sentences on what was folded or stripped
    training_digests: tuple[str, ...] = ()  # of the data that `advaudit train` fitted it on

    @property
    def kind(self) -> str:
        if isinstance(self.function, KernelMachine):
            return "rbf_svm"
        if self.function.is_affine:
            return "linear"
        if any(len(layer.terms) > 1 for layer in self.function.layers):
            return "residual"
        steps = (step for layer in self.function.layers for step in factors(layer.terms[0].op))
        return "cnn" if any(isinstance(step, Conv) for step in steps) else "mlp"

    def normalised(self, mean: Tensor, std: Tensor) -> Classifier:
        """The model that first computes (x − mean) / std, for flat float64 `mean` and `std`."""

        def behind(network: Network) -> Network:
            builder = Builder(network.in_size, np.promote_types(self.dtype, np.float32))
            return builder.finish(
                builder.network(builder.scale(builder.input, 1 / std, -mean / std), network)
            )

        function, support = self.function, self.support_vectors
        return replace(
            self,
            function=(
                behind(function)
                if isinstance(function, Network)
                else replace(function, front=behind(function.front))
            ),
            runtime=self.runtime and _Normalised(self.runtime, mean.numpy(), std.numpy()),
            support_vectors=support and (behind(support[0]), support[1]),
        )


@dataclass(frozen=True, eq=False)
class _Normalised:
    inner: SourceRuntime
    mean: NDArray[np.float64]
    std: NDArray[np.float64]

    def predict(self, x: NDArray[np.float64], scores: NDArray[np.float64] | None) -> NDArray[np.int64]:
        return self.inner.predict((x - self.mean) / self.std, scores)
