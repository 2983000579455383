"""Where a movable column's features jump, boxes that are cut there, and an attack across the jumps.

A "bin" is the stretch between two jumps. A value at which quantiles tie is a bin by itself.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from advaudit.core.curves import Quantiles
from advaudit.core.preprocessing import Feature, first_true
from advaudit.core.steps import Vector
from advaudit.core.verdicts import Method
from advaudit.engine.batch import Batch
from advaudit.engine.context import StageContext
from advaudit.families.pipeline.space import FeatureSpace, feature_space
from advaudit.threats.region import Region
from advaudit.threats.threat import FeatureBox

_MOST_CELLS = 64  # into which one box is cut
_INSIDE = 1 - 2**-30  # of the budget, which leaves room for the rounding of a distance
_FAR = 2.0**40  # a domain that starts beyond this is of no concern
_SWEEPS = 2  # of the attack, over all the bins


def bin_cuts(context: StageContext) -> dict[int, Tensor]:
    """For each binned column, the first raw value of each bin but the lowest, ascending."""
    found: dict[int, list[Vector]] = {}
    for numbering, members in context.tool(feature_space).bins.items():
        if numbering.direction and (bins := len(next(iter(members.values())))) > 1:
            found.setdefault(numbering.column, []).append(_cuts(numbering, np.arange(1.0, bins)))
    for feature in context.tool(feature_space).moved.features:
        for at, step in enumerate(feature.steps):
            before = Feature(feature.column, feature.steps[:at])
            if isinstance(step, Quantiles) and before.direction and len(ties := step.ties):
                found.setdefault(feature.column, []).append(
                    _cuts(before, np.append(ties, np.nextafter(ties, np.inf)))
                )
    return {column: torch.from_numpy(np.unique(np.concatenate(cuts))) for column, cuts in found.items()}


def _cuts(feature: Feature, goals: Vector) -> Vector:
    """The raw values at which a monotone feature crosses the goals. Outside its domain it is below them."""
    reached = np.greater_equal if feature.direction > 0 else np.less
    return first_true(lambda cells: reached(feature.forward(cells), goals), len(goals))


def goals_of_attack(context: StageContext) -> list[tuple[int, float, float]]:
    """Stretches of a column that a gradient does not lead to: each bin, and the lower end of a domain."""
    cuts = context.tool(bin_cuts)
    goals = [(column, first, last) for column in cuts for first, last in _ends(cuts[column]).T.tolist()]
    for feature in context.tool(feature_space).moved.features:
        if not feature.is_reproducible and (end := _domain_start(feature)) > -_FAR:
            goals.append((feature.column, end, end))
    return goals


def _domain_start(feature: Feature) -> float:
    if np.isfinite(feature.forward(np.array([-_FAR]))).all():
        return -np.inf
    return float(first_true(lambda cells: np.isfinite(feature.forward(cells)) | (cells > _FAR), 1)[0])


def _ends(cuts: Tensor) -> Tensor:
    """(2, bins): the first and the last raw value in each bin."""
    beyond = cuts.new_tensor([torch.inf])
    return torch.stack([torch.cat([-beyond, cuts]), torch.cat([cuts.nextafter(-beyond), beyond])])


def split_at_bins(
    cuts: dict[int, Tensor], space: FeatureSpace, x: Tensor, region: Region
) -> tuple[Tensor, Region, FeatureBox]:
    """Cut each box into cells that lie in one bin of each column, as far as they stay few.

    Halving alone would never part two bins. Returns the box of each cell, its region and its raw ends.
    """
    box, owner = space.box(x, region), torch.arange(len(x), device=x.device)
    if not cuts:
        return owner, region, box
    lower, upper, counts = box.lower, box.upper, torch.ones_like(owner)
    for column, own in cuts.items():
        own = own.to(x.device)
        first, last = (
            torch.searchsorted(own, end[:, column].contiguous(), right=True) for end in (box.lower, box.upper)
        )
        is_cut = (last > first) & (counts * (last - first + 1) <= _MOST_CELLS)
        pieces = (last - first + 1).where(is_cut, 1)
        counts, repeats = counts * pieces, pieces[owner]
        parent = torch.repeat_interleave(repeats)
        piece = torch.arange(len(parent), device=x.device) - (repeats.cumsum(0) - repeats)[parent]
        owner, lower, upper = owner[parent], lower[parent], upper[parent]
        start, end = _ends(own)[:, first[owner] + piece]
        lower[:, column] = lower[:, column].maximum(start).where(is_cut[owner], lower[:, column])
        upper[:, column] = upper[:, column].minimum(end).where(is_cut[owner], upper[:, column])
    to_perturbation, whole = space.threat.input_map.to(x.dtype, x.device).inverse, region[owner]
    low, high = (to_perturbation(end - x[owner]).nan_to_num(0)[:, None] for end in (lower, upper))
    low, high = low - 2.0**-50 * low.abs(), high + 2.0**-50 * high.abs()
    high = high.minimum(whole.high)
    cells = replace(whole, low=low.maximum(whole.low).minimum(high), high=high)
    kept = ~cells.is_empty
    kept[0] = True  # which is harmless, and spares the provers an empty batch
    return owner[kept], cells[kept], box._replace(lower=lower[kept], upper=upper[kept])


def attack_bins(batch: Batch) -> None:
    """Coordinate descent, in which a binned column moves to the nearest point of each of its bins in turn."""
    model, threat, samples = batch.context.attack_model, batch.context.threat, batch.open
    x, y, eps = batch.x[samples], batch.y[samples], batch.eps[samples]
    region, box = batch.region(samples, torch.float64), threat.feature_box(x, eps)
    to_perturbation = threat.input_map.to(x.dtype, x.device).inverse

    def margin(points: Tensor) -> Tensor:
        return model.margins(model.gradients.scores(points.to(model.dtype)), y).amin(1).nan_to_num(torch.inf)

    def spending_the_rest(points: Tensor) -> Tensor:
        """The columns that have not moved yet go downhill with the rest of the budget."""
        used = to_perturbation(points - x).nan_to_num(0)[:, None]
        is_placed = (points - x).abs() > 0
        scores, pullback = model.gradients.linearise(points.to(model.dtype))
        rows = model.rule.pressure(scores, y, model.margins(scores, y).argmin(1))
        left = eps
        if box.order != torch.inf:
            left = (eps**box.order - region.norm(used).flatten() ** box.order).clamp(min=0) ** (1 / box.order)
        rest = threat.region(x, left, torch.float64)
        step = rest.minimise(model.gradient(pullback, rows).double() * ~is_placed[:, None], exact=True)[1][
            :, 0
        ]
        moved = threat.input_map.to(x.dtype, x.device).perturb(x, step.nan_to_num(0) * _INSIDE)
        return points.where(is_placed, moved)

    ends = batch.context.tool(goals_of_attack)
    placed, best, lowest = x.clone(), x.clone(), torch.full_like(eps, torch.inf)
    for column, first, last in ends * _SWEEPS:
        batch.context.check()
        cell = x[:, column].clamp(first, last)
        if box.whole[column]:
            count = cell * box.steps_per_unit
            cell = torch.where(cell > x[:, column], count.ceil(), count.floor()) / box.steps_per_unit
        possible = (box.lower[:, column] <= cell) & (cell <= box.upper[:, column])
        if not possible.any():
            continue
        for start in (placed, x):  # under ℓ2 and ℓ1 a bin may be in reach only once the others give way
            tried = start.clone()
            tried[:, column] = cell.where(possible, start[:, column])
            points = spending_the_rest(tried)
            points = threat.representable(x.cpu(), points.cpu(), batch.context.model.dtype).to(x.device)
            reached, affordable = margin(points), threat.allows(x.cpu(), points.cpu(), eps.cpu()).to(x.device)
            better = affordable & (reached < lowest)
            placed[better] = tried[better]
            best[better], lowest[better] = points[better], reached[better].to(lowest)
    batch.offer_points(samples, best, Method.FULL_ATTACK)
