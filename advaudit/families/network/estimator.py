"""scikit-learn's models, whose precision follows the type of their input."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from advaudit.core.classifier import Classifier
from advaudit.families.network.model import Layer, Network
from advaudit.families.network.rounding import Operation, coarser, float_type


@dataclass(frozen=True, eq=False)
class Estimator(Classifier):
    """As read, a step is recorded in float32 if float32 input would keep it there, and else in float64."""

    def given(self, dtype: np.dtype[Any]) -> Estimator:
        """The model as it runs on input of this type."""
        kind = float_type(dtype if dtype == np.float16 else np.promote_types(dtype, np.float32))
        if isinstance(self.function, Network):
            return replace(self, function=_retyped(self.function, kind))
        return replace(self, function=replace(self.function, front=_retyped(self.function.front, kind)))


def _retyped(network: Network, dtype: torch.dtype) -> Network:
    def step(operation: Operation) -> Operation:
        if operation.dtype == torch.float64:
            return operation
        # A bias that is summed from float32 weights stays in float32, whatever the input.
        return replace(
            operation, dtype=dtype if operation.bias_size is None else coarser(dtype, torch.float32)
        )

    def layer(one: Layer) -> Layer:
        after = one.dtype if one.dtype in (None, torch.float64) else dtype
        return replace(one, rounding=one.rounding and one.rounding.changed(step), dtype=after)

    return replace(network, layers=tuple(map(layer, network.layers)))
