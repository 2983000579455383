"""A network as the paper counts it: affine maps, each followed by one Lipschitz map."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from advaudit.core.linear_maps import Conv, Dense, Gather, Linear, factors
from advaudit.families.network.activations import Activation
from advaudit.families.network.model import Layer, MaxPool, Network, Term


@dataclass(frozen=True, eq=False)
class Block:
    """A layer with the whole run of nonlinearities that follows it."""

    name: str
    terms: tuple[Term, ...]  # sources count blocks
    bias: Tensor
    nonlinearities: tuple[Activation | MaxPool, ...]
    reordered: bool = False  # a permutation stood between two of them

    @property
    def op(self) -> Linear:
        """The map of a block that is not a sum."""
        (term,) = self.terms
        return term.op

    @property
    def rho(self) -> float:
        """ρ, the Lipschitz constant of the nonlinearities together."""
        return float(math.prod(step.lipschitz for step in self.nonlinearities))

    @property
    def is_monotone(self) -> bool:
        """Whether the nonlinearities act element-wise, with slopes in [0, ρ]."""
        return not self.reordered and all(
            isinstance(step, Activation) and step.slopes[0] >= 0 for step in self.nonlinearities
        )

    @property
    def at_zero(self) -> float:
        """σ(0), the same in every coordinate. Pooling leaves a constant as it is."""
        value = torch.zeros(1, dtype=torch.float64)
        for step in self.nonlinearities:
            if isinstance(step, Activation):
                value = step.forward(value)
        return float(value)

    @property
    def kind(self) -> str:
        if len(self.terms) > 1:
            return "sum"
        steps = factors(self.op)
        if any(isinstance(step, Dense) for step in steps):
            return "dense"
        if convolutions := [step for step in steps if isinstance(step, Conv)]:
            return "pool" if all(map(_is_pooling, convolutions)) else "conv"
        return "identity" if _is_permutation(self.op) else "scale"


def blocks(network: Network) -> list[Block]:
    """Merge an affine network into one layer, and drop the identity between consecutive nonlinearities."""
    if network.is_affine and (len(network.layers) > 1 or len(network.layers[0].terms) > 1):
        return [_collapse(network)]
    merged: list[Block] = []
    number = [0]  # the block that gives each layer's output; 0 is the input
    for layer in network.layers:
        after = () if layer.nonlinearity is None else (layer.nonlinearity,)
        source, op = layer.terms[0]
        if source and network.readers[source] == 1 and _only_activates(layer):
            assert isinstance(op, Gather)
            before = merged[number[source] - 1]
            merged[number[source] - 1] = replace(
                before,
                nonlinearities=before.nonlinearities + after,
                reordered=before.reordered or not op.is_diagonal,
            )
            number.append(number[source])
        else:
            terms = tuple(Term(number[term.source], term.op) for term in layer.terms)
            merged.append(Block(layer.name, terms, layer.bias, after))
            number.append(len(merged))
    return merged


def _collapse(network: Network) -> Block:
    scores, pullback = network.linearise(torch.zeros(1, network.in_size, dtype=torch.float64))
    matrix = pullback(torch.eye(network.out_size, dtype=torch.float64))
    return Block(network.layers[-1].name, (Term(0, Dense(matrix)),), scores[0], ())


def _only_activates(layer: Layer) -> bool:
    plain = len(layer.terms) == 1 and _is_permutation(layer.terms[0].op) and not layer.bias.any()
    return plain and layer.nonlinearity is not None


def _is_permutation(op: Linear) -> bool:
    return isinstance(op, Gather) and op.is_permutation


def _is_pooling(conv: Conv) -> bool:
    return conv.groups == len(conv.weight) and bool((conv.weight == conv.weight[..., :1, :1]).all())
