"""The stages that bound a model's margins in one go: closed forms, kernels, and boxes of the input."""

from dataclasses import replace

import torch
from torch import Tensor

from advaudit.core.head import Head
from advaudit.core.rules import Votes
from advaudit.core.verdicts import Method, Obstacle
from advaudit.core.work import batch_size
from advaudit.engine.attack_stages import follow, linear_edges
from advaudit.engine.batch import Batch
from advaudit.engine.input_splitting import Judged, split_inputs
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.linear.votes import branch_on_votes
from advaudit.families.network.crown.backward import finite
from advaudit.families.network.crown.graph import Graph
from advaudit.families.network.crown.layer_bounds import LayerBounds
from advaudit.threats.region import Region

_NEAR = 0.2  # a bound's shortfall, as a share of its distance from the clean margin


def _minimise(batch: Batch, x: Tensor, region: Region, rows: Tensor, passes: int) -> tuple[Tensor, Tensor]:
    """Lower bounds on rows·scores, and their slopes in the step. More passes give tighter bounds."""
    context = batch.context
    if isinstance(context.model.function, KernelMachine):
        context.check()
        return context.kernel.minimise(x, region, rows, passes)
    return _relaxed_minimum(context.graph(region.low.dtype), x, region, rows, passes)


def _relaxed_minimum(
    graph: Graph, x: Tensor, region: Region, rows: Tensor, passes: int
) -> tuple[Tensor, Tensor]:
    enclosure = LayerBounds.around(graph, x, region)
    enclosure.propagate()
    form, offset = enclosure.objective(rows)
    slopes, constant = enclosure.relaxed.substitute(form)
    return finite(region.minimise(slopes, exact=passes > 1)[0] + constant + offset), slopes


def _judge(batch: Batch, samples: Tensor, region: Region, passes: int) -> tuple[Judged, Tensor]:
    """The verdict of one bound on each sample's region, and the number of its weakest row."""
    rule, x, y = batch.context.model.rule, batch.x[samples], batch.y[samples]
    margins, slopes = _minimise(batch, x, region, rule.rows(y), passes)
    proven = rule.proves(lambda at, rows: _minimise(batch, x[at], region[at], rows, passes)[0], margins, y)
    bound, which = margins.min(1)
    return Judged(proven, bound, slopes[torch.arange(len(x)), which, None]), which


def _size(batch: Batch) -> int:
    model = batch.context.model
    return batch_size(model.function.width * (len(model.rule.classes) - 1), batch.x.device)


def closed_form(batch: Batch) -> None:
    """An affine model's worst step is known. Only close calls need the exact one."""
    for passes in (1, 2):
        for samples in batch.open.split(_size(batch)) if len(batch.open) else ():
            region = batch.region(samples, torch.float64)
            (proven, _, slopes), _ = _judge(batch, samples, region, passes)
            batch.certify(samples[proven], Method.CLOSED_FORM)
            steps = region[~proven].minimise(slopes[~proven], exact=passes > 1)[1]
            batch.offer(samples[~proven], steps, Method.CLOSED_FORM_ATTACK)
    if not isinstance(batch.context.model.rule, Votes):
        linear_edges(batch)
    graph = batch.context.graph(torch.float64)
    for samples in batch.open.split(_size(batch)) if len(batch.open) else ():
        batch.obstruct(samples[_holds_without_head(batch, graph.real_valued, samples)], Obstacle.ROUNDING)
        batch.obstruct(samples[_holds_without_head(batch, graph, samples)], Obstacle.SATURATION)


def _holds_without_head(batch: Batch, graph: Graph, samples: Tensor) -> Tensor:
    """Whether an affine model's scores are sure to give the right class."""
    rule, x, y = replace(batch.context.model.rule, head=Head()), batch.x[samples], batch.y[samples]
    region = batch.region(samples, torch.float64)

    def lowest(at: Tensor | slice, rows: Tensor) -> Tensor:
        return _relaxed_minimum(graph, x[at], region[at], rows, 2)[0]

    return rule.proves(lowest, lowest(slice(None), rule.rows(y)), y)


def bound_kernel(batch: Batch) -> None:
    """Tangents and chords, with better tangents for the near misses, and an attack on the rest."""
    model = batch.context.model
    for samples in batch.open.split(_size(batch)):
        region = batch.region(samples, torch.float64)
        (proven, bound, slopes), which = _judge(batch, samples, region, 1)
        batch.certify(samples[proven], Method.RELAXATION)
        clean = model.rule.margin(batch.context.kernel.machine.forward(batch.x[samples]), batch.y[samples])
        batch.forecast[samples] = fall = (bound / (bound - clean.clamp(min=0))).nan_to_num(1)
        corners = region[~proven].minimise(slopes[~proven])[1]
        follow(batch, samples[~proven], corners, which[~proven], 4, Method.CORNER_ATTACK)
        if (near := batch.still_open(samples) & (fall < _NEAR)).any():
            proven = _judge(batch, samples[near], region[near], 3)[0].proven
            batch.certify(samples[near][proven], Method.OPTIMISED_RELAXATION)


def branch_on_duels(batch: Batch, budget: float) -> None:
    """For a linear one-vs-one model: at most `budget` linear programs a sample."""
    rule = batch.context.model.rule
    assert isinstance(rule, Votes)
    for sample in batch.open[:, None]:

        def errs(step: Tensor, sample: Tensor = sample) -> bool:
            return bool(batch.probe(sample, step, Method.BRANCHING_ATTACK))

        enclosure = LayerBounds.around(
            batch.context.graph(torch.float64), batch.x[sample], batch.region(sample, torch.float64)
        )
        enclosure.propagate()
        proven, batch.stuck[sample] = branch_on_votes(enclosure, rule, batch.y[sample], budget, errs)
        batch.certify(sample[: int(proven)], Method.BRANCHING)


def branch_on_inputs(batch: Batch, budget: float) -> None:
    """Split each sample's region into at most `budget` boxes."""
    function, samples = batch.context.model.function, batch.open
    kernel = isinstance(function, KernelMachine)
    region = batch.region(samples, torch.float64 if kernel else batch.dtype)
    terms = [batch.context.kernel.front] if kernel else batch.context.graph(region.low.dtype).entries
    influence = sum(op.map(torch.abs).backward(region.low.new_ones(1, op.out_size)) for op in terms)

    def judge(at: Tensor, boxes: Region) -> Judged:
        return _judge(batch, samples[at], boxes, 1)[0]

    with batch.search(samples, budget, Method.INPUT_SPLITTING) as ledger:
        split_inputs(judge, region, torch.as_tensor(influence), ledger, max(1, min(512, _size(batch) // 2)))
