"""The Lipschitz constants of an RBF support vector machine, from its norm in the kernel's Hilbert space."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from advaudit.core.linear_maps import Dense
from advaudit.core.norms import norms
from advaudit.core.outward import ULP, log, normalise
from advaudit.core.rules import Rule
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.lipschitz.blocks import blocks
from advaudit.families.network.lipschitz.constants import (
    LipschitzAnalysis,
    assemble,
    centred,
    describe_layer,
    float64_error,
    row_squares,
)
from advaudit.families.network.lipschitz.sensitivity import Allowance, on_margins
from advaudit.results.model import LayerNorms

_KERNEL_ENTRIES = 2**21  # the largest block of the kernel matrix that is held at once


def analyse_kernel_machine(machine: KernelMachine, rule: Rule) -> LipschitzAnalysis:
    """‖S‖_σ √(2g · aᵀKa) for each row a of dual coefficients, behind the scaler S."""
    (front,) = blocks(machine.front)
    vectors, coefficients = machine.vectors, machine.coefficients
    scaler = describe_layer(front, [norms(front.op)])
    dual = LayerNorms(
        "dual coefficients", "rbf", *norms(Dense(coefficients)), len(vectors), len(coefficients), None, 1.0
    )
    coefficients, scale = normalise(centred(rule, coefficients))
    weighted = torch.cat(
        [
            machine.kernel(part) @ coefficients.T
            for part in vectors.split(max(1, _KERNEL_ENTRIES // len(vectors)))
        ]
    )
    exponent = 4 * machine.gamma * float((vectors - vectors.mean(0)).square().sum(1).max())
    entry_error = ULP * (2 * len(vectors) + (vectors.shape[1] + 4) * exponent + 4)
    error = 4 * entry_error * float(coefficients.abs().sum(1).max()) ** 2
    squares = 2 * machine.gamma * (row_squares(rule, coefficients, weighted.T) + error)
    log_rows = squares.log() / 2 + log(scale) + log(scaler.spectral_norm)
    # A kernel value k is off by a share of k·(1 + g·(‖features‖ + ‖vector‖)²).
    # The features' own rounding moves it further.
    total = 2 * float(machine.coefficients.abs().sum(1).max())
    fixed, growing = float64_error(machine.front, [front], [[norms(front.op)]])
    slope = total * math.sqrt(machine.gamma)
    fixed = (
        slope * fixed
        + 8 * entry_error * total
        + 4 * ULP * float(machine.intercept.abs().max()) * len(vectors)
    )
    fixed += 8 * ULP * (vectors.shape[1] + 4) * total
    sensitivity = KernelSensitivity(machine, rule)
    return assemble((scaler, dual), None, log_rows, "kernel", (fixed, slope * growing), sensitivity)


@dataclass(frozen=True, eq=False)
class KernelSensitivity:
    """The rounding allowance of a kernel machine, whose only values are the input and the scores."""

    machine: KernelMachine
    rule: Rule

    def values(self, x: Tensor) -> list[Tensor]:
        return [x, self.machine.forward(x)]

    def reach(self, features: Tensor, length: float) -> list[Tensor]:
        """Only a saturating head needs a bound on the scores, and a kernel machine has none."""
        return [features, features.new_full((self.machine.out_size,), torch.inf)]

    def allowance(self, middles: list[Tensor], radii: list[Tensor], y: Tensor) -> Allowance:
        error = self.machine.score_error(middles[0], radii[0])
        return Allowance(on_margins(self.rule, error.expand(len(y), -1), y), error)
