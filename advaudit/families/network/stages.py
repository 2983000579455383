"""The stages that prove a network robust."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from advaudit.core.verdicts import Method
from advaudit.core.work import batch_size
from advaudit.engine.batch import Batch
from advaudit.families.network.crown.graph import BoundGraph
from advaudit.families.network.crown.layer_bounds import Selector, all_unstable
from advaudit.families.network.dual import stages as dual
from advaudit.families.network.margin_bounds import branch_on_inputs, crown_minimiser
from advaudit.families.network.open_bounds import OpenBounds
from advaudit.families.network.tools import bound_graph

_SATURATED = 0.2  # a smooth neuron that bends less than this share of the layer's mean keeps its interval
_NEAR, _NEAR_FOR_SMOOTH = 0.2, 0.4  # values of `OpenBounds.relative_gap` that are worth a second look
_HOPELESS, _HOPELESS_FOR_SMOOTH = 0.996, 0.75  # and those that are not worth branching
_FAR, _FAR_WHEN_TUNED = 0.3, 0.5  # guessed gaps that are not worth CROWN, and not worth branching
# From so many forward passes for CROWN, and so many neurons a layer, a guess costs about a tenth as much.
_DEAR_CROWN, _WIDE_FOR_GUESS = 500, 512


def _chunks(batch: Batch, samples: Tensor, copies: int = 1) -> tuple[Tensor, ...]:
    """Parts for which `copies` of the network's values, or one for every eight rivals, make one batch."""
    model = batch.context.model
    width = model.function.width * max(copies, len(model.rule.classes) // 8)
    return samples.split(batch_size(width, samples.device)) if len(samples) else ()


def _unsaturated(graph: BoundGraph) -> Selector:
    """Select the neurons whose bounds are worth a backward pass."""
    return lambda index, bends: bends > graph.smooth[index] * _SATURATED * bends.mean(-1, keepdim=True)


def relax_once(batch: Batch, attack_steps: int) -> None:
    """CROWN, then a little α-CROWN and separable dual on the near misses, and an attack on the rest."""
    graph = bound_graph(batch.context, batch.dtype)
    share = 100 * batch.context.work / max(1, graph.crown_multiplications)
    _while_it_pays(batch, lambda samples: OpenBounds.on(batch, samples, batch.dtype).crown(None), share)
    for samples in _chunks(batch, batch.open):
        bounds = _without_far_misses(OpenBounds.on(batch, samples, batch.dtype), attack_steps)
        if not len(bounds):
            continue
        bounds = bounds.crown(_unsaturated(graph))
        batch.forecast[bounds.samples] = bounds.relative_gap.double()
        near = bounds.within(_NEAR_FOR_SMOOTH).crown(all_unstable) if any(graph.smooth) else bounds
        _tune_near_misses(near, _NEAR / 4)
        bounds = bounds.remaining(Method.RELAXATION)
        dual.briefly(bounds)
        _settle_rounding(bounds.remaining(Method.RELAXATION).attack(attack_steps))


def _tune_near_misses(bounds: OpenBounds, nearer: float) -> None:
    """A little α-CROWN on the margins, and on the neurons too where the relative gap is then `nearer`."""
    graph = bounds.layer_bounds.graph
    if any(map(graph.can_tighten, range(len(graph.layers)))):
        bounds.within(_NEAR).alpha_crown(steps=3).within(nearer).tighten_layers(steps=1).alpha_crown(steps=3)
    else:  # CROWN was a single pass, so α-CROWN would soon be most of the time
        bounds.within(nearer).alpha_crown(steps=3)


def _settle_rounding(bounds: OpenBounds) -> None:
    """Bound again in float64 what our own rounding may keep open, and note what the runtime's does."""
    batch = bounds.batch
    if not len(bounds) or batch.dtype == torch.float64:
        bounds.note_rounding_obstacles()
        return
    again = bounds.close_calls
    if batch.context.model.dtype.itemsize >= 4:  # a narrower runtime's rounding dwarfs ours
        # Each layer's relaxation can double what the allowances before it have cost.
        amplification = 2.0 ** min(len(bounds.layer_bounds.graph.layers) - 2, 30)
        again |= bounds.within_rounding(amplification) & (bounds.relative_gap < _NEAR)
    if not again.any():
        bounds.note_rounding_obstacles()
    else:
        bounds[(~again).nonzero()[:, 0]].note_rounding_obstacles()
        precise = bounds[again.nonzero()[:, 0]].in_float64().crown(all_unstable)
        _tune_near_misses(precise, _NEAR / 2)
        precise.remaining(Method.RELAXATION).note_rounding_obstacles()


def _can_guess(bounds: OpenBounds) -> bool:
    """Whether CROWN is dear enough for a guess at its result to pay, and the guess can be trusted."""
    context, graph = bounds.batch.context, bounds.layer_bounds.graph
    is_dear = graph.crown_multiplications >= _DEAR_CROWN * context.work
    widths = [len(layer.bias) for at, layer in enumerate(graph.layers) if graph.can_tighten(at)]
    is_wide = sum(widths) >= _WIDE_FOR_GUESS * len(widths)
    return is_dear and is_wide and not any(graph.smooth) and context.model.rule.targets is None


def _far_misses(guess: OpenBounds, limit: float, briefly: bool) -> Tensor:
    """A mask of the samples whose guessed gap is over the limit, and that the dual does not want."""
    gap = guess.relative_gap
    far = (gap > limit) & (gap < 1)  # exactly 1 is a guess that is not finite
    return far.index_fill_(0, dual.wanted(guess, briefly), False)


def _without_far_misses(bounds: OpenBounds, attack_steps: int) -> OpenBounds:
    """A sample that CROWN would miss by far is only attacked."""
    if not _can_guess(bounds) or not (far := _far_misses(guess := bounds.guessed(), _FAR, True)).any():
        return bounds
    guess = guess[far.nonzero()[:, 0]]
    bounds.batch.forecast[guess.samples] = guess.relative_gap.double()
    guess.attack(attack_steps).note_rounding_obstacles()
    return bounds[(~far).nonzero()[:, 0]]


def intervals(batch: Batch) -> None:
    """Interval bound propagation (IBP). It suits shallow networks, and those trained for it."""

    def propagate(samples: Tensor) -> None:
        batch.context.check()
        rule, y = batch.context.model.rule, batch.y[samples]
        lowest = OpenBounds.on(batch, samples, batch.dtype).layer_bounds.ibp()
        gaps = rule.gaps(lowest, y)
        batch.certify(samples[(lowest(rule.rows(y), gaps) > gaps).all(1)], Method.INTERVALS)

    work = batch.context.work
    # The share of samples that it has to decide is its cost over that of the stages that it saves.
    saved = bound_graph(batch.context, batch.dtype).crown_multiplications / 4 + 45 * work
    _while_it_pays(batch, propagate, share=15 * work / saved)


def _while_it_pays(batch: Batch, attempt: Callable[[Tensor], object], share: float) -> None:
    """Try a shortcut on ever more samples, for as long as it decides this share of them."""
    samples, tried = batch.open, 0
    while share < 1 and tried < len(samples) and len(samples) - len(batch.open) >= share * tried:
        part = _chunks(batch, samples[tried : 3 * tried + 4])[0]
        attempt(part)
        tried += len(part)


def refine(batch: Batch, budget: float, level: int) -> None:
    """α-CROWN on the margins and then on the neurons, then β-CROWN with `budget` subproblems a sample.

    The separable dual takes the samples on which it beats α-CROWN.
    Level 0 skips the samples whose bound is far off. Later levels tighten for longer.
    """
    graph = bound_graph(batch.context, batch.dtype)
    for samples in _chunks(batch, batch.open):
        bounds = OpenBounds.on(batch, samples, batch.dtype)
        if not level and _can_guess(bounds):
            far = _far_misses(bounds.guessed(steps=4), _FAR_WHEN_TUNED, briefly=False)
            batch.forecast[samples[far]] = torch.inf
            bounds = bounds[(~far).nonzero()[:, 0]]
        bounds = bounds.crown(all_unstable if level else _unsaturated(graph))
        bounds = dual.at_length(bounds.alpha_crown(steps=6), budget, level)
        if not level:
            batch.forecast[bounds.samples] = torch.inf
            bounds = bounds.within(_HOPELESS_FOR_SMOOTH if any(graph.smooth) else _HOPELESS)
        bounds.tighten_layers(steps=4 + min(level, 4)).beta_crown(budget)


def split_input(batch: Batch, budget: float) -> None:
    """Split each sample's region into at most `budget` boxes, and bound each by CROWN."""
    graph = bound_graph(batch.context, batch.dtype)
    branch_on_inputs(batch, budget, crown_minimiser(graph), graph.input_maps, batch.dtype)
