"""CROWN (Zhang et al., 2018): bound a linear function of a network by substituting lines backwards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from advaudit.families.network.model import Layer
from advaudit.families.network.relaxation import Relaxation
from advaudit.threats.region import Region

# auto_LiRPA's A matrices: coefficients (samples, rows, neurons) on the change of each source.
# Source 0 is the input, and source i + 1 the output of layer i.
LinearForm = dict[int, Tensor]


def pick_forms(form: LinearForm, index: Tensor | slice) -> LinearForm:
    return {source: rows[index] for source, rows in form.items()}


@dataclass(frozen=True, eq=False)
class RelaxedNetwork:
    """Layers with their relaxations on the regions of a batch of samples."""

    layers: Sequence[Layer | None]
    relaxations: dict[int, Relaxation]  # by layer, in order
    region: Region
    check: Callable[[], None]  # called before each pass; raises to end the work

    def __getitem__(self, index: Tensor | slice) -> RelaxedNetwork:
        return self.picked(index, optimisable=True)

    def picked(self, index: Tensor | slice, optimisable: bool) -> RelaxedNetwork:
        """Some of the samples. Unless `optimisable`, the result serves plain CROWN only."""
        parts = self.relaxations.items()
        picked = {at: part.map(lambda stack: stack[:, index], optimisable) for at, part in parts}
        return replace(self, relaxations=picked, region=self.region[index])

    @property
    def initial_slopes(self) -> Tensor:
        """The α of all layers, side by side."""
        empty = self.region.low[..., :0]  # an affine model has no relaxations
        return torch.cat([empty, *(part.initial_slopes for part in self.relaxations.values())], -1)

    @property
    def slope_counts(self) -> list[int]:
        return [part.slope_count for part in self.relaxations.values()]

    def layer(self, index: int) -> Layer:
        layer = self.layers[index]
        assert layer is not None
        return layer

    def substitute(self, form: LinearForm) -> tuple[Tensor, Tensor | float]:
        """The backward pass: coefficients on the perturbation, and a constant, that stay below the form."""
        self.check()
        form = dict(form)
        constant: Tensor | float = 0.0
        for index, relaxation in reversed(self.relaxations.items()):
            rows, intercept = relaxation.backward(form.pop(index + 1))
            constant = intercept + constant
            self.layer(index).pass_back(rows, form)
        return form[0], constant

    def lowest(self, form: LinearForm) -> Tensor:
        """CROWN's lower bound on each row of the form, or −∞, as (samples, rows)."""
        rows, constant = self.substitute(form)
        return finite(self.region.lowest(rows) + constant)


def finite(bound: Tensor) -> Tensor:
    """Turn a lower bound that overflowed or is not a number into −∞, which proves nothing."""
    return bound.nan_to_num(-torch.inf, -torch.inf, -torch.inf)
