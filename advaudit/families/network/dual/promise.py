"""Whether the dual is worth trying on a sample. These are estimates, and enter no bound."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from advaudit.core.floats import length
from advaudit.core.linear_maps import Linear
from advaudit.engine.batch import Batch
from advaudit.engine.context import StageContext
from advaudit.families.network.crown.layer_bounds import LayerBounds
from advaudit.families.network.dual.balls import line_lengths, longest_image
from advaudit.families.network.model import Layer, Network
from advaudit.families.network.relaxation import looseness
from advaudit.threats.region import Region

_POWER_STEPS = 4


@dataclass(frozen=True, eq=False)
class Promise:
    """A network, with its layers' spectral norms as a few power iterations in float32 see them."""

    network: Network  # as it was read, since a copy of a large one takes much memory
    last: Layer  # its last layer, in float32 and on the device
    norms: list[list[float]]  # by hidden layer and term
    columns: dict[tuple[int, int], Tensor]  # the columns' lengths, for the terms that read the input

    @staticmethod
    def of(context: StageContext) -> Promise:
        function, device = context.model.function, context.control.device
        assert isinstance(function, Network)
        network = function.without_rounding()
        (last,) = replace(network, layers=network.layers[-1:]).to(torch.float32, device).layers
        norms: list[list[float]] = [[] for _ in network.layers[:-1]]
        columns = {}
        for index, layer in enumerate(network.layers[:-1]):
            context.check()
            for term, (source, op) in enumerate(layer.terms):
                if not source:
                    op = context.threat.input_map.then(op)
                    columns[index, term] = line_lengths(op, rows=False).to(device)
                single = op.map(lambda weight: weight.to(device, torch.float32))
                norms[index].append(_estimated_norm(single, device))
        return Promise(network, last, norms, columns)

    def _radii(self, region: Region) -> list[Tensor]:
        """How long the change of the input and of each hidden layer's outputs can be."""
        radii = [region.radius.flatten()]
        for index, (layer, norms) in enumerate(zip(self.network.layers, self.norms, strict=False)):
            parts = [norm * radii[source] for norm, (source, _) in zip(norms, layer.terms, strict=True)]
            for (reader, term), columns in self.columns.items():
                if reader == index:
                    parts[term] = torch.fmin(parts[term], longest_image(region, columns).flatten())
            radii.append(layer.lipschitz * torch.stack(parts).sum(0))
        return radii

    def lipschitz_share(self, batch: Batch, samples: Tensor, scores: Tensor | None = None) -> Tensor:
        """The share of ε that the product of the norms would certify against the nearest rival."""
        rule, y = batch.context.model.rule, batch.y[samples]
        if scores is None:
            model = batch.context.attack_model
            scores = model.gradients.scores(batch.x[samples].to(model.dtype)).float()
        margin, which = rule.margins(scores, y).masked_fill(~rule.contested(y), torch.inf).min(1)
        form = self.last.pass_back(rule.row(y, which).float(), {})
        radii = self._radii(batch.region(samples, torch.float32))
        return margin / sum(length(rows)[:, 0] * radii[source] for source, rows in form.items())

    def crowding(self, bounds: LayerBounds) -> Tensor:
        """The squared half-widths of the last nonlinearity's loose neurons, over the squared radius.

        A relaxation lets all those neurons reach an end of their boxes at once. Above 1, the ball does not.
        """
        bent = [at for at, layer in enumerate(self.network.layers) if layer.nonlinearity is not None]
        relaxed = [at for at, layer in enumerate(bounds.graph.layers) if layer.nonlinearity is not None]
        neurons, layer = bounds.neurons[relaxed[-1]], bounds.graph.layers[relaxed[-1]]
        widths = (neurons.upper - neurons.lower) * looseness(layer.nonlinearity, neurons).sign()
        radius = self._radii(bounds.region)[bent[-1] + 1]
        return (length(widths).flatten() * layer.lipschitz / (2 * radius)).square()


def _estimated_norm(op: Linear, device: str) -> float:
    vector = torch.randn(1, op.in_size, generator=torch.Generator().manual_seed(0)).to(device)
    for _ in range(_POWER_STEPS):
        image = op.forward(torch.nn.functional.normalize(vector))
        vector = op.backward(torch.nn.functional.normalize(image))
    return float(length(vector))
