"""The stages of a pipeline: those of the model behind it, input splitting, and an attack on bins."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from advaudit.core.linear_maps import diagonal
from advaudit.core.preprocessing import Feature, first_true
from advaudit.core.verdicts import Method
from advaudit.engine.batch import Batch
from advaudit.engine.context import GradientFactory, StageContext
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.kernel.tangents import KernelProver
from advaudit.families.network.margin_bounds import Minimiser, branch_on_inputs, crown_minimiser
from advaudit.families.network.tools import bound_graph
from advaudit.families.pipeline.model import PipelineFunction
from advaudit.families.pipeline.space import FeatureSpace, Mapped
from advaudit.threats.region import Region

_INSIDE = 1 - 2**-30  # of the budget, which leaves room for the rounding of a distance
_SWEEPS = 2  # of the attack on bins, over all their columns


def feature_space(context: StageContext) -> FeatureSpace:
    function = context.model.function
    assert isinstance(function, PipelineFunction)
    return FeatureSpace(function.preprocessing, context.threat)


def inner_context(context: StageContext, gradients: GradientFactory | None) -> StageContext:
    """The run as the family of the model behind the preprocessing sees it."""
    function = context.model.function
    assert isinstance(function, PipelineFunction)
    model = replace(context.model, function=function.inner, runtime=None, columns=None)
    inner = StageContext(model, context.tool(feature_space).inner_threat, context.control, gradients)
    inner.check = context.check  # type: ignore[method-assign]
    return inner


class _FeatureBatch(Batch):
    """A batch's samples as features. It shares the batch's verdicts, and witnesses are confirmed there."""

    def __init__(self, raw: Batch, context: StageContext) -> None:
        vars(self).update(vars(raw))
        self._raw, self._mapped, self.context = raw, dict[torch.dtype, Mapped](), context
        self.x, _, self._defined = self._in(torch.float64)

    def _in(self, dtype: torch.dtype) -> Mapped:
        if dtype not in self._mapped:
            raw, space = self._raw, self._raw.context.tool(feature_space)
            region = raw.region(torch.arange(len(raw.x), device=raw.x.device), torch.float64)
            self._mapped[dtype] = space.region(raw.x, region, dtype)
        return self._mapped[dtype]

    def _to_raw(self, samples: Tensor, changes: Tensor) -> Tensor:
        ties = self._in(torch.float64).region.ties
        assert ties is not None
        return ties[samples].to_raw(changes)

    def region(self, samples: Tensor, dtype: torch.dtype) -> Region:
        return self._in(dtype).region[samples]

    def certify(self, samples: Tensor, method: str) -> None:
        self._raw.certify(samples[self._defined[samples]], method)

    def certify_radii(self, samples: Tensor, radii: Tensor, method: str) -> None:
        """A radius among the features says nothing about the raw columns."""

    def offer(self, samples: Tensor, perturbations: Tensor, method: str) -> None:
        self._raw.offer(samples, self._to_raw(samples, perturbations), method)

    def offer_points(self, samples: Tensor, points: Tensor, method: str, eps: Tensor | None = None) -> None:
        changes = self.context.threat.input_map.to(points.dtype, points.device).inverse(
            points - self.x[samples]
        )
        self.offer(samples, changes[:, None], method)

    def probe(self, samples: Tensor, perturbations: Tensor, method: str) -> Tensor:
        return self._raw.probe(samples, self._to_raw(samples, perturbations), method)


def on_features(batch: Batch, run: Callable[[Batch], None], gradients: GradientFactory | None) -> None:
    """Run a stage of the model behind the preprocessing."""
    run(_FeatureBatch(batch, batch.context.tool(inner_context, gradients)))


def _inner_minimiser(context: StageContext) -> Minimiser:
    if isinstance(machine := context.model.function, KernelMachine):
        return KernelProver.of(machine, context.threat.input_map, context.control.device).minimise
    return crown_minimiser(bound_graph(context, torch.float64), exact=machine.kind == "linear")


def split_input(batch: Batch, budget: float) -> None:
    """Split each sample's raw region into at most `budget` boxes, and relax the preprocessing on each."""
    space, inner = batch.context.tool(feature_space), batch.context.tool(inner_context, None)

    def minimise(x: Tensor, region: Region, rows: Tensor) -> tuple[Tensor, Tensor]:
        batch.context.check()
        features, changes, defined = space.region(x, region, torch.float64)
        assert changes.ties is not None
        bounds, slopes = inner.tool(_inner_minimiser)(features, changes, rows)
        return bounds.where(defined[:, None], -torch.inf), changes.ties.gradient(slopes)

    is_read = torch.zeros_like(space.threat.reach).index_fill_(0, space.moved.sources, 1)
    branch_on_inputs(batch, budget, minimise, [diagonal(is_read.to(batch.x.device))], torch.float64)


