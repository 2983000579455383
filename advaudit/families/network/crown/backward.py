"""Backward linear relaxation (CROWN)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from advaudit.families.network.model import Layer
from advaudit.families.network.relaxation import Relaxation
from advaudit.threats.region import Region

# Coefficients (samples, rows, neurons) on the values named by each key: 0 the input, i + 1 layer i.
Form = dict[int, Tensor]


def pass_back(layer: Layer, rows: Tensor, form: Form) -> Form:
    """Add coefficients on a layer's pre-activations to those on its sources."""
    for source, op in layer.terms:
        part = op.backward(rows)
        form[source] = form[source] + part if source in form else part
    return form


@dataclass(frozen=True, eq=False)
class Relaxed:
    """Layers with their relaxations on a region: a linear stand-in for the network, for a batch."""

    layers: Sequence[Layer | None]
    relaxations: dict[int, Relaxation]  # by layer, in order
    region: Region
    check: Callable[[], None]  # called before each pass; raises to end the work

    def __getitem__(self, index: Tensor | slice) -> Relaxed:
        picked = {at: part.map(lambda stack: stack[:, index]) for at, part in self.relaxations.items()}
        return replace(self, relaxations=picked, region=self.region[index])

    @property
    def knobs(self) -> Tensor:
        parts = (part.knobs for part in self.relaxations.values())
        return torch.cat([self.region.low[..., :0], *parts], -1)

    @property
    def knob_counts(self) -> list[int]:
        return [part.knob_count for part in self.relaxations.values()]

    def layer(self, index: int) -> Layer:
        layer = self.layers[index]
        assert layer is not None
        return layer

    def substitute(self, form: Form) -> tuple[Tensor, Tensor | float]:
        """Coefficients on the input, and a constant, that stay below the form."""
        self.check()
        form = dict(form)
        constant: Tensor | float = 0.0
        for index, relaxation in reversed(self.relaxations.items()):
            rows, shift = relaxation.pull(form.pop(index + 1))
            constant = shift + constant
            pass_back(self.layer(index), rows, form)
        return form[0], constant

    def lowest(self, form: Form) -> Tensor:
        """(samples, rows): a lower bound on the change of the form, or −∞."""
        rows, constant = self.substitute(form)
        return finite(self.region.lowest(rows) + constant)


def finite(bound: Tensor) -> Tensor:
    """A lower bound that overflowed or is not a number proves nothing."""
    return bound.nan_to_num(-torch.inf, -torch.inf, -torch.inf)
