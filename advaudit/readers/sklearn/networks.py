"""Small networks, one for each step of a model, and the two ways to combine them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from advaudit.model import Activation, Builder, Dense, Gather, Layer, Linear, Network, Term, identity
from advaudit.readers.sklearn.part import Part


def affine(name: str, op: Linear, bias: Tensor | None = None, then: Activation | None = None) -> Network:
    builder = Builder(op.in_size)
    value = builder.linear(builder.input, op, bias, name)
    return builder.finish(value if then is None else builder.apply(value, then))


def unchanged(size: int) -> Network:
    return affine("features", identity(size))


def selection(name: str, columns: Tensor, size: int) -> Network:
    if not len(columns) or columns.min() < 0 or columns.max() >= size:
        raise ValueError(f"{name} selects no columns, or some that do not exist")
    return affine(name, Gather(columns, torch.ones(len(columns), dtype=torch.float64), size))


def in_series(networks: Sequence[Network]) -> Network:
    builder = Builder(networks[0].in_size)
    value = builder.input
    for network in networks:
        value = builder.network(value, network)
    return builder.finish(value)


def side_by_side(part: Part, networks: Sequence[Network]) -> Network:
    """One affine network whose output is those of several, one after another."""
    size = networks[0].in_size
    part.reserve(sum(network.out_size for network in networks), size)
    layers = [network.layers[0] for network in networks]
    weight = torch.cat([layer.terms[0].op.matrix() for layer in layers])
    bias = torch.cat([layer.bias for layer in layers])
    return Network(size, (Layer(part.title, (Term(0, Dense(weight)),), bias),))
