"""The stages that look for witnesses without gradients."""

from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.attacks.gradient_free import Oracle, lower_margins, shrink_errors
from advaudit.attacks.proposals import Image, Proposals
from advaudit.core.function import DifferentiableFunction
from advaudit.core.verdicts import Method
from advaudit.core.work import batch_size
from advaudit.engine.batch import Batch

QUERIES, SHORT_QUERIES = 5000, 100  # for each sample; Square gets as many in AutoAttack

_QUERIES_PER_FEATURE, _FEWEST_QUERIES = 100, 1600  # a short row needs fewer
_TRIES = 8  # proposals at each step for a row of a table, which make fewer and larger calls to the runtime
_STEP_OVERHEAD = 2 * 10**7  # what a step costs beside the model's passes, in multiplications
_RESTARTS = 4  # for a row of a table
_FLAT = 0.7  # scores are no guide where this share of the proposals leaves them unchanged
_PROBE_QUERIES, _TRIAL_QUERIES = 16, 200
_MANY_FEATURES = 100  # with so many, a true gradient does far better than the probe


class _Search(NamedTuple):
    oracle: Oracle
    proposals: Proposals
    tries: int


def gradient_free_attack(batch: Batch, queries: int, samples: Tensor | None = None) -> None:
    """Spend up to `queries` on a sample following the scores, and as many on labels where those are flat."""
    oracle, proposals, tries = _search(batch)
    samples = (batch.open if samples is None else samples).cpu()
    restarts = 1
    if proposals.image is None and queries > _FEWEST_QUERIES:
        queries = min(queries, max(_FEWEST_QUERIES, _QUERIES_PER_FEATURE * oracle.x.shape[1]))
        restarts = _RESTARTS if oracle.x.shape[1] < _MANY_FEATURES else 1

    def left(samples: Tensor) -> Tensor:
        return samples[batch.still_open(samples.to(batch.x.device)).cpu()]

    if not len(samples):
        return
    if proposals.image is not None and queries > SHORT_QUERIES:
        # While a step is mostly overhead, further proposals are free, and each is worth a part of a step.
        tries = max(1, min(_TRIES, _STEP_OVERHEAD // (len(samples) * batch.context.work)))
        queries = int(queries * tries**0.5)
    flat = lower_margins(oracle, proposals, samples, SHORT_QUERIES // tries, tries).flat
    if queries <= SHORT_QUERIES:
        return
    for _ in range(restarts):
        if len(at := left(samples[flat >= _FLAT])):
            shrink_errors(oracle, proposals, at, queries // (tries * restarts), tries)
        # On a row of a table, a walk across a plateau soon reaches its edge.
        if len(at := left(samples if proposals.image is None else samples[flat < 0.95])):
            lower_margins(oracle, proposals, at, queries // (tries * restarts), tries)


def attack_masked(batch: Batch, samples: Tensor, perturbations: Tensor, queries: int) -> None:
    """Search without gradients where they look masked, given the best perturbations that gradients found.

    They look masked if they did not lower the margin, or if a few random tries do as well (Athalye et al.,
    2018). With many features a few tries reach less, so half as well earns a sample a longer trial. Masking
    comes from the model, so once that trial shows it for one sample, the others get the trial too.
    """
    if not len(samples):
        return
    oracle, proposals, tries = _search(batch)
    at, perturbations = samples.cpu(), perturbations.cpu()
    clean = oracle.ask(at, torch.zeros_like(perturbations))
    by_gradient = clean - oracle.ask(at, perturbations)
    is_lowered = by_gradient > 0

    def keeps_up(asked: Tensor, trial: int, share: float) -> Tensor:
        """A mask of the asked samples on which so many random queries make this share of the progress."""
        found = asked.clone()
        if asked.any():
            reached = lower_margins(oracle, proposals, at[asked], max(2, trial // tries), tries).margin
            found[asked] = ~(clean[asked] - reached < share * by_gradient[asked])
        return found

    if oracle.x.shape[1] < _MANY_FEATURES:
        is_matched = keeps_up(is_lowered, _PROBE_QUERIES, 1.02)
    else:
        suspects = keeps_up(is_lowered, _PROBE_QUERIES, 0.5)
        if (is_matched := keeps_up(suspects, _TRIAL_QUERIES, 0.9)).any():
            is_matched |= keeps_up(is_lowered & ~suspects, _TRIAL_QUERIES, 0.9)
    masked = samples[(is_matched | ~is_lowered).to(samples.device)]
    gradient_free_attack(batch, queries, masked[batch.still_open(masked)])


def _search(batch: Batch) -> _Search:
    context, device = batch.context, batch.x.device
    function = context.model.function
    size = batch_size(function.width // 8 + 1, device)  # a forward pass keeps few of its values

    def evaluate(x: Tensor) -> Tensor:
        if context.gradients is None or not isinstance(function, DifferentiableFunction):
            return function.forward(x)
        model = context.attack_model  # the same function in float32
        return model.gradients.scores(x.to(device, model.dtype)).cpu()

    def offer(samples: Tensor, perturbations: Tensor) -> Tensor:
        samples = samples.to(device)
        batch.offer(samples, perturbations, Method.GRADIENT_FREE_ATTACK)
        return ~batch.still_open(samples).cpu()

    image = Image.of(context.model.input_shape)
    oracle = Oracle(
        scores=lambda x: torch.cat([evaluate(part) for part in x.split(size)]),
        rule=context.model.rule,
        threat=context.threat,
        x=batch.x.cpu(),
        y=batch.y.cpu(),
        eps=batch.eps.cpu(),
        dtype=torch.float32 if image else torch.float64,
        offer=offer,
        check=context.check,
    )
    return _Search(oracle, Proposals(image, batch.generator), 1 if image else _TRIES)
