"""Turn a sequence of operations into a Network, merging consecutive affine steps on the way.

Each layer keeps a record of the steps that it replaced, from which its rounding is bounded.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import torch
from torch import Tensor

from advaudit.core.compose import compose
from advaudit.core.linear_maps import Conv, Dense, Gather, Linear, diagonal, factors, identity
from advaudit.families.network.activations import Activation
from advaudit.families.network.model import Layer, MaxPool, Network, Term
from advaudit.families.network.rounding import (
    Float,
    LayerRounding,
    RuntimeOperation,
    coarser,
    float_type,
    unit,
)


@dataclass(frozen=True, eq=False)
class Value:
    """A flat vector, as an affine function of the input and of finished layers."""

    terms: tuple[Term, ...]
    bias: Tensor
    operation: int  # the builder's record of the runtime's step that gives it
    dtype: torch.dtype  # the runtime holds it in this type, and rounds the next step to it
    name: str = ""

    @property
    def size(self) -> int:
        return len(self.bias)


class Builder:
    """Start from `input`, combine values with the methods, and end with `finish`. Tensors are float64.

    Call the methods for the steps that the runtime takes, in its order. It rounds the input to `dtype`.
    """

    def __init__(self, in_size: int, dtype: Float = torch.float64) -> None:
        self._layers: list[Layer] = []
        self._operations: list[RuntimeOperation] = []
        given = self._output_of(0, in_size, float_type(dtype))
        self.input = replace(given, operation=self._record(RuntimeOperation((given.operation,), given.dtype)))

    def cast(self, value: Value, dtype: Float) -> Value:
        """The same value, which the runtime holds in this type from here on."""
        dtype = float_type(dtype)
        if unit(dtype) > unit(value.dtype):
            value = replace(value, operation=self._record(RuntimeOperation((value.operation,), dtype)))
        return value if dtype == value.dtype else replace(value, dtype=dtype)

    def linear(
        self,
        value: Value,
        op: Linear,
        bias: Tensor | None = None,
        name: str = "",
        *,
        through: Sequence[Linear] = (),
        bias_size: Tensor | None = None,
    ) -> Value:
        """op(value) + bias. The merged layer keeps the last name given.

        If `op` is a product that the runtime does not form, `through` gives the maps that it applies in turn.
        If it sums the bias too, `bias_size` gives the sizes of those terms, added up.
        """
        if len(value.terms) > 1 and not isinstance(op, Gather):
            value = self._end_layer(value, None)
        if isinstance(op, Conv) and op.out_shape[1:] == (1, 1) and op.groups == 1:
            op = _as_dense(op)
        *early, last = through or factors(op)
        at = value.operation
        for step in early:
            at = self._record_step(at, value.dtype, step)
        at = self._record_step(at, value.dtype, last, bias, bias_size)
        terms = tuple(Term(source, compose(before, op)) for source, before in value.terms)
        shift = op.forward(value.bias)
        return Value(terms, shift if bias is None else shift + bias, at, value.dtype, name or value.name)

    def scale(self, value: Value, weight: Tensor, bias: Tensor | None = None) -> Value:
        return self.linear(value, diagonal(weight), bias)

    def shift(self, value: Value, bias: Tensor) -> Value:
        at = self._record_step(value.operation, value.dtype, None, bias)
        return replace(value, bias=value.bias + bias, operation=at)

    def add(self, left: Value, right: Value) -> Value:
        return self._add(left, right, exact=False)

    def join(self, left: Value, right: Value) -> Value:
        """The sum of two values that are zero in each other's places."""
        match left.terms, right.terms:
            case [Term(source, Gather() as first)], [Term(other, Gather() as second)] if source == other:
                index = torch.where(second.weight != 0, second.index, first.index)
                both = Gather(index, first.weight + second.weight, first.size)
                return self._summed(left, right, (Term(source, both),), exact=True)
        return self._add(left, right, exact=True)

    def concatenate(self, values: Sequence[Value]) -> Value:
        """One value after another. Those with one common source become one dense map."""
        total, start, placed = sum(value.size for value in values), 0, []
        for value in values:
            index = torch.arange(total) - start
            inside = (index >= 0) & (index < value.size)
            placed.append(self.linear(value, Gather(index * inside, inside.double(), value.size)))
            start += value.size
        sources = {term.source for value in values for term in value.terms}
        if len(sources) == 1 and all(len(value.terms) == 1 for value in values):
            weight = torch.cat([value.terms[0].op.matrix() for value in values])
            terms = (Term(values[0].terms[0].source, Dense(weight)),)
            return reduce(lambda left, right: self._summed(left, right, terms, exact=True), placed)
        return reduce(self.join, placed)

    def apply(self, value: Value, nonlinearity: Activation | MaxPool) -> Value:
        """nonlinearity(value). A transposition just before it moves behind it, so that it can cancel."""
        order = factors(value.terms[0].op)[-1]
        if not (isinstance(order, Gather) and order.is_permutation and not order.is_diagonal):
            return self._end_layer(value, nonlinearity)
        value = self.linear(value, replace(order, index=order.index.argsort()))
        if isinstance(nonlinearity, MaxPool):
            return self._end_layer(value, MaxPool(order.index[nonlinearity.windows]))
        return self.linear(self._end_layer(value, nonlinearity), order)

    def network(self, value: Value, network: Network) -> Value:
        """network(value), which rounds as that network does."""
        values = [value]
        for layer in network.layers:
            # A sum gets its own layer first, so that the terms and their record have the same sources.
            for source in {source for source, _ in layer.terms if len(values[source].terms) > 1}:
                values[source] = self._end_layer(values[source], None)
            first, *others = (self.linear(values[source], op, name=layer.name) for source, op in layer.terms)
            first = self.shift(reduce(self.add, others, first), layer.bias)
            if layer.rounding is not None:
                at = self._record_again(layer.rounding, values)
                first = replace(first, operation=at, dtype=layer.dtype or self._operations[at].dtype)
            values.append(first if layer.nonlinearity is None else self.apply(first, layer.nonlinearity))
        return values[-1]

    def finish(self, scores: Value) -> Network:
        """The network that computes `scores`, without the layers that they do not depend on."""
        layers = [*self._layers, self._layer(scores, None)]
        used = {0, len(layers)}
        for index in range(len(layers), 0, -1):
            if index in used:
                used.update(source for source, _ in layers[index - 1].terms)
        number = {old: new for new, old in enumerate(sorted(used))}
        kept = (
            replace(
                layer,
                name=layer.name or f"layer {number[index]}",
                terms=tuple(Term(number[source], op) for source, op in layer.terms),
                rounding=layer.rounding and layer.rounding.renumbered(number),
            )
            for index, layer in enumerate(layers, 1)
            if index in used
        )
        return Network(self.input.size, tuple(kept))

    def _add(self, left: Value, right: Value, exact: bool) -> Value:
        # A sum of sums would repeat their terms in every later block of a residual network.
        left, right = (self._end_layer(part, None) if len(part.terms) > 1 else part for part in (left, right))
        terms = list(left.terms)
        for term in right.terms:
            for at, (source, op) in enumerate(terms):
                if source == term.source and (total := _sum(op, term.op)) is not None:
                    terms[at] = Term(source, total)
                    break
            else:
                terms.append(term)
        return self._summed(left, right, tuple(terms), exact)

    def _summed(self, left: Value, right: Value, terms: tuple[Term, ...], exact: bool) -> Value:
        dtype = coarser(left.dtype, right.dtype)
        at = self._record(RuntimeOperation((left.operation, right.operation), dtype, exact=exact))
        return Value(terms, left.bias + right.bias, at, dtype, left.name or right.name)

    def _record(self, operation: RuntimeOperation) -> int:
        self._operations.append(operation)
        return len(self._operations) - 1

    def _record_step(
        self,
        at: int,
        dtype: torch.dtype,
        op: Linear | None,
        bias: Tensor | None = None,
        size: Tensor | None = None,
    ) -> int:
        """Record op(operation `at`) + bias, unless it changes nothing, and return the result's number."""
        if bias is not None and size is None and not bias.any():
            bias = None
        if isinstance(op, Gather) and op.is_identity:
            op = None
        if op is None and bias is None:
            return at
        only_moves = isinstance(op, Gather) and bool(((op.weight == 0) | (op.weight.abs() == 1)).all())
        return self._record(RuntimeOperation((at,), dtype, op, bias, size, exact=only_moves and bias is None))

    def _record_again(self, rounding: LayerRounding, sources: list[Value]) -> int:
        """Record another network's operations, applied to our values."""
        numbers: list[int] = []
        for operation in rounding.operations:
            operands = tuple(numbers[at] for at in operation.operands)
            moved = replace(operation, operands=operands)
            numbers.append(self._record(moved) if operands else sources[operation.source].operation)
        return numbers[-1]

    def _layer(self, value: Value, nonlinearity: Activation | MaxPool | None) -> Layer:
        rounding = LayerRounding.of(self._operations, value.operation)
        return Layer(value.name, value.terms, value.bias, nonlinearity, rounding, value.dtype)

    def _end_layer(self, value: Value, nonlinearity: Activation | MaxPool | None) -> Value:
        self._layers.append(self._layer(value, nonlinearity))
        return self._output_of(len(self._layers), self._layers[-1].out_size, value.dtype)

    def _output_of(self, source: int, size: int, dtype: torch.dtype) -> Value:
        at = self._record(RuntimeOperation((), dtype, exact=True, source=source))
        return Value((Term(source, identity(size)),), torch.zeros(size, dtype=torch.float64), at, dtype)


def _as_dense(conv: Conv) -> Dense:
    """A convolution with one output position, which is how MATLAB writes a dense layer."""
    covers_input = conv.weight.shape[1:] == conv.in_shape and not any(conv.padding)
    return Dense(conv.weight.flatten(1) if covers_input else conv.matrix())


def _sum(left: Linear, right: Linear) -> Linear | None:
    """One map for two branches from the same source, where that is no larger."""
    if isinstance(left, Dense) or isinstance(right, Dense):
        return Dense(left.matrix() + right.matrix())
    if isinstance(left, Gather) and isinstance(right, Gather) and torch.equal(left.index, right.index):
        return replace(left, weight=left.weight + right.weight)
    return None
