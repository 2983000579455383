"""The stages that prove an RBF support vector machine robust."""

from functools import partial

import torch
from torch import Tensor

from advaudit.core.verdicts import Method
from advaudit.engine.attack_stages import follow
from advaudit.engine.batch import Batch
from advaudit.engine.context import StageContext
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.kernel.tangents import KernelProver
from advaudit.families.network.margin_bounds import bound_margins, branch_on_inputs, open_chunks
from advaudit.threats.region import Region

_NEAR_MISS = 0.2  # a bound's shortfall, as a share of its distance from the clean margin


def _prover(context: StageContext) -> KernelProver:
    machine = context.model.function
    assert isinstance(machine, KernelMachine)
    return KernelProver.of(machine, context.threat.input_map, context.control.device)


def _minimise(
    context: StageContext, x: Tensor, region: Region, rows: Tensor, passes: int = 1
) -> tuple[Tensor, Tensor]:
    context.check()
    return context.tool(_prover).minimise(x, region, rows, passes)


def relax(batch: Batch) -> None:
    """Tangents and chords, with better tangents for the near misses, and an attack on the rest."""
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


def split_input(batch: Batch, budget: float) -> None:
    """Split each sample's region into at most `budget` boxes."""
    front = batch.context.tool(_prover).front
    branch_on_inputs(batch, budget, partial(_minimise, batch.context), [front], torch.float64)
