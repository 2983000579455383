"""The stages that prove a network robust."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from advaudit.core.verdicts import Method
from advaudit.core.work import batch_size
from advaudit.engine.batch import Batch
from advaudit.families.network.crown.graph import Graph
from advaudit.families.network.crown.layer_bounds import Selector, everything
from advaudit.families.network.open_bounds import OpenBounds

_SATURATED = 0.2  # a smooth neuron that bends less than this share of the layer's mean keeps its interval
_NEAR, _NEAR_FOR_SMOOTH = 0.2, 0.4  # values of `OpenBounds.fall` that are worth a second look
_HOPELESS, _HOPELESS_FOR_SMOOTH = 0.996, 0.75  # and those that are not worth branching


def _chunks(batch: Batch, samples: Tensor, copies: int = 1) -> tuple[Tensor, ...]:
    """Parts for which `copies` of the network's values, or one for every eight rivals, make one batch."""
    model = batch.context.model
    width = model.function.width * max(copies, len(model.rule.classes) // 8)
    return samples.split(batch_size(width, samples.device)) if len(samples) else ()


def _unsaturated(graph: Graph) -> Selector:
    return lambda index, bends: bends > graph.smooth[index] * _SATURATED * bends.mean(-1, keepdim=True)


def relax_once(batch: Batch, attack_steps: int) -> None:
    """CROWN, with a second look at the near misses and an attack on the rest."""
    graph = batch.context.graph(batch.dtype)
    share = 100 * batch.context.work / max(1, graph.relaxation_work)
    _while_it_pays(batch, lambda samples: OpenBounds.on(batch, samples, batch.dtype).bound(None), share)
    for samples in _chunks(batch, batch.open):
        attempt = OpenBounds.on(batch, samples, batch.dtype).bound(_unsaturated(graph))
        batch.forecast[attempt.samples] = attempt.fall.double()
        near = attempt.within(_NEAR_FOR_SMOOTH).bound(everything) if any(graph.smooth) else attempt
        near.within(_NEAR).optimise(steps=3).within(_NEAR / 4).tighten(steps=1).optimise(steps=3)
        attempt = attempt.remaining(Method.RELAXATION).attack(attack_steps)
        attempt.blame_rounding()
        if batch.dtype != torch.float64:
            for again in _chunks(batch, attempt.close_calls):
                OpenBounds.on(batch, again, torch.float64).bound(everything)


def intervals(batch: Batch) -> None:
    """Interval arithmetic alone. It suits shallow networks, and those trained for it."""

    def attempt(samples: Tensor) -> None:
        batch.context.check()
        # With no large products to feed, batches that fit the nearest cache are faster.
        for part in _chunks(batch, samples, copies=6):
            rule, y = batch.context.model.rule, batch.y[part]
            lowest = OpenBounds.on(batch, part, batch.dtype).enclosure.by_intervals()
            batch.certify(part[(lowest(rule.rows(y)) > rule.gaps(lowest, y)).all(1)], Method.INTERVALS)

    work = batch.context.work
    _while_it_pays(
        batch, attempt, 15 * work / (batch.context.graph(batch.dtype).relaxation_work / 4 + 45 * work)
    )


def _while_it_pays(batch: Batch, attempt: Callable[[Tensor], object], share: float) -> None:
    """Try a shortcut on ever more samples, for as long as it decides this share of them."""
    samples, tried = batch.open, 0
    while share < 1 and tried < len(samples) and len(samples) - len(batch.open) >= share * tried:
        part = _chunks(batch, samples[tried : 3 * tried + 4])[0]
        attempt(part)
        tried += len(part)


def refine(batch: Batch, budget: float, level: int) -> None:
    """Optimised slopes, then optimised bounds on the neurons, then `budget` subproblems a sample.

    Level 0 passes over the hopeless. Later levels tighten for longer.
    """
    graph = batch.context.graph(batch.dtype)
    for samples in _chunks(batch, batch.open):
        attempt = OpenBounds.on(batch, samples, batch.dtype).bound(
            everything if level else _unsaturated(graph)
        )
        attempt = attempt.optimise(steps=6)
        if not level:
            batch.forecast[attempt.samples] = torch.inf
            attempt = attempt.within(_HOPELESS_FOR_SMOOTH if any(graph.smooth) else _HOPELESS)
        attempt.tighten(steps=4 + min(level, 4)).branch(budget)
