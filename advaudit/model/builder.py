"""Turn a sequence of operations into a Network, merging consecutive affine steps on the way."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from advaudit.model.activations import Activation
from advaudit.model.compose import compose
from advaudit.model.linear import Conv, Dense, Gather, Linear, diagonal, factors, identity
from advaudit.model.network import Layer, MaxPool, Network, Term


@dataclass(frozen=True, eq=False)
class Value:
    """A flat vector, as an affine function of the input and of finished layers."""

    terms: tuple[Term, ...]
    bias: Tensor
    name: str = ""

    @property
    def size(self) -> int:
        return len(self.bias)


class Builder:
    """Start from `input`, combine values with the methods, and end with `finish`. Tensors are float64."""

    def __init__(self, in_size: int) -> None:
        self._layers: list[Layer] = []
        self.input = _output_of(0, in_size)

    def linear(self, value: Value, op: Linear, bias: Tensor | None = None, name: str = "") -> Value:
        """op(value) + bias. The merged layer keeps the last name given."""
        if isinstance(op, Conv) and op.out_shape[1:] == (1, 1) and op.groups == 1:
            op = Dense(op.matrix())
        if len(value.terms) > 1 and not isinstance(op, Gather):
            value = self._close(value, None)
        terms = tuple(Term(source, compose(before, op)) for source, before in value.terms)
        shift = op.forward(value.bias)
        return Value(terms, shift if bias is None else shift + bias, name or value.name)

    def scale(self, value: Value, weight: Tensor, bias: Tensor | None = None) -> Value:
        return self.linear(value, diagonal(weight), bias)

    def shift(self, value: Value, bias: Tensor) -> Value:
        return replace(value, bias=value.bias + bias)

    def add(self, left: Value, right: Value) -> Value:
        # A sum of sums would repeat their terms in every later block of a residual network.
        left, right = (self._close(part, None) if len(part.terms) > 1 else part for part in (left, right))
        terms = list(left.terms)
        for term in right.terms:
            for at, (source, op) in enumerate(terms):
                if source == term.source and (total := _sum(op, term.op)) is not None:
                    terms[at] = Term(source, total)
                    break
            else:
                terms.append(term)
        return Value(tuple(terms), left.bias + right.bias, left.name or right.name)

    def apply(self, value: Value, nonlinearity: Activation | MaxPool) -> Value:
        """nonlinearity(value). A transposition just before it moves behind it, so that it can cancel."""
        order = factors(value.terms[0].op)[-1]
        if not (isinstance(order, Gather) and order.is_permutation and not order.is_diagonal):
            return self._close(value, nonlinearity)
        value = self.linear(value, replace(order, index=order.index.argsort()))
        if isinstance(nonlinearity, MaxPool):
            return self._close(value, MaxPool(order.index[nonlinearity.windows]))
        return self.linear(self._close(value, nonlinearity), order)

    def network(self, value: Value, network: Network) -> Value:
        """network(value)."""
        values = [value]
        for layer in network.layers:
            first, *others = (self.linear(values[source], op, name=layer.name) for source, op in layer.terms)
            for other in others:
                first = self.add(first, other)
            first = self.shift(first, layer.bias)
            values.append(first if layer.nonlinearity is None else self.apply(first, layer.nonlinearity))
        return values[-1]

    def finish(self, scores: Value) -> Network:
        """The network that computes `scores`, without the layers that they do not depend on."""
        layers = [*self._layers, Layer(scores.name, scores.terms, scores.bias)]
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
            )
            for index, layer in enumerate(layers, 1)
            if index in used
        )
        return Network(self.input.size, tuple(kept))

    def _close(self, value: Value, nonlinearity: Activation | MaxPool | None) -> Value:
        self._layers.append(Layer(value.name, value.terms, value.bias, nonlinearity))
        return _output_of(len(self._layers), self._layers[-1].out_size)


def _output_of(source: int, size: int) -> Value:
    return Value((Term(source, identity(size)),), torch.zeros(size, dtype=torch.float64))


def _sum(left: Linear, right: Linear) -> Linear | None:
    """One map for two branches from the same source, where that is no larger."""
    if isinstance(left, Dense) or isinstance(right, Dense):
        return Dense(left.matrix() + right.matrix())
    if isinstance(left, Gather) and isinstance(right, Gather) and torch.equal(left.index, right.index):
        return replace(left, weight=left.weight + right.weight)
    return None
