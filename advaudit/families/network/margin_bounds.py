"""Proofs from one lower bound on a region's margins, and input splitting on top of such bounds.

Networks, linear models and kernel machines differ only in their Minimiser.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from advaudit.core.linear_maps import Linear
from advaudit.core.verdicts import Method
from advaudit.core.work import batch_size
from advaudit.engine.batch import Batch
from advaudit.engine.branch_budget import BranchBudget
from advaudit.engine.cascade import SMALLEST_SUBPROBLEM
from advaudit.engine.input_splitting import BoxBounds, split_inputs
from advaudit.families.network.crown.backward import finite
from advaudit.families.network.crown.graph import BoundGraph
from advaudit.families.network.crown.layer_bounds import LayerBounds
from advaudit.threats.region import Region

# Takes samples, their regions and rows. Returns lower bounds on rows·scores, and their slopes in the step.
Minimiser = Callable[[Tensor, Region, Tensor], tuple[Tensor, Tensor]]

FEW_FEATURES = 16  # up to so many, splitting the input always pays
FEWEST_BOXES = 16


def crown_minimiser(graph: BoundGraph, exact: bool = False) -> Minimiser:
    """One pass of CROWN. With `exact`, the last linear function is minimised exactly, which takes longer."""
    return partial(_crown_minimum, graph, exact)


def _crown_minimum(
    graph: BoundGraph, exact: bool, x: Tensor, region: Region, rows: Tensor
) -> tuple[Tensor, Tensor]:
    bounds = LayerBounds.around(graph, x, region)
    bounds.propagate()
    form, offset = bounds.objective(rows)
    slopes, constant = bounds.relaxed.substitute(form)
    return finite(region.minimise(slopes, exact=exact)[0] + constant + offset), slopes


def bound_margins(
    batch: Batch, samples: Tensor, region: Region, minimise: Minimiser
) -> tuple[BoxBounds, Tensor]:
    """What one bound shows on each sample's region, and the number of its weakest margin row."""
    rule, x, y = batch.context.model.rule, batch.x[samples], batch.y[samples]
    margins, slopes = minimise(x, region, rule.rows(y))
    proven = rule.proves(lambda at, rows: minimise(x[at], region[at], rows)[0], margins, y)
    bound, weakest = margins.where(rule.contested(y), torch.inf).min(1)
    return BoxBounds(proven, bound, slopes[torch.arange(len(x)), weakest, None]), weakest


def open_chunks(batch: Batch) -> tuple[Tensor, ...]:
    """The open samples, in parts whose margin rows can all be bounded at once."""
    samples = batch.open
    return samples.split(_chunk_size(batch)) if len(samples) else ()


def _chunk_size(batch: Batch) -> int:
    model = batch.context.model
    return batch_size(model.function.width * (len(model.rule.classes) - 1), batch.x.device)


def affordable_boxes(allowance: int, relaxation_work: int) -> int:
    return allowance // max(relaxation_work, SMALLEST_SUBPROBLEM)


def branch_on_inputs(
    batch: Batch, budget: float, minimise: Minimiser, first_maps: Sequence[Linear], dtype: torch.dtype
) -> None:
    """Split each open sample's region into at most `budget` boxes. `first_maps` are those that read it."""
    samples = batch.open
    with batch.search(samples, budget, Method.INPUT_SPLITTING) as account:
        split_regions(batch, samples, account, minimise, first_maps, dtype)


def split_regions(
    batch: Batch,
    samples: Tensor,
    account: BranchBudget,
    minimise: Minimiser,
    first_maps: Sequence[Linear],
    dtype: torch.dtype,
) -> None:
    """Split the regions of `samples` for as long as `account` allows, which then says what is proven."""
    region = batch.region(samples, dtype)
    influence = sum(op.map(torch.abs).backward(region.low.new_ones(1, op.out_size)) for op in first_maps)

    def bound_boxes(at: Tensor, boxes: Region) -> BoxBounds:
        return bound_margins(batch, samples[at], boxes, minimise)[0]

    size = max(1, min(512, _chunk_size(batch) // 2))
    split_inputs(bound_boxes, region, torch.as_tensor(influence), account, size)
