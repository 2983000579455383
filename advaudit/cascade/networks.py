"""The stages that prove a network robust."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from advaudit.cascade.attempt import Attempt
from advaudit.cascade.bench import Batch
from advaudit.certify.enclosure import Selector, everything
from advaudit.certify.graph import Graph
from advaudit.outcome import Method
from advaudit.work import batch_size

_SATURATED = 0.2  # a smooth neuron that bends less than this share of the layer's mean keeps its interval
_NEAR, _NEAR_FOR_SMOOTH = 0.2, 0.4  # values of `Attempt.fall` that are worth a second look
_HOPELESS, _HOPELESS_FOR_SMOOTH = 0.996, 0.75  # and those that are not worth branching


def _chunks(batch: Batch, samples: Tensor, copies: int = 1) -> tuple[Tensor, ...]:
    """Parts for which `copies` of the network's values, or one for every eight rivals, make one batch."""
    model = batch.bench.model
    width = model.function.width * max(copies, len(model.rule.classes) // 8)
    return samples.split(batch_size(width, samples.device)) if len(samples) else ()


def _unsaturated(graph: Graph) -> Selector:
    return lambda index, bends: bends > graph.smooth[index] * _SATURATED * bends.mean(-1, keepdim=True)


def relax_once(batch: Batch, attack_steps: int) -> None:
    """CROWN, with a second look at the near misses and an attack on the rest."""
    graph = batch.bench.graph(batch.dtype)
    share = 100 * batch.bench.work / max(1, graph.relaxation_work)
    _while_it_pays(batch, lambda samples: Attempt.on(batch, samples, batch.dtype).bound(None), share)
    for samples in _chunks(batch, batch.open):
        attempt = Attempt.on(batch, samples, batch.dtype).bound(_unsaturated(graph))
        batch.forecast[attempt.samples] = attempt.fall.double()
        near = attempt.within(_NEAR_FOR_SMOOTH).bound(everything) if any(graph.smooth) else attempt
        near.within(_NEAR).optimise(steps=3).within(_NEAR / 4).tighten(steps=1).optimise(steps=3)
        attempt = attempt.remaining(Method.RELAXATION).attack(attack_steps)
        attempt.blame_rounding()
        if batch.dtype != torch.float64:
            for again in _chunks(batch, attempt.close_calls):
                Attempt.on(batch, again, torch.float64).bound(everything)


def intervals(batch: Batch) -> None:
    """Interval arithmetic alone. It suits shallow networks, and those trained for it."""

    def attempt(samples: Tensor) -> None:
        batch.bench.check()
        # With no large products to feed, batches that fit the nearest cache are faster.
        for part in _chunks(batch, samples, copies=6):
            rule, y = batch.bench.model.rule, batch.y[part]
            lowest = Attempt.on(batch, part, batch.dtype).enclosure.by_intervals()
            batch.certify(part[(lowest(rule.rows(y)) > rule.gaps(lowest, y)).all(1)], Method.INTERVALS)

    work = batch.bench.work
    _while_it_pays(
        batch, attempt, 15 * work / (batch.bench.graph(batch.dtype).relaxation_work / 4 + 45 * work)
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
    graph = batch.bench.graph(batch.dtype)
    for samples in _chunks(batch, batch.open):
        attempt = Attempt.on(batch, samples, batch.dtype).bound(everything if level else _unsaturated(graph))
        attempt = attempt.optimise(steps=6)
        if not level:
            batch.forecast[attempt.samples] = torch.inf
            attempt = attempt.within(_HOPELESS_FOR_SMOOTH if any(graph.smooth) else _HOPELESS)
        attempt.tighten(steps=4 + min(level, 4)).branch(budget)
