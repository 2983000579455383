"""Perturbations for the errors that rounding and saturation cause, which the real-valued function lacks."""

from collections.abc import Iterator

import torch
from torch import Tensor

from advaudit.attacks.model import AttackModel
from advaudit.threats.region import Region

_RIVALS = 9


def linear_attacks(model: AttackModel, x: Tensor, y: Tensor, region: Region) -> Iterator[Tensor]:
    """Yield the linearised model's best perturbation, as FGSM does, for each way of losing to a near rival.

    A rival can overtake the true class. Behind a saturating head the two also tie when the rival reaches the
    ceiling, or when the true class reaches the floor.
    """
    rule, samples = model.rule, torch.arange(len(x), device=x.device)
    scores, pullback = model.gradients.linearise(x)
    margins = model.margins(scores, y)
    nearest = margins.topk(min(_RIVALS, margins.shape[1]), largest=False).indices.T
    rows = [rule.row(y, which) for which in nearest]
    if rule.saturates:
        single = rule.score_rows(y)
        rows += [single[:, 0], *(single[samples, 1 + which] for which in nearest)]
    for row in rows:
        model.check()
        yield region.minimise(model.gradient(pullback, row), exact=True)[1]


def jittered(perturbations: Tensor, attempt: int, generator: torch.Generator) -> Tensor:
    """Shorten each entry a little, at random, on a scale that cycles with `attempt`.

    The perturbations stay allowed and nearly keep their margin, while the runtime rounds them differently.
    """
    noise = torch.rand(perturbations.shape, generator=generator, dtype=torch.float32).to(perturbations)
    return perturbations * (1 - noise.pow_(3) * 4.0 ** -(1 + attempt % 5))
