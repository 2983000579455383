"""Where the separable dual runs in the cascade, and on which samples."""

from __future__ import annotations

import torch
from torch import Tensor

from advaudit.core.work import batch_size
from advaudit.engine.batch import Batch
from advaudit.families.network.dual.ascent import Schedule
from advaudit.families.network.dual.promise import Promise
from advaudit.families.network.dual.proofs import OpenDuals
from advaudit.families.network.open_bounds import OpenBounds

_BRIEF = Schedule(steps=8, slope_rate=0.12, decay=0.9)
_LONG = Schedule(steps=30, gives_up=False)
# Without CROWN's boxes the dual seldom certifies five times the Lipschitz radius, and hardly ever ten.
LIKELY_SHARE, POSSIBLE_SHARE = 0.2, 0.1
_CROWDED = 0.7  # from this `Promise.crowding` on, the balls add to linear relaxation
_NEAR, _NEAR_BRIEFLY = 0.8, 0.65  # relative gaps of CROWN that the dual may close
_BRANCHES = 0.35  # and those of the dual that branching may close
_BETTER = 0.8  # the dual takes over branching if it leaves at most this share of α-CROWN's shortfall


def without_relaxation(batch: Batch, least_share: float, budget: float | None = None) -> None:
    """The dual on boxes from the rows' lengths: briefly or, given a budget, at length and with branching."""
    promise, samples = batch.context.tool(Promise.of), batch.open
    size = batch_size(promise.network.width, samples.device)
    likely = torch.cat([promise.lipschitz_share(batch, part) for part in samples.split(size)]) >= least_share
    for part in samples[likely].split(size) if likely.any() else ():
        duals = OpenDuals.of(OpenBounds.on(batch, part, batch.dtype), blocks=budget is not None)
        # The proven norms can be well above the estimates. An infinite gap says nothing about the margin.
        duals = duals[
            ((duals.relative_gap <= 1 - least_share) | (duals.gaps == torch.inf).any(1)).nonzero()[:, 0]
        ]
        if budget is None:
            duals.ascend(_BRIEF)
        else:
            duals.ascend(_LONG, _BRANCHES).within(_BRANCHES).branch(budget)


def _promising(bounds: OpenBounds, near: float) -> Tensor:
    """Of samples with CROWN's bounds, those whose balls cut their boxes and whose proof is not far off."""
    none = bounds.samples[:0]
    if not len(bounds) or bounds.layer_bounds.graph.working.is_affine:
        return none
    promise = bounds.batch.context.tool(Promise.of)
    if not (crowded := promise.crowding(bounds.layer_bounds) >= _CROWDED).any():
        return none
    share = promise.lipschitz_share(bounds.batch, bounds.samples, bounds.layer_bounds.centres[-1][:, 0])
    return (crowded & ((bounds.relative_gap < near) | (share >= LIKELY_SHARE))).nonzero()[:, 0]


def wanted(bounds: OpenBounds, briefly: bool) -> Tensor:
    """The positions of the samples that the dual takes, briefly or at `standard` effort's length."""
    return _promising(bounds, _NEAR_BRIEFLY if briefly else _NEAR)


def briefly(bounds: OpenBounds) -> None:
    """A few steps on CROWN's boxes."""
    if len(promising := wanted(bounds, briefly=True)):
        OpenDuals.of(bounds[promising], blocks=True).ascend(_BRIEF)


def at_length(bounds: OpenBounds, budget: float, level: int) -> OpenBounds:
    """The dual and its branching, where it beats α-CROWN. Returns the samples that are left to β-CROWN.

    At `thorough` effort the two take turns, since neither is the better on every subproblem.
    """
    if (level % 2 == 0 and level) or not len(promising := _promising(bounds, 1.0 if level else _NEAR)):
        return bounds
    batch, shortfall = bounds.batch, torch.zeros_like(bounds.batch.eps)
    shortfall[bounds.samples] = -bounds.margins.amin(1)
    branches = 1.0 if level else _BRANCHES
    duals = OpenDuals.of(bounds[promising], blocks=True).ascend(_LONG, branches)
    duals = duals[(-duals.margins.amin(1) < _BETTER * shortfall[duals.samples]).nonzero()[:, 0]]
    taken = duals.samples
    batch.forecast[taken] = torch.inf
    duals = duals.within(branches)
    if len(duals):
        duals.tightened().branch(budget)
    return bounds[(batch.still_open(bounds.samples) & ~torch.isin(bounds.samples, taken)).nonzero()[:, 0]]
