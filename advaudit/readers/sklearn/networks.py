"""Small networks, one for each step of a model, and the two ways to combine them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import torch
from torch import Tensor

from advaudit.core.linear_maps import Dense, Gather, Linear, identity
from advaudit.families.network.activations import Activation
from advaudit.families.network.builder import Builder
from advaudit.families.network.model import Layer, Network
from advaudit.families.network.rounding import coarser
from advaudit.readers.sklearn.view import EstimatorView


def affine(
    name: str,
    op: Linear,
    bias: Tensor | None = None,
    then: Activation | None = None,
    *,
    dtype: torch.dtype = torch.float64,
    through: Sequence[Linear] = (),
    bias_size: Tensor | None = None,
) -> Network:
    """One step, which scikit-learn takes in `dtype` if its input is float32. See `Builder.linear`."""
    builder = Builder(op.in_size, dtype)
    value = builder.linear(builder.input, op, bias, name, through=through, bias_size=bias_size)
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


def side_by_side(view: EstimatorView, networks: Sequence[Network]) -> Network:
    """One network whose output is those of several, one after another."""
    size = networks[0].in_size
    view.reserve(sum(network.out_size for network in networks), size)
    layers = [network.layers[0] for network in networks]
    if all(network.is_affine for network in networks) and all(map(_is_one_product, layers)):
        weight = torch.cat([layer.terms[0].op.matrix() for layer in layers])
        dtype = reduce(coarser, (layer.dtype or torch.float64 for layer in layers))
        return affine(view.title, Dense(weight), torch.cat([layer.bias for layer in layers]), dtype=dtype)
    builder = Builder(size)
    values = [builder.network(builder.input, network) for network in networks]
    while len(values) > 1:  # in pairs, as the cost of joining grows with the square of their number
        values = [builder.concatenate(values[at : at + 2]) for at in range(0, len(values), 2)]
    return builder.finish(replace(values[0], name=view.title))


def _is_one_product(layer: Layer) -> bool:
    """Whether the layer was merged from no more than a matrix product and its bias."""
    if layer.rounding is None:
        return False
    steps = [one for one in layer.rounding.operations if one.op is not None or one.bias is not None]
    return len(steps) == 1 and isinstance(steps[0].op, Dense) and steps[0].bias_size is None
