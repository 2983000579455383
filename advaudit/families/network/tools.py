"""A network as its provers see it, built once for each run and precision."""

import torch

from advaudit.engine.context import StageContext
from advaudit.families.network.crown.graph import BoundGraph
from advaudit.families.network.model import Network


def bound_graph(context: StageContext, dtype: torch.dtype) -> BoundGraph:
    """The context's network, rearranged for bound propagation in this precision."""
    return context.tool(_build, dtype)


def _build(context: StageContext, dtype: torch.dtype) -> BoundGraph:
    network = context.model.function
    assert isinstance(network, Network)
    return BoundGraph.of(network, context.threat.input_map, dtype, context.control.device, context.check)
