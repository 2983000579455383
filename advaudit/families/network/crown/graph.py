"""A network rearranged for bound propagation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import torch

from advaudit.core.linear_maps import Conv, Dense, Gather, Linear, factors
from advaudit.core.work import batch_size, work
from advaudit.families.network.activations import Activation
from advaudit.families.network.crown.pools import pool_first, stack_first_pool
from advaudit.families.network.crown.windows import Window, window_of
from advaudit.families.network.model import Layer, Network, Term
from advaudit.threats.input_map import InputMap


@dataclass(frozen=True, eq=False)
class BoundGraph:
    """A network in two precisions, with what all samples' bounds share (auto_LiRPA's BoundedModule)."""

    exact: Network  # float64, on the samples themselves
    working: Network  # the same in the working precision, on perturbations in units of the features' budgets
    check: Callable[[], None]  # called between batches; raises to end the work
    input_map: InputMap  # from those units to the input's, in the working precision

    @staticmethod
    def of(
        network: Network, input_map: InputMap, dtype: torch.dtype, device: str, check: Callable[[], None]
    ) -> BoundGraph:
        exact = stack_first_pool(_unchain(pool_first(network)))
        working = _on_perturbations(exact, input_map).to(dtype, device)
        exact = exact.without_rounding().to(torch.float64, device)
        return BoundGraph(exact, working, check, input_map.to(dtype, device))

    @cached_property
    def real_valued(self) -> BoundGraph:
        """The graph without the runtime's rounding. It explains open samples, and certifies nothing."""
        return replace(self, working=self.working.without_rounding())

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.working.layers

    @property
    def dtype(self) -> torch.dtype:
        return self.layers[0].bias.dtype

    @cached_property
    def absolute(self) -> list[list[Linear]]:
        """Entry-wise bounds on the size of each term's matrix."""
        return [[op.map(torch.abs) for _, op in layer.terms] for layer in self.layers]

    @cached_property
    def exact_absolute(self) -> list[list[Linear]]:
        """The same for the maps of `exact`, whose inputs are not scaled."""
        return [
            [op.map(lambda w: w.abs().to(self.dtype)) for _, op in layer.terms] for layer in self.exact.layers
        ]

    @cached_property
    def fans(self) -> list[list[tuple[int, int]]]:
        """For each term, the most products in one sum of its `forward`, and in one of its `backward`."""
        return [[_fan_in_out(op) for _, op in layer.terms] for layer in self.layers]

    @cached_property
    def exact_fan_ins(self) -> list[list[int]]:
        return [[_fan_in_out(op)[0] for _, op in layer.terms] for layer in self.exact.layers]

    @cached_property
    def smooth(self) -> list[bool]:
        """Whether each layer has a curved activation."""
        return [
            isinstance(layer.nonlinearity, Activation) and layer.nonlinearity.is_smooth
            for layer in self.layers
        ]

    @cached_property
    def rectified(self) -> set[int]:
        """The layers whose outputs only a ReLU reads, as it does after `pool_first`."""
        relus = (layer for layer in self.layers if layer.nonlinearity and layer.nonlinearity.name == "relu")
        sources = (layer.terms[0].source for layer in relus if layer.passes_through)
        return {source - 1 for source in sources if self.working.readers[source] == 1}

    @property
    def input_maps(self) -> list[Linear]:
        """The maps that read the input."""
        return [op for layer in self.layers for source, op in layer.terms if not source]

    @cached_property
    def windows(self) -> list[Window | None]:
        return [window_of(self.working, index) for index in range(len(self.layers))]

    @cached_property
    def ancestors(self) -> list[set[int]]:
        """The layers that each layer depends on."""
        found: list[set[int]] = []
        for layer in self.layers:
            sources = [source - 1 for source, _ in layer.terms if source]
            found.append(set(sources).union(*(found[source] for source in sources)))
        return found

    def _backward_maps(self, target: int) -> list[Linear]:
        """The maps in a backward pass from a layer."""
        window = self.windows[target]
        layers = self.layers if window is None else window.layers
        return [
            op for at in {target, *self.ancestors[target]} if (layer := layers[at]) for _, op in layer.terms
        ]

    def row_multiplications(self, target: int) -> int:
        """Multiplications in one row's backward pass from a layer."""
        return sum(work(op) for op in self._backward_maps(target))

    @cached_property
    def crown_multiplications(self) -> int:
        """Multiplications in CROWN on one sample, if both bounds of every neuron took a backward pass."""
        return sum(
            2 * len(layer.bias) * self.row_multiplications(at)
            for at, layer in enumerate(self.layers)
            if self.can_tighten(at)
        )

    def can_tighten(self, index: int) -> bool:
        """Whether a layer has a relaxation, and a backward pass could beat the interval step for it."""
        layer = self.layers[index]
        (source, op), *others = layer.terms
        if layer.nonlinearity is None or not self.ancestors[index]:
            return False
        only_rearranges_outputs = isinstance(op, Gather) and self.layers[source - 1].nonlinearity is not None
        return bool(others) or not only_rearranges_outputs

    def batch_rows(self, target: int, optimised: bool = False) -> int:
        """How many rows to pass back at once."""
        sizes = [op.in_size for op in self._backward_maps(target)]
        return batch_size(sum(sizes) * 2 if optimised else max(sizes), self.layers[0].bias.device)


def _fan_in_out(op: Linear) -> tuple[int, int]:
    """The most terms in one sum of `op.forward`, and in one of `op.backward`."""
    if isinstance(op, Dense):
        return op.in_size, op.out_size
    if isinstance(op, Conv):
        # A zero weight rounds nothing, and a stride shares the kernel's taps out among the inputs.
        used, (down, across) = op.weight != 0, op.stride if op.dilation == (1, 1) else (1, 1)
        by_tap = used.unflatten(0, (op.groups, -1)).sum(1)
        phases = product(range(down), range(across))
        fan_out = max(int(by_tap[..., i::down, j::across].sum((-2, -1)).max()) for i, j in phases)
        return int(used.flatten(1).sum(1).max()), fan_out
    if isinstance(op, Gather):
        return 1, 1 if op.is_diagonal else int(op.index.bincount().max())
    forward, backward = zip(*map(_fan_in_out, factors(op)), strict=True)
    return sum(forward) + 8 * len(forward), sum(backward) + 8 * len(backward)


def _unchain(network: Network) -> Network:
    """Give each factor of a chain a layer of its own."""
    layers: list[Layer] = []
    moved = [0]
    for layer in network.layers:
        terms = []
        for old, op in layer.terms:
            source, (*early, last) = moved[old], factors(op)
            for step in early:
                layers.append(Layer(layer.name, (Term(source, step),), layer.bias.new_zeros(step.out_size)))
                source = len(layers)
            terms.append(Term(source, last))
        rounding = layer.rounding and layer.rounding.renumbered(moved)
        layers.append(replace(layer, terms=tuple(terms), rounding=rounding))
        moved.append(len(layers))
    return replace(network, layers=tuple(layers))


def _on_perturbations(network: Network, input_map: InputMap) -> Network:
    """Put the input map in front of every term that reads the input."""

    def mapped(term: Term) -> Term:
        return term if term.source else Term(0, input_map.then(term.op))

    layers = (replace(layer, terms=tuple(map(mapped, layer.terms))) for layer in network.layers)
    return replace(network, layers=tuple(layers))
