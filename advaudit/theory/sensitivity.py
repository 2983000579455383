"""The allowance that a Lipschitz certificate makes for the runtime's rounding.

Each layer's error is one more adversary. Its ℓ2 length is magnified by the norms of the layers after it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.model import ArgMax, KernelMachine, Network, Rule
from advaudit.model.linear import Chain, Linear
from advaudit.model.rounding import Bounds
from advaudit.theory.rounding import ULP


class Allowance(NamedTuple):
    """How far the runtime can be from the real-valued function. It is ∞ where it may overflow."""

    margins: Tensor  # (samples, rivals)
    scores: Tensor  # (samples, scores)


@dataclass(frozen=True, eq=False)
class Sensitivity:
    network: Network
    rule: Rule
    spectral: list[list[float]]  # by layer, the norm of each term's map
    last_rows: list[
        Tensor
    ]  # (classes, rivals): the margin rows' lengths behind each of the last layer's terms

    @cached_property
    def _row_lengths(self) -> list[list[Tensor]]:
        """By layer and term, the most that each neuron moves for a step of ℓ2 length 1."""
        return [
            [_row_lengths(op, norm) for (_, op), norm in zip(layer.terms, norms, strict=True)]
            for layer, norms in zip(self.network.layers, self.spectral, strict=True)
        ]

    def values(self, x: Tensor) -> list[Tensor]:
        """The input, then each layer's pre-activations."""
        return [x, *self.network.trace(x)]

    def reach(self, features: Tensor, length: float) -> list[Tensor]:
        """How far the input and each layer's pre-activations move, for a step within both these bounds."""
        found, moves, lengths = [features], [features], [length]
        for layer, norms, rows in zip(self.network.layers, self.spectral, self._row_lengths, strict=True):
            move, length = torch.zeros_like(layer.bias), 0.0
            for (source, op), norm, row in zip(layer.terms, norms, rows, strict=True):
                move += torch.fmin(op.map(torch.abs).forward(moves[source]), row * lengths[source])
                length += norm * lengths[source]
            found.append(move * self._upwards)
            moves.append(layer.spread(found[-1]))
            lengths.append(layer.lipschitz * length)
        return found

    def allowance(self, middles: list[Tensor], radii: list[Tensor], y: Tensor) -> Allowance:
        """Given boxes around the input and each layer's real-valued pre-activations, one or one a sample."""
        sources = {0: Bounds.exact(middles[0], radii[0])}
        lengths = [middles[0].new_zeros(len(middles[0]), 1)]  # of the error in each layer's output
        for index, layer in enumerate(self.network.layers):
            middle = middles[index + 1]
            own = torch.zeros_like(middle) if layer.rounding is None else layer.rounding.error(sources)
            error, length = own, own.norm(dim=1, keepdim=True)
            for (source, _), norm, row in zip(
                layer.terms, self.spectral[index], self._row_lengths[index], strict=True
            ):
                error, length = error + row * lengths[source], length + norm * lengths[source]
            radius = radii[index + 1] + error
            sources[index + 1] = layer.output(
                layer.activate(middle), layer.spread(radius), middle.abs() + radius
            )
            lengths.append(layer.lipschitz * length * self._upwards)

        margins = _on_margins(self.rule, own.expand(len(y), -1), y)
        for (source, _), rows in zip(layer.terms, self.last_rows, strict=True):
            margins = margins + rows[y] * lengths[source]
        return Allowance(
            *((part * self._upwards).nan_to_num(torch.inf, torch.inf) for part in (margins, error))
        )

    @property
    def _upwards(self) -> float:
        """Covers the rounding of the sums in here."""
        return 1 + ULP * (self.network.width + 8)


@dataclass(frozen=True, eq=False)
class KernelSensitivity:
    """The same for a kernel machine, whose values are the input, the features and the scores."""

    machine: KernelMachine
    rule: Rule
    scaler: float  # the norm of the map in front
    slopes: Tensor  # (scores,): each one's Lipschitz constant in the features

    def values(self, x: Tensor) -> list[Tensor]:
        return [x, self.machine.front.forward(x), self.machine.forward(x)]

    def reach(self, features: Tensor, length: float) -> list[Tensor]:
        ((_, op),) = self.machine.front.layers[0].terms
        moves = torch.fmin(op.map(torch.abs).forward(features), _row_lengths(op, self.scaler) * length)
        return [features, moves, self.slopes * (self.scaler * length)]

    def allowance(self, middles: list[Tensor], radii: list[Tensor], y: Tensor) -> Allowance:
        rounding, moved = self.machine.front.layers[0].rounding, torch.zeros_like(middles[1])
        if rounding is not None:
            moved = rounding.error({0: Bounds.exact(middles[0], radii[0])})
        error = self.slopes * moved.norm(dim=1, keepdim=True)
        error = error.nan_to_num(torch.inf, torch.inf)
        return Allowance(_on_margins(self.rule, error.expand(len(y), -1), y), error)


def _on_margins(rule: Rule, errors: Tensor, y: Tensor) -> Tensor:
    """|row|·errors for each margin row, without writing the rows out."""
    margins = rule.margins(errors, y)
    # An arg-max row is the true score less another, and any other row picks one score.
    total = 2 * errors.gather(1, y[:, None]) - margins if isinstance(rule, ArgMax) else margins.abs()
    return (total * (1 + 4 * ULP)).nan_to_num(torch.inf, torch.inf)


def _row_lengths(op: Linear, norm: float) -> Tensor:
    if isinstance(op, Chain):
        return torch.full((op.out_size,), norm, dtype=torch.float64)
    squares = op.map(torch.square).forward(torch.ones(op.in_size, dtype=torch.float64))
    return (squares.sqrt() + 1e-150).clamp(max=norm)  # the added length stands for squares that underflow
