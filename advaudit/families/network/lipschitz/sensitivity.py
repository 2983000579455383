"""The allowance that a Lipschitz certificate makes for the runtime's rounding.

Each layer's error is one more adversary. Its ℓ2 length is magnified by the norms of the layers after it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from advaudit.core.linear_maps import Chain, Linear
from advaudit.core.outward import ULP
from advaudit.core.rules import ArgMax, Rule
from advaudit.families.network.model import Network
from advaudit.families.network.rounding import Bounds

_UNDERFLOW = 1e-150  # a length that lost squares can hide


class _Map(NamedTuple):
    """The sizes of a linear map."""

    absolute: Linear  # bounds its entries
    rows: Tensor  # their ℓ2 lengths
    norm: float

    @staticmethod
    def of(op: Linear, norm: float) -> _Map:
        rows = torch.full((op.out_size,), norm, dtype=torch.float64)
        if not isinstance(op, Chain):
            squares = op.map(torch.square).forward(rows.new_ones(op.in_size))
            rows = torch.fmin(rows, squares.sqrt() + _UNDERFLOW)
        return _Map(op.map(torch.abs), rows, norm)

    def moves(self, entries: Tensor, length: Tensor | float) -> Tensor:
        """The most that each output moves, for a change of the input within both these bounds."""
        return torch.fmin(self.absolute.forward(entries), self.rows * length)


class Allowance(NamedTuple):
    """How far the runtime can be from the real-valued function. It is ∞ where it may overflow."""

    margins: Tensor  # (samples, rivals)
    scores: Tensor  # (samples, scores)


class RoundingSensitivity(Protocol):
    """How a model's values move with its input, and what the runtime's rounding can add."""

    def values(self, x: Tensor) -> list[Tensor]: ...

    def reach(self, features: Tensor, length: float) -> list[Tensor]: ...

    def allowance(self, middles: list[Tensor], radii: list[Tensor], y: Tensor) -> Allowance: ...


@dataclass(frozen=True, eq=False)
class Sensitivity:
    network: Network
    rule: Rule
    spectral: list[list[float]]  # by layer, the norm of each term's map
    last_rows: list[
        Tensor
    ]  # (classes, rivals): the margin rows' lengths behind each of the last layer's terms

    @cached_property
    def _terms(self) -> list[list[_Map]]:
        return [
            [_Map.of(op, norm) for (_, op), norm in zip(layer.terms, norms, strict=True)]
            for layer, norms in zip(self.network.layers, self.spectral, strict=True)
        ]

    def values(self, x: Tensor) -> list[Tensor]:
        """The input, then each layer's pre-activations."""
        return [x, *self.network.trace(x)]

    def reach(self, features: Tensor, length: float) -> list[Tensor]:
        """How far the input and each layer's pre-activations move, for a step within both these bounds."""
        found, moves, lengths = [features], [features], [length]
        for layer, terms in zip(self.network.layers, self._terms, strict=True):
            move, length = torch.zeros_like(layer.bias), 0.0
            for (source, _), term in zip(layer.terms, terms, strict=True):
                move += term.moves(moves[source], lengths[source])
                length += term.norm * lengths[source]
            found.append(move * self._upwards)
            moves.append(layer.spread(found[-1]))
            lengths.append(layer.lipschitz * length)
        return found

    def allowance(self, middles: list[Tensor], radii: list[Tensor], y: Tensor) -> Allowance:
        """Given boxes around the input and each layer's real-valued pre-activations, one or one a sample."""
        sources = {0: Bounds.exact(middles[0], radii[0])}
        # The error that each layer's output has gathered, entry by entry and as an ℓ2 length.
        errors, lengths = [torch.zeros_like(middles[0])], [middles[0].new_zeros(len(middles[0]), 1)]
        for index, layer in enumerate(self.network.layers):
            middle = middles[index + 1]
            own = torch.zeros_like(middle) if layer.rounding is None else layer.rounding.error(sources)
            error, inherited = own, torch.zeros_like(lengths[0])
            for (source, _), term in zip(layer.terms, self._terms[index], strict=True):
                if source:
                    error = error + term.moves(errors[source], lengths[source])
                    inherited = inherited + term.norm * lengths[source]
            radius = radii[index + 1] + error
            live = layer.live(middle + radius * self._upwards)
            output = layer.activate(middle), layer.spread(radius) * live
            sources[index + 1] = layer.output(*output, middle.abs() + radius)
            errors.append(layer.spread(error) * (live * self._upwards))
            length = layer.lipschitz * (inherited + _length(own * live))
            lengths.append(torch.fmin(length, _length(errors[-1])) * self._upwards)

        margins, error = on_margins(self.rule, own.expand(len(y), -1), y), errors[-1]
        for (source, _), rows in zip(layer.terms, self.last_rows, strict=True):
            margins = margins + rows[y] * lengths[source]
        margins = torch.fmin(margins * self._upwards, on_margins(self.rule, error.expand(len(y), -1), y))
        return Allowance(margins, error.nan_to_num(torch.inf, torch.inf))

    @property
    def _upwards(self) -> float:
        """Covers the rounding of the sums in here."""
        return 1 + ULP * (self.network.width + 8)


def on_margins(rule: Rule, errors: Tensor, y: Tensor) -> Tensor:
    """|row|·errors for each margin row, without writing the rows out."""
    margins = rule.margins(errors, y)
    # An arg-max row is the true score less another, and any other row picks one score.
    total = 2 * errors.gather(1, y[:, None]) - margins if isinstance(rule, ArgMax) else margins.abs()
    return (total * (1 + 4 * ULP)).nan_to_num(torch.inf, torch.inf)


def _length(errors: Tensor) -> Tensor:
    length: Tensor = errors.norm(dim=1, keepdim=True)
    return length + _UNDERFLOW
