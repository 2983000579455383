"""Steps for the errors that the real-valued function does not make: those of rounding and of saturation."""

from collections.abc import Iterator

import torch
from torch import Tensor

from advaudit.attacks.descent import AttackModel
from advaudit.threats.region import Region

_RIVALS = 9


def corners(target: AttackModel, x: Tensor, y: Tensor, region: Region) -> Iterator[Tensor]:
    """The best step of the linearised model for each way of losing to one of the nearest rivals.

    A rival can overtake the true class. Behind a saturating head the two also tie when the rival reaches the
    ceiling, or when the true class reaches the floor.
    """
    rule, everyone = target.rule, torch.arange(len(x), device=x.device)
    scores, pullback = target.function.linearise(x)
    leads = rule.leads(scores, y)
    nearest = leads.topk(min(_RIVALS, leads.shape[1]), largest=False).indices.T
    rows = [rule.row(y, which) for which in nearest]
    if rule.saturates:
        single = rule.score_rows(y)
        rows += [single[:, 0], *(single[everyone, 1 + which] for which in nearest)]
    for row in rows:
        target.check()
        slopes = pullback(row.to(x.dtype))[:, None].nan_to_num(0, 0, 0)
        yield region.minimise(slopes if target.scale is None else slopes * target.scale, exact=True)[1]


def shaken(steps: Tensor, number: int, generator: torch.Generator) -> Tensor:
    """`steps` with each entry shortened a little, at random. They stay allowed and keep nearly their margin,
    while the runtime rounds them differently. Tries of successive `number` use different scales."""
    noise = torch.rand(steps.shape, generator=generator, dtype=torch.float32).to(steps)
    return steps * (1 - noise.pow_(3) * 4.0 ** -(1 + number % 5))
