"""How attacks differentiate a network."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from advaudit.attacks.gradients import GradientModel
from advaudit.core.function import Pullback
from advaudit.core.rules import Rule
from advaudit.families.network.activations import Activation
from advaudit.families.network.crown.pools import pool_first, stack_first_pool
from advaudit.families.network.fast_pass import FastPass, Nonlinearity
from advaudit.families.network.model import Network

_FAST_PASS_WORK = 3 * 10**7  # of one pass; below it, flat vectors are as fast


@dataclass(frozen=True, eq=False)
class NetworkGradients(GradientModel):
    """A final activation flattens the gradient without reordering the scores, so a descent leaves it out."""

    function: Network  # up to that activation, or all of it, as it was read
    body: Network | FastPass  # the same, in the attack's precision
    final_activation: Activation | None = None

    @staticmethod
    def of(network: Network, rule: Rule, dtype: torch.dtype, device: str) -> NetworkGradients:
        left_out = None
        if len(network.layers) > 1 and not rule.saturates:
            *earlier, before, last = network.layers
            final = before.nonlinearity
            is_final = last.passes_through and last.terms[0].source == len(earlier) + 1
            if is_final and isinstance(final, Activation) and final.slopes[0] >= 0:
                network, left_out = (
                    replace(network, layers=(*earlier, replace(before, nonlinearity=None))),
                    final,
                )
        if network.work >= _FAST_PASS_WORK and dtype == torch.float32 and device == "cpu":
            return NetworkGradients(network, FastPass(network, dtype), left_out)
        body = stack_first_pool(pool_first(network.without_rounding()))
        return NetworkGradients(network, body.to(dtype, device), left_out)

    def scores(self, x: Tensor) -> Tensor:
        return self.to_scores(self.linearise_logits(x)[0])

    def linearise(self, x: Tensor) -> tuple[Tensor, Pullback]:
        (logits, pullback), final = self.linearise_logits(x), self.final_activation
        if final is None:
            return logits, pullback
        return final.forward(logits), lambda rows: pullback(final.pullback(logits, rows))

    def linearise_logits(self, x: Tensor) -> tuple[Tensor, Pullback]:
        return self.body.linearise(x)

    def to_scores(self, logits: Tensor) -> Tensor:
        return logits if self.final_activation is None else self.final_activation.forward(logits)

    def accelerated(self) -> NetworkGradients:
        if not isinstance(self.body, FastPass):
            return self
        return replace(self, body=FastPass(self.function, torch.bfloat16))

    def smoothed(self) -> NetworkGradients:
        if isinstance(self.body, FastPass):
            return replace(self, body=self.body.with_nonlinearities(_smoothed))
        layers = (replace(layer, nonlinearity=_smoothed(layer.nonlinearity)) for layer in self.body.layers)
        return replace(self, body=replace(self.body, layers=tuple(layers)))


def _smoothed(function: Nonlinearity) -> Nonlinearity:
    """Replace an activation's derivative by a wide central difference, which sees past dead neurons."""
    if not isinstance(function, Activation):
        return function

    def central_difference(z: Tensor) -> Tensor:
        half_width = z.abs().mean(tuple(range(1, z.ndim)), keepdim=True) / 2 + 1e-6
        return (function.forward(z + half_width) - function.forward(z - half_width)) / (2 * half_width)

    return replace(function, derivative=central_difference)
