"""The stages that prove an RBF support vector machine robust."""

from functools import partial

import torch
from torch import Tensor

from advaudit.core.verdicts import Method, Obstacle
from advaudit.engine.attack_stages import follow
from advaudit.engine.batch import Batch
from advaudit.engine.branch_budget import BranchBudget
from advaudit.engine.context import StageContext
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.kernel.prover import KernelProver
from advaudit.families.network.margin_bounds import (
    bound_margins,
    branch_on_inputs,
    open_chunks,
    split_regions,
)
from advaudit.threats.region import Region

_NEAR_MISS = 0.2  # a bound's shortfall, as a share of its distance from the clean margin
_NOTICEABLE = 2**-12  # the share of the clean margin from which rounding may be what stops a search


def _prover(context: StageContext) -> KernelProver:
    machine = context.model.function
    assert isinstance(machine, KernelMachine)
    return KernelProver.of(machine, context.threat.input_map, context.control.device)


def _minimise(
    context: StageContext, x: Tensor, region: Region, rows: Tensor, passes: int = 1, real_valued: bool = False
) -> tuple[Tensor, Tensor]:
    context.check()
    prover = context.tool(_prover)
    prover = prover.real_valued if real_valued else prover
    return prover.minimise(x, region, rows, passes, signs_only=not context.model.rule.saturates)


def relax(batch: Batch) -> None:
    """One bound on each region, with better tangents for the near misses, and an attack on the rest."""
    rule, machine = batch.context.model.rule, batch.context.tool(_prover).machine
    minimise = partial(_minimise, batch.context)
    for samples in open_chunks(batch):
        region = batch.region(samples, torch.float64)
        (proven, bound, slopes), weakest = bound_margins(batch, samples, region, minimise)
        batch.certify(samples[proven], Method.RELAXATION)
        clean = rule.margin(machine.forward(batch.x[samples]), batch.y[samples])
        batch.forecast[samples] = relative_gap = (bound / (bound - clean.clamp(min=0))).nan_to_num(1)
        corners = region[~proven].minimise(slopes[~proven])[1]
        follow(batch, samples[~proven], corners, weakest[~proven], 4, Method.CORNER_ATTACK)
        near = batch.still_open(samples) & (relative_gap < _NEAR_MISS)
        if near.any():
            tighter, _ = bound_margins(batch, samples[near], region[near], partial(minimise, passes=3))
            batch.certify(samples[near][tighter.proven], Method.OPTIMISED_RELAXATION)
        if len(close := _within_rounding(batch, samples, -bound)):
            real = partial(minimise, passes=3, real_valued=True)
            holds = bound_margins(batch, close, batch.region(close, torch.float64), real)[0].proven
            batch.obstruct(close[holds], Obstacle.ROUNDING)


def split_input(batch: Batch, budget: float) -> None:
    """Split each sample's region into at most `budget` boxes."""
    prover, rule = batch.context.tool(_prover), batch.context.model.rule
    branch_on_inputs(batch, budget, partial(_minimise, batch.context), [prover.front], torch.float64)
    for samples in open_chunks(batch):
        clean = rule.margin(prover.machine.forward(batch.x[samples]), batch.y[samples])
        if len(close := _within_rounding(batch, samples, _NOTICEABLE * clean.abs())):
            account = BranchBudget(len(close), budget, lambda at, _: at[:0], close.device)
            real = partial(_minimise, batch.context, real_valued=True)
            split_regions(batch, close, account, real, [prover.front], torch.float64)
            batch.obstruct(close[account.proven], Obstacle.ROUNDING)


def _within_rounding(batch: Batch, samples: Tensor, amounts: Tensor) -> Tensor:
    """The open ones of `samples` for which the runtime's rounding may move a margin by their amount."""
    left = batch.still_open(samples)
    if not left.any():
        return samples[left]
    error = batch.context.tool(_prover).machine.score_error(batch.x[samples[left]]).amax(1)
    return samples[left][amounts[left] <= 4 * error]
