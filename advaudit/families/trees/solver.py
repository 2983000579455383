"""Put the threat's question about some samples to the compiled search."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from advaudit.engine.context import Expired, StageContext
from advaudit.families.trees.layout import Layout, with_float32_inputs
from advaudit.families.trees.model import TreeEnsemble
from advaudit.families.trees.search import SAFE, UNFINISHED, search
from advaudit.families.trees.ties import tie_winner
from advaudit.families.trees.workspace import Query, allocate

_POLL = 0.05  # seconds


class Answers(NamedTuple):
    """One entry for each sample."""

    result: Tensor  # as in `search`
    points: Tensor  # the sample itself where none was found

    @property
    def safe(self) -> Tensor:
        return self.result == SAFE

    @property
    def found(self) -> Tensor:
        return self.result > UNFINISHED


def ensemble_of(context: StageContext) -> TreeEnsemble:
    assert isinstance(context.model.function, TreeEnsemble)
    return context.model.function


def solve(
    context: StageContext, x: Tensor, y: Tensor, eps: Tensor, allowance: float, float32_only: bool = False
) -> Answers:
    """Search each sample's allowed set for an error, with so many visits of nodes for each rival.

    The search stays within the model's domain, so SAFE is a proof only below `radii_in_domain`.
    With `float32_only`, features move only to float32 numbers, so SAFE is no proof.
    Samples that are not reached before time is up stay UNFINISHED.
    """
    x, y, eps = x.cpu(), y.cpu(), eps.cpu()
    layout = context.tool(_float32_layout) if float32_only else ensemble_of(context).layout
    query = _query(context, x, y, eps)
    work, results, points = allocate(layout, query), np.full(len(x), UNFINISHED, np.int8), query.x.copy()
    with _stopping(context, work.stop):
        search(layout, query, work, float(allowance), results, points)
    return Answers(torch.from_numpy(results), torch.from_numpy(points))


def radii_in_domain(context: StageContext, x: Tensor, eps: Tensor) -> Tensor:
    """∞ where no step before the trees fails within ε, and otherwise an ε below which none does."""
    x, eps, domain = x.cpu(), eps.cpu(), ensemble_of(context).domain
    if not domain.cuts:
        return torch.full_like(eps, torch.inf)
    box, (lowest, highest) = (
        context.threat.feature_box(x, eps),
        map(torch.from_numpy, domain.around(x.numpy())),
    )
    down, up = (
        (x - lowest).where(box.lower < lowest, torch.inf),
        (highest - x).where(box.upper > highest, torch.inf),
    )
    return (down.minimum(up) * box.costs).amin(1).mul_(1 - 2.0**-48).clamp_(min=0)


def _float32_layout(context: StageContext) -> Layout:
    return with_float32_inputs(ensemble_of(context).layout)


def _query(context: StageContext, x: Tensor, y: Tensor, eps: Tensor) -> Query:
    threat, rule = context.threat, context.model.rule
    box = threat.feature_box(x, eps)
    if (domain := ensemble_of(context).domain).cuts:
        lowest, highest = map(torch.from_numpy, domain.around(x.numpy()))
        box = box._replace(lower=box.lower.maximum(lowest), upper=box.upper.minimum(highest))
    errors = threat.is_error(torch.arange(len(rule.classes)).expand(len(x), -1), y[:, None])
    if rule.saturates:  # the lead that any two scores in the box need
        least, most = ensemble_of(context).bounds(box.lower, box.upper)
        gap = rule.head.gaps(least.amin(1), most.amax(1), torch.zeros(len(x), dtype=torch.bool))
    else:
        gap = torch.full_like(eps, rule.head.gap)
    return Query(
        x=_array(x),
        lower=_array(box.lower),
        upper=_array(box.upper),
        eps=_array(eps),
        reach=_array(threat.reach),
        whole=_array(box.whole),
        steps_per_unit=float(box.steps_per_unit),
        order=float(box.order),
        errors=_array(errors),
        gap=_array(gap),
        ties=tie_winner(rule),
    )


def _array(values: Tensor) -> NDArray[Any]:
    """numba would compile anew for another order in memory."""
    return np.ascontiguousarray(values.numpy())


@contextmanager
def _stopping(context: StageContext, stop: NDArray[np.bool_]) -> Iterator[None]:
    """Set `stop[0]` when the run is over. Compiled code can read that, though it cannot ask the context."""
    done = threading.Event()

    def watch() -> None:
        try:
            while not done.wait(_POLL):
                context.check()
        except Expired:
            stop[0] = True

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
