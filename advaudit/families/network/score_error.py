"""How far the runtime's scores can be from the real-valued ones at given points."""

import torch
from torch import Tensor

from advaudit.families.network.model import Network
from advaudit.families.network.rounding import Bounds


def score_error(network: Network, x: Tensor) -> Tensor:
    """(samples, scores): a proven bound at float64 points x, or +∞ where the runtime may overflow.

    Each layer's error is carried forwards by intervals, which suits shallow networks and float64.
    """
    sources = {0: Bounds.exact(x, torch.zeros_like(x))}
    for number, (layer, z) in enumerate(zip(network.layers, network.trace(x), strict=True), 1):
        error = torch.zeros_like(z) if layer.rounding is None else layer.rounding.error(sources)
        for source, op in layer.terms:
            error = error + op.map(torch.abs).forward(sources[source].radius)
        sources[number] = layer.output(layer.activate(z), layer.spread(error), z.abs() + error)
    return error.nan_to_num(torch.inf, torch.inf)
