"""The Lipschitz constants of an RBF support vector machine, from its norm in the kernel's Hilbert space."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from advaudit.core.norms import norms
from advaudit.core.outward import ULP, log
from advaudit.core.rules import ArgMax, Rule
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.lipschitz.blocks import blocks
from advaudit.families.network.lipschitz.constants import (
    LipschitzAnalysis,
    assemble,
    describe_layer,
    float64_error,
)
from advaudit.families.network.lipschitz.sensitivity import Allowance, on_margins
from advaudit.results.model import LayerNorms


def analyse_kernel_machine(machine: KernelMachine, rule: Rule) -> LipschitzAnalysis:
    """‖S‖_σ √(2g · aᵀKa) for each row a of dual coefficients, behind the scaler S."""
    (front,) = blocks(machine.front)
    vectors, coefficients = machine.vectors, machine.coefficients
    scaler = describe_layer(front, [norms(front.op)])
    dual = LayerNorms(
        "dual coefficients", "rbf", *norms(coefficients), len(vectors), machine.out_size, None, 1.0
    )
    hilbert, entry_error, y = machine.hilbert, machine.entry_error, torch.arange(len(rule.classes))
    if isinstance(rule, ArgMax):
        lengths = hilbert.of_differences().gather(1, rule.rival(y[:, None], y[:-1]))
    else:  # a row picks one score
        lengths = rule.margins(hilbert.of_scores.expand(len(y), -1), y).abs()
    log_rows = lengths.log() + log(2 * machine.gamma) / 2 + log(hilbert.scale) + log(scaler.spectral_norm)
    # A kernel value k is off by a share of k·(1 + g·(‖features‖ + ‖vector‖)²).
    # The features' own rounding moves it further.
    total = 2 * float(machine.absolute.forward(vectors.new_ones(len(vectors))).max())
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
