"""A feed-forward network in normal form: each layer is one affine map, then at most one nonlinearity."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from advaudit.core.function import DifferentiableFunction, Pullback
from advaudit.core.linear_maps import Conv, Gather, Linear, factors, gathered
from advaudit.core.work import work
from advaudit.families.network.activations import Activation
from advaudit.families.network.rounding import (
    Bounds,
    Float,
    LayerRounding,
    RuntimeOperation,
    activation_error,
    coarser,
    float_type,
)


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

    @staticmethod
    def stacked(size: int, outputs: int, device: torch.device) -> MaxPool:
        """The entry-wise maximum of `size` blocks that follow one another."""
        return MaxPool(torch.arange(size * outputs, device=device).view(size, outputs).T)

    @cached_property
    def is_stacked(self) -> bool:
        return torch.equal(self.columns.flatten(), torch.arange(self.windows.numel()).to(self.windows))

    @cached_property
    def repeats(self) -> Tensor | None:
        """A mask of the places in `columns` that repeat an entry, or None if there is none."""
        repeated = torch.zeros_like(self.columns, dtype=torch.bool)
        repeated[1:] = self.columns[1:] == self.columns[:-1]
        return repeated if repeated.any() else None

    def entries(self, z: Tensor) -> Tensor:
        """The windows of z as (…, window size, outputs). This may be a view of z."""
        if self.is_stacked:
            return torch.unflatten(z[..., : self.windows.numel()], -1, self.columns.shape)
        return gathered(z, self.columns)

    def scattered(self, entries: Tensor, in_size: int) -> Tensor:
        """The transpose of `entries`: for each input, the sum over its places in windows."""
        entries = entries.flatten(-2)
        if self.is_stacked and in_size == entries.shape[-1]:
            return entries
        total = entries.new_zeros(*entries.shape[:-1], in_size)
        return total.scatter_add_(-1, self.columns.flatten().expand_as(entries), entries)

    def forward(self, z: Tensor) -> Tensor:
        return self.entries(z).amax(-2)

    def pullback(self, z: Tensor, rows: Tensor) -> Tensor:
        """Entries that tie for the maximum share their window's row."""
        entries = self.entries(z)
        winners = torch.eq(entries, entries.amax(-2, keepdim=True), out=entries.new_empty(entries.shape))
        return self.scattered(winners * (rows / winners.sum(-2))[..., None, :], z.shape[-1])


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
    rounding: LayerRounding | None = None  # how the runtime computes the pre-activation; None if exactly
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

    def pass_back(self, rows: Tensor, form: dict[int, Tensor]) -> dict[int, Tensor]:
        """Add coefficients on the pre-activations to those that `form` holds on the layer's sources."""
        for source, op in self.terms:
            part = op.backward(rows)
            form[source] = form[source] + part if source in form else part
        return form

    def activate(self, z: Tensor) -> Tensor:
        return z if self.nonlinearity is None else self.nonlinearity.forward(z)

    @property
    def lipschitz(self) -> float:
        """The ℓ2 Lipschitz constant of the nonlinearity."""
        return 1.0 if self.nonlinearity is None else self.nonlinearity.lipschitz

    def spread(self, moves: Tensor) -> Tensor:
        """The most that each output moves, if each pre-activation moves so far at most."""
        if isinstance(self.nonlinearity, MaxPool):
            return self.nonlinearity.forward(moves)
        return self.lipschitz * moves

    def live(self, upper: Tensor) -> Tensor:
        """0 for the outputs that stay constant while the pre-activations are at most `upper`, and else 1."""
        if isinstance(self.nonlinearity, Activation) and self.nonlinearity.name == "relu":
            return (~(upper <= 0)).to(upper.dtype)
        return upper.new_ones(())

    @property
    def rounds_output(self) -> bool:
        """Whether the runtime's nonlinearity is inexact."""
        function = self.nonlinearity
        return self.dtype is not None and isinstance(function, Activation) and function.name != "relu"

    def output(self, middle: Tensor, radius: Tensor, before: Tensor) -> Bounds:
        """Bounds on the output, with the nonlinearity's error. `before` bounds the pre-activation's size."""
        function = self.nonlinearity
        if not self.rounds_output:
            return Bounds.exact(middle, radius)
        assert self.dtype is not None and isinstance(function, Activation)
        return Bounds(middle, radius, activation_error(function, self.dtype, before, middle.abs() + radius))


@dataclass(frozen=True, eq=False)
class Network(DifferentiableFunction):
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
    def work(self) -> int:
        return sum(work(op) for layer in self.layers for _, op in layer.terms)

    @property
    def kind(self) -> str:
        if self.is_affine:
            return "linear"
        if any(len(layer.terms) > 1 for layer in self.layers):
            return "residual"
        steps = (step for layer in self.layers for step in factors(layer.terms[0].op))
        return "cnn" if any(isinstance(step, Conv) for step in steps) else "mlp"

    @property
    def description(self) -> str:
        return {
            "linear": "linear model",
            "mlp": "dense network",
            "cnn": "convolutional network",
            "residual": "residual network",
        }[self.kind]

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
                layer.pass_back(rows, pending)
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

    def rounding_error(self, x: Tensor) -> Tensor:
        """(samples, scores): how far the runtime can be from the real-valued function; ∞ if it may overflow.

        Each layer's error is carried forwards by intervals, which suits shallow networks and float64.
        """
        sources = {0: Bounds.exact(x, torch.zeros_like(x))}
        for number, (layer, z) in enumerate(zip(self.layers, self.trace(x), strict=True), 1):
            error = torch.zeros_like(z) if layer.rounding is None else layer.rounding.error(sources)
            for source, op in layer.terms:
                error = error + op.map(torch.abs).forward(sources[source].radius)
            sources[number] = layer.output(layer.activate(z), layer.spread(error), z.abs() + error)
        return error.nan_to_num(torch.inf, torch.inf)

    def score_error(self, x: Tensor) -> Tensor:
        return 2 * self.rounding_error(x)  # our own float64 scores are no further off than theirs

    def for_input(self, dtype: np.dtype[Any]) -> Network:
        """The reader records a step in float32 if float32 input would keep it there, and else in float64."""
        precision = float_type(dtype if dtype == np.float16 else np.promote_types(dtype, np.float32))

        def retyped_step(operation: RuntimeOperation) -> RuntimeOperation:
            if operation.dtype == torch.float64:
                return operation
            if operation.bias_size is not None:  # a bias that is summed from float32 weights stays in float32
                return replace(operation, dtype=coarser(precision, torch.float32))
            return replace(operation, dtype=precision)

        def retyped(layer: Layer) -> Layer:
            after = layer.dtype if layer.dtype in (None, torch.float64) else precision
            return replace(
                layer, rounding=layer.rounding and layer.rounding.changed(retyped_step), dtype=after
            )

        return replace(self, layers=tuple(map(retyped, self.layers)))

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
