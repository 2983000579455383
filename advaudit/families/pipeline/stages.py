"""The stages of a pipeline: those of the model behind it, and input splitting on the raw columns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from advaudit.core.linear_maps import diagonal
from advaudit.engine.batch import Batch
from advaudit.engine.context import GradientFactory, StageContext
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.kernel.prover import KernelProver
from advaudit.families.network.margin_bounds import Minimiser, branch_on_inputs, crown_minimiser
from advaudit.families.network.tools import bound_graph
from advaudit.families.pipeline.bins import bin_cuts, split_at_bins
from advaudit.families.pipeline.model import PipelineFunction
from advaudit.families.pipeline.space import Mapped, feature_space
from advaudit.threats.region import Region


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


def score_minimiser(context: StageContext) -> Minimiser:
    """One bound on a network or a kernel machine, with or without preprocessing."""
    function = context.model.function
    if isinstance(function, PipelineFunction):
        return _pipeline_minimiser(context)
    if isinstance(function, KernelMachine):
        return KernelProver.of(function, context.threat.input_map, context.control.device).minimise
    return crown_minimiser(bound_graph(context, torch.float64), exact=function.kind == "linear")


def _pipeline_minimiser(context: StageContext) -> Minimiser:
    space, inner = context.tool(feature_space), context.tool(inner_context, None)

    def minimise(x: Tensor, region: Region, rows: Tensor) -> tuple[Tensor, Tensor]:
        context.check()
        owner, cells, box = split_at_bins(context.tool(bin_cuts), space, x, region)
        features, changes, defined = space.region(x[owner], cells, torch.float64, box)
        assert changes.ties is not None
        bounds, slopes = inner.tool(score_minimiser)(features, changes, rows[owner])
        bounds = bounds.nan_to_num(-torch.inf, torch.inf, -torch.inf).where(defined[:, None], -torch.inf)
        lowest = bounds.new_full(rows.shape[:2], torch.inf).scatter_reduce_(
            0, owner[:, None].expand_as(bounds), bounds, "amin"
        )
        # The slopes within the worst cell, and towards it from the middle of the box.
        towards = (region.low + region.high)[owner] - (cells.low + cells.high)
        steering = (changes.ties.gradient(slopes) + towards) * (bounds == lowest[owner])[..., None]
        return lowest, steering.new_zeros(len(x), *steering.shape[1:]).index_add_(0, owner, steering)

    return minimise


def split_input(batch: Batch, budget: float) -> None:
    """Split each sample's raw region into at most `budget` boxes, and relax the preprocessing on each."""
    space, minimise = batch.context.tool(feature_space), _pipeline_minimiser(batch.context)
    is_read = torch.zeros_like(space.threat.reach).index_fill_(0, space.moved.sources, 1)
    branch_on_inputs(batch, budget, minimise, [diagonal(is_read.to(batch.x.device))], torch.float64)
