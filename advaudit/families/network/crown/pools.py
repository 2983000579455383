"""Rewritings of max-pooling that keep the function and make its passes cheaper."""

from dataclasses import replace
from itertools import product

import torch
from torch.nn import functional

from advaudit.core.linear_maps import Conv, Gather, diagonal
from advaudit.families.network.activations import Activation
from advaudit.families.network.crown.windows import pool_footprint
from advaudit.families.network.model import Layer, MaxPool, Network, Term
from advaudit.families.network.rounding import LayerRounding, RuntimeOperation

_MOST_PRODUCTS = 128  # in one sum of the wider kernel


def pool_first(network: Network) -> Network:
    """Max-pool before a rising activation: the same function, with fewer neurons to relax."""
    layers = list(network.layers)
    for index, layer in enumerate(network.layers):
        source = layer.terms[0].source
        before = layers[source - 1]
        if (
            isinstance(layer.nonlinearity, MaxPool)
            and layer.passes_through
            and (layer.rounding is None or len(layer.rounding.operations) == 1)
            and network.readers[source] == 1
            and source > 0
            and isinstance(before.nonlinearity, Activation)
            and before.nonlinearity.slopes[0] >= 0
        ):
            zeros = layer.bias.new_zeros(layer.out_size)
            layers[source - 1] = replace(before, nonlinearity=layer.nonlinearity)
            terms = (Term(source, diagonal(zeros + 1)),)
            layers[index] = Layer(layer.name, terms, zeros, before.nonlinearity, dtype=before.dtype)
    return replace(network, layers=tuple(layers))


def stack_first_pool(network: Network) -> Network:
    """Rewrite a first convolution so that its max-pooling needs no gathering and no scattering.

    Each place in the pool's window gets its own copy of the channels, whose kernel is shifted to that place,
    and the convolution takes the pool's stride. The pool is then a maximum over whole blocks of neurons.
    The zeros in the wider kernel cost products, which only a convolution with few inputs can spare.
    """
    for index, layer in enumerate(network.layers):
        if layer.nonlinearity is not None:
            return replace(
                network, layers=(*network.layers[:index], _stacked(layer), *network.layers[index + 1 :])
            )
    return network


def _stacked(layer: Layer) -> Layer:
    """Only a plain convolution is rewritten, and only if its pool's windows do not overlap."""
    (source, conv), *others = layer.terms
    pool = layer.nonlinearity
    if others or not isinstance(pool, MaxPool) or not isinstance(conv, Conv):
        return layer
    footprint = pool_footprint(pool, conv)
    if footprint is None or conv.groups != 1 or conv.dilation != (1, 1):
        return layer
    (height, width), (down, across) = footprint.span, conv.stride
    shifted = [
        functional.pad(conv.weight, (j * across, (width - 1 - j) * across, i * down, (height - 1 - i) * down))
        for i, j in product(range(height), range(width))
    ]
    overlap = height > footprint.stride[0] or width > footprint.stride[1]
    if overlap or shifted[0][0].numel() > _MOST_PRODUCTS:
        return layer
    stride = down * footprint.stride[0], across * footprint.stride[1]
    wider, order = replace(conv, weight=torch.cat(shifted), stride=stride), pool.columns.flatten()
    rounding = layer.rounding
    if rounding is not None:  # the runtime still computes the layer as it was read
        steps, reorder = rounding.operations, Gather(order, layer.bias.new_ones(len(order)), conv.out_size)
        rounding = LayerRounding(
            (*steps, RuntimeOperation((len(steps) - 1,), steps[-1].dtype, reorder, exact=True))
        )
    return replace(
        layer,
        terms=(Term(source, wider),),
        bias=layer.bias[order],
        nonlinearity=MaxPool.stacked(height * width, len(pool.windows), order.device),
        rounding=rounding,
    )
