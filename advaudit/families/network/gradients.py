"""How attacks differentiate a network."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from advaudit.attacks.gradients import GradientModel
from advaudit.core.function import Pullback
from advaudit.core.rules import Rule
from advaudit.families.network.activations import Activation
from advaudit.families.network.model import Layer, Network


@dataclass(frozen=True, eq=False)
class NetworkGradients(GradientModel):
    """A final activation flattens the gradient without reordering the scores, so a descent leaves it out."""

    body: Network  # the network up to that activation, or all of it
    final_activation: Callable[[Tensor], Tensor] | None = None

    @staticmethod
    def of(network: Network, rule: Rule, dtype: torch.dtype, device: str) -> NetworkGradients:
        network = network.to(dtype, device)
        if len(network.layers) > 1 and not rule.saturates:
            *earlier, before, last = network.layers
            final = before.nonlinearity
            is_final = last.passes_through and last.terms[0].source == len(earlier) + 1
            if is_final and isinstance(final, Activation) and final.slopes[0] >= 0:
                body = replace(network, layers=(*earlier, replace(before, nonlinearity=None)))
                return NetworkGradients(network, body, final.forward)
        return NetworkGradients(network, network)

    def linearise_logits(self, x: Tensor) -> tuple[Tensor, Pullback]:
        return self.body.linearise(x)

    def to_scores(self, logits: Tensor) -> Tensor:
        return logits if self.final_activation is None else self.final_activation(logits)

    def smoothed(self) -> NetworkGradients:
        return replace(self, body=replace(self.body, layers=tuple(map(_smoothed, self.body.layers))))


def _smoothed(layer: Layer) -> Layer:
    """Replace the activation's derivative by a wide central difference, which sees past dead neurons."""
    function = layer.nonlinearity
    if not isinstance(function, Activation):
        return layer

    def central_difference(z: Tensor) -> Tensor:
        half_width = z.abs().mean(-1, keepdim=True) / 2 + 1e-6
        return (function.forward(z + half_width) - function.forward(z - half_width)) / (2 * half_width)

    return replace(layer, nonlinearity=replace(function, derivative=central_difference))
