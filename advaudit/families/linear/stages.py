"""The stages that decide an affine model."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from advaudit.core.head import Head
from advaudit.core.rules import ArgMax, Votes
from advaudit.core.verdicts import Method, Obstacle
from advaudit.engine.attack_stages import linear_edges
from advaudit.engine.batch import Batch
from advaudit.engine.context import StageContext
from advaudit.families.linear.votes import branch_on_votes
from advaudit.families.network.crown.graph import BoundGraph
from advaudit.families.network.crown.infeasibility import prove_infeasible
from advaudit.families.network.crown.layer_bounds import LayerBounds
from advaudit.families.network.margin_bounds import (
    bound_margins,
    branch_on_inputs,
    crown_minimiser,
    open_chunks,
)
from advaudit.families.network.tools import bound_graph


def margins_decide(context: StageContext) -> bool:
    """Whether a margin that can fall below zero on the region is enough for an error."""
    rule = context.model.rule
    return not (isinstance(rule, Votes) or rule.targets is not None or context.threat.has_whole_numbers)


def closed_form(batch: Batch) -> None:
    """Minimise each margin over the region: first by a quick bound, and exactly for the close calls."""
    graph = bound_graph(batch.context, torch.float64)
    for exact in (False, True):
        for samples in open_chunks(batch):
            region = batch.region(samples, torch.float64)
            (proven, _, slopes), _ = bound_margins(batch, samples, region, crown_minimiser(graph, exact))
            batch.certify(samples[proven], Method.CLOSED_FORM)
            worst = region[~proven].minimise(slopes[~proven], exact=exact)[1]
            batch.offer(samples[~proven], worst, Method.CLOSED_FORM_ATTACK)
    if margins_decide(batch.context):
        linear_edges(batch)
    for samples in open_chunks(batch):
        batch.obstruct(samples[_holds_without_head(batch, graph.real_valued, samples)], Obstacle.ROUNDING)
        batch.obstruct(samples[_holds_without_head(batch, graph, samples)], Obstacle.SATURATION)


def _holds_without_head(batch: Batch, graph: BoundGraph, samples: Tensor) -> Tensor:
    """Whether the scores themselves, before any sigmoid or softmax, are sure to give the right class."""
    rule, x, y = replace(batch.context.model.rule, head=Head()), batch.x[samples], batch.y[samples]
    region, minimise = batch.region(samples, torch.float64), crown_minimiser(graph, exact=True)

    def lowest(at: Tensor | slice, rows: Tensor) -> Tensor:
        return minimise(x[at], region[at], rows)[0]

    return rule.proves(lowest, lowest(slice(None), rule.rows(y)), y)


def branch_on_duels(batch: Batch, budget: float) -> None:
    """Decide a one-vs-one vote with at most `budget` linear programs a sample."""
    rule, graph = batch.context.model.rule, bound_graph(batch.context, torch.float64)
    assert isinstance(rule, Votes)
    for sample in batch.open[:, None]:

        def is_witness(perturbation: Tensor, sample: Tensor = sample) -> bool:
            return bool(batch.probe(sample, perturbation, Method.BRANCHING_ATTACK))

        bounds = LayerBounds.around(graph, batch.x[sample], batch.region(sample, torch.float64))
        bounds.propagate()
        proven, batch.stuck[sample] = branch_on_votes(bounds, rule, batch.y[sample], budget, is_witness)
        if proven:
            batch.certify(sample, Method.BRANCHING)


def solve_targets(batch: Batch) -> None:
    """Decide by linear programs whether a target can have the highest score of all."""
    rule, graph = batch.context.model.rule, bound_graph(batch.context, torch.float64)
    assert isinstance(rule, ArgMax)
    for sample in batch.open[:, None]:
        region = batch.region(sample, torch.float64)
        bounds = LayerBounds.around(graph, batch.x[sample], region)
        bounds.propagate()
        gaps = rule.target_gaps(partial(_lowest, bounds), batch.y[sample])[0]
        proven = True
        for rows, needed in zip(-rule.rows(sample.new_tensor(rule.targets)), gaps, strict=True):
            if not batch.still_open(sample) or (_lowest(bounds, rows[None])[0] > needed).any():
                continue
            beaten, usable = False, needed.isfinite()
            if usable.any():
                slopes, heights = _lower_lines(bounds, rows[None, usable])
                beaten, best = prove_infeasible(slopes[0], heights[0] - needed[usable], region, graph.check)
                if not beaten:
                    batch.offer(sample, best, Method.CLOSED_FORM_ATTACK)
            proven &= beaten
        if proven:
            batch.certify(sample, Method.CLOSED_FORM)


def _lower_lines(bounds: LayerBounds, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The slopes and heights of affine functions of the perturbation that lie below rows·scores."""
    form, offset = bounds.objective(rows)
    slopes, constant = bounds.relaxed.substitute(form)
    return slopes, offset + constant


def _lowest(bounds: LayerBounds, rows: Tensor) -> Tensor:
    slopes, heights = _lower_lines(bounds, rows)
    return bounds.region.minimise(slopes, exact=True)[0] + heights


def split_whole_numbers(batch: Batch, budget: float) -> None:
    """Split each sample's grid into at most `budget` boxes, and bound each by the closed form."""
    graph = bound_graph(batch.context, torch.float64)
    branch_on_inputs(batch, budget, crown_minimiser(graph, exact=True), graph.input_maps, torch.float64)
