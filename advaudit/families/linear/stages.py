"""The stages that decide an affine model."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from advaudit.core.head import Head
from advaudit.core.rules import ArgMax, Rule
from advaudit.core.verdicts import Method, Obstacle
from advaudit.core.votes import Votes
from advaudit.core.work import batch_size
from advaudit.engine.attack_stages import linear_edges
from advaudit.engine.batch import Batch
from advaudit.engine.context import StageContext
from advaudit.families.linear.lines import AffineScores, weight_matrix
from advaudit.families.linear.votes import branch_on_votes, settled_duels
from advaudit.families.network.crown.graph import BoundGraph
from advaudit.families.network.crown.infeasibility import prove_infeasible
from advaudit.families.network.margin_bounds import (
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
    rule = batch.context.model.rule
    for exact in (False, True):
        for samples in _chunks(batch, graph):
            region = batch.region(samples, torch.float64)
            proven, slopes = _prove(batch, graph, rule, samples, exact)
            batch.certify(samples[proven], Method.CLOSED_FORM)
            worst = region[~proven].minimise(slopes[~proven], exact=exact)[1]
            batch.offer(samples[~proven], worst, Method.CLOSED_FORM_ATTACK)
    if margins_decide(batch.context):
        linear_edges(batch)
    # Without its head, the rule speaks of the scores themselves, before any sigmoid or softmax.
    headless = replace(rule, head=Head())
    excuses = [(graph.real_valued, Obstacle.ROUNDING)]
    if headless != rule:
        excuses.append((graph, Obstacle.SATURATION))
    for samples in _chunks(batch, graph):
        for network, obstacle in excuses:
            batch.obstruct(samples[_prove(batch, network, headless, samples, exact=True)[0]], obstacle)


def _chunks(batch: Batch, graph: BoundGraph) -> tuple[Tensor, ...]:
    """The open samples, in larger parts where the rule asks for no rows to be written out."""
    rule, function, samples = batch.context.model.rule, batch.context.model.function, batch.open
    writes_rows = isinstance(rule, ArgMax) and (rule.saturates or rule.targets is not None)
    if writes_rows or weight_matrix(graph) is None or not len(samples):
        return open_chunks(batch)
    width = function.in_size * (len(rule.classes) - 1) + 16 * function.out_size
    return tuple(samples.split(batch_size(width, samples.device)))


def _prove(
    batch: Batch, graph: BoundGraph, rule: Rule, samples: Tensor, exact: bool
) -> tuple[Tensor, Tensor]:
    """Which samples are proven, and the slopes (samples, 1, features) of each one's weakest margin."""
    y, region = batch.y[samples], batch.region(samples, torch.float64)
    scores = AffineScores.around(graph, batch.x[samples], region)

    lines = scores.below_margins(rule, y)
    margins = lines.lowest(region, exact)
    if isinstance(rule, Votes):
        proven = (margins > 0).all(1)
        for at in (~proven).nonzero():
            first, second = settled_duels(AffineScores(scores.bounds[at]), exact)[1].double().view(2, 1, -1)
            proven[at] = rule.is_safe(first, -second, y[at])
    else:
        proven = rule.proves(
            lambda at, rows: AffineScores(scores.bounds[at]).below(rows).lowest(region[at], exact), margins, y
        )
    weakest = margins.where(rule.contested(y), torch.inf).argmin(1)
    return proven, lines.slopes[torch.arange(len(y)), weakest, None]


def branch_on_duels(batch: Batch, budget: float) -> None:
    """Decide a one-vs-one vote with at most `budget` linear programs a sample."""
    rule, graph = batch.context.model.rule, bound_graph(batch.context, torch.float64)
    assert isinstance(rule, Votes)
    for sample in batch.open[:, None]:

        def is_witness(perturbation: Tensor, sample: Tensor = sample) -> bool:
            return bool(batch.probe(sample, perturbation, Method.BRANCHING_ATTACK))

        scores = AffineScores.around(graph, batch.x[sample], batch.region(sample, torch.float64))
        proven, batch.stuck[sample] = branch_on_votes(scores, rule, batch.y[sample], budget, is_witness)
        if proven:
            batch.certify(sample, Method.BRANCHING)


def solve_targets(batch: Batch) -> None:
    """Decide by linear programs whether a target can have the highest score of all."""
    rule, graph = batch.context.model.rule, bound_graph(batch.context, torch.float64)
    assert isinstance(rule, ArgMax)
    for sample in batch.open[:, None]:
        region = batch.region(sample, torch.float64)
        scores = AffineScores.around(graph, batch.x[sample], region)
        gaps = rule.target_gaps(partial(_lowest, scores), batch.y[sample])[0]
        proven = True
        for rows, needed in zip(-rule.rows(sample.new_tensor(rule.targets)), gaps, strict=True):
            if not batch.still_open(sample) or (_lowest(scores, rows[None])[0] > needed).any():
                continue
            beaten, usable = False, needed.isfinite()
            if usable.any():
                slopes, heights = scores.below(rows[None, usable])
                beaten, best = prove_infeasible(slopes[0], heights[0] - needed[usable], region, graph.check)
                if not beaten:
                    batch.offer(sample, best, Method.CLOSED_FORM_ATTACK)
            proven &= beaten
        if proven:
            batch.certify(sample, Method.CLOSED_FORM)


def _lowest(scores: AffineScores, rows: Tensor) -> Tensor:
    return scores.below(rows).lowest(scores.bounds.region, exact=True)


def split_whole_numbers(batch: Batch, budget: float) -> None:
    """Split each sample's grid into at most `budget` boxes, and bound each by the closed form."""
    graph = bound_graph(batch.context, torch.float64)
    branch_on_inputs(batch, budget, crown_minimiser(graph, exact=True), graph.input_maps, torch.float64)