def _bin_ends(context: StageContext) -> list[tuple[int, float, float]]:
    """The column of each bin that the adversary can enter, and the first and last raw value in it."""
    ends = []
    for numbering, members in context.tool(feature_space).bins.items():
        if numbering.direction:
            cuts = _cuts(numbering, len(next(iter(members.values()))))
            firsts, lasts = [-np.inf, *cuts], [*np.nextafter(cuts, -np.inf), np.inf]
            ends += [(numbering.column, float(a), float(b)) for a, b in zip(firsts, lasts, strict=True)]
    return ends


def _cuts(numbering: Feature, bins: int) -> list[float]:
    """The raw values at which the bin changes, ascending."""
    goals = np.arange(1, bins)
    if numbering.direction > 0:
        return list(first_true(lambda cells: numbering.forward(cells) >= goals, len(goals)))
    return list(first_true(lambda cells: numbering.forward(cells) < goals[::-1], len(goals)))


def attack_bins(batch: Batch) -> None:
    """Coordinate descent, in which a binned column moves to the nearest point of each of its bins in turn."""
    model, threat, samples = batch.context.attack_model, batch.context.threat, batch.open
    x, y, eps = batch.x[samples], batch.y[samples], batch.eps[samples]
    region, box = batch.region(samples, torch.float64), threat.feature_box(x, eps)
    to_perturbation = threat.input_map.to(x.dtype, x.device).inverse

    def margin(points: Tensor) -> Tensor:
        return model.margins(model.gradients.scores(points.to(model.dtype)), y).amin(1).nan_to_num(torch.inf)

    def spending_the_rest(points: Tensor) -> Tensor:
        """The other columns go downhill with the budget that the binned ones leave."""
        used = to_perturbation(points - x).nan_to_num(0)[:, None] * binned
        scores, pullback = model.gradients.linearise(points.to(model.dtype))
        rows = model.rule.pressure(scores, y, model.margins(scores, y).argmin(1))
        left = eps
        if box.order != torch.inf:
            left = (eps**box.order - region.norm(used).flatten() ** box.order).clamp(min=0) ** (1 / box.order)
        rest = threat.region(x, left, torch.float64)
        step = rest.minimise(model.gradient(pullback, rows).double() * ~binned, exact=True)[1][:, 0]
        moved = threat.input_map.to(x.dtype, x.device).perturb(x, step * _INSIDE)
        return points.where(binned, moved)

    ends = batch.context.tool(_bin_ends)
    binned = torch.zeros_like(box.whole).index_fill_(0, torch.tensor([end[0] for end in ends]).to(y), True)
    best, lowest = x.clone(), torch.full_like(eps, torch.inf)
    for column, first, last in ends * _SWEEPS:
        batch.context.check()
        cell = x[:, column].clamp(first, last)
        if box.whole[column]:
            count = cell * box.steps_per_unit
            cell = torch.where(cell > x[:, column], count.ceil(), count.floor()) / box.steps_per_unit
        possible = (box.lower[:, column] <= cell) & (cell <= box.upper[:, column])
        if not possible.any():
            continue
        for start in (best, x):  # under ℓ2 and ℓ1 a bin may be in reach only once the others give way
            points = start.clone()
            points[:, column] = cell.where(possible, start[:, column])
            points = spending_the_rest(points)
            reached = margin(points)
            affordable = region.norm(to_perturbation(points - x).nan_to_num(0))[:, 0] <= eps
            better = affordable & (reached < lowest)
            best[better], lowest[better] = points[better], reached[better].to(lowest)
    batch.offer_points(samples, best, Method.FULL_ATTACK)
