"""How far rounding alone can move a model's scores. It sets a tolerance and enters no bound."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.activations import Activation
from advaudit.families.network.model import Network

SAFETY = 8
_DRAWS = 8


def unit(dtype: np.dtype[Any]) -> float:
    """The relative error of one layer. Long sums round many times; float16 ones are kept in float32."""
    return float(np.finfo(dtype).eps) * (1 if dtype == np.float16 else 64)


def tolerance(
    function: Network | KernelMachine, x: Tensor, error: float, spread: Tensor | None = None
) -> Tensor:
    """For each sample, a multiple of the largest change that random errors of this relative size cause.

    A worst-case analysis would grow exponentially with depth, and let any misreading of a deep model pass.
    `spread` is how uncertain the input itself is.
    """
    generator = torch.Generator().manual_seed(0)
    exact = function.forward(x)
    changes = []
    for _ in range(_DRAWS):
        start = x if spread is None else x + spread * torch.randn(x.shape, generator=generator)
        changes.append((_perturbed(function, start, error, generator) - exact).abs().amax(1))
    return SAFETY * torch.stack(changes).amax(0)


def _perturbed(
    function: Network | KernelMachine, x: Tensor, error: float, generator: torch.Generator
) -> Tensor:
    def noise(size: Tensor) -> Tensor:
        return error * size * torch.randn(size.shape, generator=generator)

    if isinstance(function, KernelMachine):
        features = _perturbed(function.front, x, error, generator)
        kernel = function.kernel(features)
        size = function.absolute.forward(kernel) + function.intercept.abs()
        return function.scores(kernel) + noise(size)
    values = [x]
    for layer in function.layers:
        z = layer.linear(values) + layer.bias
        squares = z.square() + layer.bias.square()
        for source, op in layer.terms:
            squares += op.map(torch.square).forward(values[source].square())
        out = layer.activate(z + noise(squares.sqrt()))
        if isinstance(layer.nonlinearity, Activation) and layer.nonlinearity.touches:
            out = out + noise(out.abs() + 1)  # runtimes approximate curves to an absolute error
        values.append(out)
    return values[-1]
