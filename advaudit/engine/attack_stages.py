"""The stages that look for witnesses with gradients."""

import torch
from torch import Tensor

from advaudit.attacks.near_misses import jittered, linear_attacks
from advaudit.attacks.pgd import descend
from advaudit.attacks.search import BRIEF_RIVALS, BRIEF_STEPS, PASSES, search
from advaudit.core.function import ScoreFunction
from advaudit.core.verdicts import Method
from advaudit.core.work import batch_size
from advaudit.engine.batch import Batch
from advaudit.engine.gradient_free_stages import QUERIES, attack_masked

_NEAR = 0.1  # a near miss leaves at most this share of the clean margin
_REFINING_STEPS, _REFINING_STEP_SIZE = 8, 0.25  # of the descent from a near miss
_WORTH_ACCELERATING = 16  # gradients, since checking bfloat16 takes two
_MOST_JITTERS = 40  # random tries around a near miss
_JITTER_WORK = 2 * 10**8  # multiplications that those of one batch may take


def short_attack(batch: Batch, steps: int) -> None:
    """Run a few steps of PGD from each open sample, against its nearest rival."""
    follow(batch, batch.open, None, None, steps, Method.SHORT_ATTACK)


def follow(
    batch: Batch, samples: Tensor, starts: Tensor | None, which: Tensor | None, steps: int, method: str
) -> None:
    """Run PGD on margin rows `which` from `starts`, such as the minimisers of a relaxation."""
    model, size = batch.context.attack_model, _batch_size(batch)
    if len(samples) * steps >= _WORTH_ACCELERATING:
        model = model.fastest(batch.x[samples[:1]], batch.y[samples[:1]])
    for first in range(0, len(samples), size):
        part = slice(first, first + size)
        x, y = batch.x[samples[part]].to(model.dtype), batch.y[samples[part]]
        region = batch.region(samples[part], model.dtype)
        start = torch.zeros_like(region.low) if starts is None else region.project(starts[part].to(x.dtype))
        rows = None if which is None else which[part]
        found = descend(model, x, y, region, start, steps, rows, step_size=1.0)
        batch.offer(samples[part][found.promising], found.perturbation[found.promising], method)


def brief_attack(batch: Batch) -> None:
    """Run a few steps of PGD against each of the nearest rivals in turn."""
    model = batch.context.attack_model
    for samples in _parts(batch, batch.open):
        margins = model.margins(model.gradients.scores(batch.x[samples].to(model.dtype)), batch.y[samples])
        for which in margins.topk(min(BRIEF_RIVALS, margins.shape[1]), largest=False).indices.T:
            left = batch.still_open(samples)
            follow(batch, samples[left], None, which[left], BRIEF_STEPS, Method.FULL_ATTACK)


def full_attack(batch: Batch, passes: int) -> None:
    """Run targeted PGD with restarts, within `passes` gradients a sample, and refine the near misses.

    Where the gradients look masked, a search without them follows.
    """
    model, samples = batch.context.attack_model, batch.open
    x, y, region = batch.x[samples].to(model.dtype), batch.y[samples], batch.region(samples, model.dtype)

    def report(attacked: Tensor, perturbations: Tensor) -> None:
        batch.offer(samples[attacked], perturbations, Method.FULL_ATTACK)

    best = search(model, x, y, region, passes, batch.generator, _batch_size(batch), report)
    for part in _parts(batch, batch.still_open(samples).nonzero()[:, 0]):
        reached = model.margin_at(x[part], y[part], best[part])
        clean = model.margin_at(x[part], y[part], torch.zeros_like(best[part]))
        is_near = reached <= _NEAR * clean.abs() + model.rule.head.gap
        near = part[is_near | batch.obstructed[samples[part]]]
        _refine_near_misses(batch, samples[near], best[near], Method.FULL_ATTACK)
    left = batch.still_open(samples)
    attack_masked(batch, samples[left], best[left], QUERIES * passes // PASSES)


def linear_edges(batch: Batch) -> None:
    """Attack what an exact closed form leaves open, where only rounding and saturation can cause an error."""
    model = batch.context.attack_model
    for samples in _parts(batch, batch.open):
        x, y, region = batch.x[samples].to(model.dtype), batch.y[samples], batch.region(samples, model.dtype)
        best, lowest = torch.zeros_like(region.low), x.new_full((len(x),), torch.inf)
        for perturbations in linear_attacks(model, x, y, region):
            margin = model.margin_at(x, y, perturbations)
            better = margin < lowest
            best[better], lowest[better] = perturbations[better], margin[better]
        _refine_near_misses(batch, samples, best, Method.CLOSED_FORM_ATTACK)


def _refine_near_misses(batch: Batch, samples: Tensor, starts: Tensor, method: str) -> None:
    """Lower the margins as far as they go, and let the runtime judge those points and their neighbours."""
    if not len(samples):
        return
    model = batch.context.attack_model.without_early_stop
    x, y, region = batch.x[samples].to(model.dtype), batch.y[samples], batch.region(samples, model.dtype)
    best = descend(model, x, y, region, starts, _REFINING_STEPS, step_size=_REFINING_STEP_SIZE).perturbation
    batch.offer(samples, best, method)
    if batch.context.model.runtime is None:
        return
    for attempt in range(min(_MOST_JITTERS, 1 + _JITTER_WORK // (len(samples) * batch.context.work))):
        batch.context.check()
        left = batch.still_open(samples)
        batch.offer(samples[left], jittered(best[left], attempt, batch.generator), method)


def attack_batch_size(function: ScoreFunction, device: torch.device | str) -> int:
    """How many runs go at once. A wide model outgrows the cache anyway, and a few runs share its weights."""
    in_memory = batch_size(function.width // 16 + 1, device)
    return max(batch_size(function.width, device), min(function.efficient_batch, in_memory))


def _batch_size(batch: Batch) -> int:
    return attack_batch_size(batch.context.model.function, batch.x.device)


def _parts(batch: Batch, samples: Tensor) -> tuple[Tensor, ...]:
    return samples.split(_batch_size(batch)) if len(samples) else ()
