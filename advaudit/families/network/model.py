"""A feed-forward network in normal form: each layer is one affine map, then at most one nonlinearity."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.core.linear_maps import Gather, Linear, gathered
from advaudit.families.network.activations import Activation
from advaudit.families.network.rounding import Bounds, Float, Rounding, activation_error, coarser

# Takes one cotangent of the scores for each input, and returns the gradients at the inputs.
Pullback = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class MaxPool:
    """y[i] = max z[windows[i]]. A window cut short by padding repeats one of its entries."""

    windows: Tensor  # (outputs, window size) of indices
    name = "max_pool"

    @cached_property
    def lipschitz(self) -> float:
        """√(the most windows that share one input)."""
        ordered = self.columns
        distinct = torch.cat([ordered[0], ordered[1:][ordered[1:] != ordered[:-1]]])
        return math.sqrt(int(distinct.bincount().max()))

    @cached_property
    def columns(self) -> Tensor:
        """The windows as sorted columns: (window size, outputs)."""
        return self.windows.sort(1).values.T.contiguous()

    def forward(self, z: Tensor) -> Tensor:
        return gathered(z, self.columns).amax(-2)

    def pullback(self, z: Tensor, rows: Tensor) -> Tensor:
        winner = gathered(z, self.columns).max(-2).indices
        chosen = self.columns[winner, torch.arange(len(self.windows), device=z.device)]
        return torch.zeros_like(z).scatter_add_(-1, chosen, rows)


class Term(NamedTuple):
    source: int  # 0 is the network's input, and i + 1 the output of layer i
    op: Linear


@dataclass(frozen=True, eq=False)
class Layer:
    """nonlinearity(Σ op(source) + bias). More than one term makes a residual sum."""

    name: str
    terms: tuple[Term, ...]
    bias: Tensor  # one entry for each pre-activation
    nonlinearity: Activation | MaxPool | None = None
    rounding: Rounding | None = None  # how the runtime computes the pre-activation; None if exactly
    dtype: torch.dtype | None = None  # in which it computes the nonlinearity; None if exactly

    @property
    def out_size(self) -> int:
        return len(self.nonlinearity.windows if isinstance(self.nonlinearity, MaxPool) else self.bias)

    @property
    def passes_through(self) -> bool:
        """Whether the pre-activation is its one source, unchanged."""
        op = self.terms[0].op
        return len(self.terms) == 1 and isinstance(op, Gather) and op.is_identity and not self.bias.any()

    def linear(self, values: list[Tensor] | dict[int, Tensor]) -> Tensor:
        """The pre-activation without its bias."""
        return reduce(torch.add, (op.forward(values[source]) for source, op in self.terms))

    def activate(self, z: Tensor) -> Tensor:
        return z if self.nonlinearity is None else self.nonlinearity.forward(z)

    @property
    def lipschitz(self) -> float:
        """Of the nonlinearity, in ℓ2."""
        return 1.0 if self.nonlinearity is None else self.nonlinearity.lipschitz

    def spread(self, moves: Tensor) -> Tensor:
        """The most that each output moves, if each pre-activation moves so far at most."""
        if isinstance(self.nonlinearity, MaxPool):
            return gathered(moves, self.nonlinearity.columns).amax(-2)
        return self.lipschitz * moves

    def live(self, upper: Tensor) -> Tensor:
        """0 for the outputs that stay constant while the pre-activations are at most `upper`, and else 1."""
        if isinstance(self.nonlinearity, Activation) and self.nonlinearity.name == "relu":
            return (~(upper <= 0)).to(upper.dtype)
        return upper.new_ones(())

    def output(self, middle: Tensor, radius: Tensor, before: Tensor) -> Bounds:
        """Bounds on the output, with the nonlinearity's error. `before` bounds the pre-activation's size."""
        function = self.nonlinearity
        if self.dtype is None or not isinstance(function, Activation) or function.name == "relu":
            return Bounds.exact(middle, radius)
        return Bounds(middle, radius, activation_error(function, self.dtype, before, middle.abs() + radius))


@dataclass(frozen=True, eq=False)
class Network:
    """Layers in order of evaluation, in float64 as read. The last has no nonlinearity and gives the scores.

    Two nonlinearities in a row, or one at either end, show as a layer whose map is the identity.
    """

    in_size: int
    layers: tuple[Layer, ...]

    @property
    def out_size(self) -> int:
        return self.layers[-1].out_size

    @cached_property
    def cost(self) -> int:
        """Multiplications in one forward pass."""
        return sum(op.cost for layer in self.layers for _, op in layer.terms)

    @cached_property
    def width(self) -> int:
        """Numbers that one forward pass holds, for sizing batches."""
        return self.in_size + sum(len(layer.bias) for layer in self.layers)

    @cached_property
    def readers(self) -> Counter[int]:
        """How many terms use each source."""
        return Counter(source for layer in self.layers for source, _ in layer.terms)

    @property
    def is_affine(self) -> bool:
        return all(layer.nonlinearity is None for layer in self.layers)

    def trace(self, x: Tensor) -> list[Tensor]:
        """Every layer's pre-activation."""
        values, trace = [x], []
        for layer in self.layers:
            trace.append(layer.linear(values) + layer.bias)
            values.append(layer.activate(trace[-1]))
        return trace

    def forward(self, x: Tensor) -> Tensor:
        return self.trace(x)[-1]

    def linearise(self, x: Tensor) -> tuple[Tensor, Pullback]:
        """The scores, and their vector-Jacobian product."""
        trace = self.trace(x)

        def pullback(rows: Tensor) -> Tensor:
            pending = {len(self.layers): rows}
            for index, layer in reversed(list(enumerate(self.layers))):
                rows = pending.pop(index + 1)
                if layer.nonlinearity is not None:
                    rows = layer.nonlinearity.pullback(trace[index], rows)
                for source, op in layer.terms:
                    part = op.backward(rows)
                    pending[source] = pending[source] + part if source in pending else part
            return pending[0]

        return trace[-1], pullback

    def to(self, dtype: torch.dtype, device: torch.device | str = "cpu") -> Network:
        @cache  # a layer and the record of its rounding mostly share their weights
        def move(tensor: Tensor) -> Tensor:
            return tensor.to(device, dtype)

        def moved(layer: Layer) -> Layer:
            after = layer.nonlinearity
            if isinstance(after, MaxPool):
                after = MaxPool(after.windows.to(device))
            terms = tuple(Term(source, op.map(move)) for source, op in layer.terms)
            rounding = layer.rounding and layer.rounding.changed(lambda operation: operation.map(move))
            return Layer(layer.name, terms, move(layer.bias), after, rounding, layer.dtype)

        return replace(self, layers=tuple(map(moved, self.layers)))

    def computed_in(self, dtype: Float) -> Network:
        """The same function, for a runtime that may take any step in a type as coarse as this."""

        def coarsened(layer: Layer) -> Layer:
            rounding = layer.rounding and layer.rounding.changed(
                lambda operation: replace(operation, dtype=coarser(operation.dtype, dtype))
            )
            return replace(layer, rounding=rounding, dtype=coarser(layer.dtype or torch.float64, dtype))

        return replace(self, layers=tuple(map(coarsened, self.layers)))

    def without_rounding(self) -> Network:
        """The real-valued function."""
        return replace(self, layers=tuple(replace(layer, rounding=None, dtype=None) for layer in self.layers))
