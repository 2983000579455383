"""Calibrated ensembles: each fold's own bounds on its scores, passed through its calibration."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.core.function import ScoreFunction
from advaudit.core.linear_maps import diagonal
from advaudit.core.preprocessing import Preprocessing
from advaudit.core.verdicts import Method
from advaudit.engine.batch import Batch
from advaudit.engine.cascade import attacks_only
from advaudit.engine.context import StageContext
from advaudit.engine.family import Family
from advaudit.engine.stage import Stage, StagePlan
from advaudit.families.calibrated.model import CalibratedEnsemble
from advaudit.families.network.margin_bounds import Minimiser, bound_margins, branch_on_inputs, open_chunks
from advaudit.families.pipeline.space import FeatureSpace
from advaudit.families.pipeline.stages import score_minimiser
from advaudit.families.trees.model import TreeEnsemble
from advaudit.threats.region import Region

_BOXES = {"standard": [2**9], "thorough": [2**9, 2**13, 2**17]}  # for each sample, at each level


class CalibratedFamily(Family):
    why_no_lipschitz = "The model is a mean of calibrated probabilities, and no network of linear layers."

    def __init__(self, model: Classifier, family_of: Callable[[Classifier], Family]) -> None:
        super().__init__(model)
        self._family_of = family_of
        self._first = family_of(_ensemble(model.function).folds[0].model)
        self.needs_warm_up = self._first.needs_warm_up

    def warm_up(self, announce: Callable[[str], None]) -> None:
        self._first.warm_up(announce)

    def stages(self, plan: StagePlan) -> Iterator[Stage]:
        if plan.effort == "theory":
            return
        work, attacks = 20 * plan.context.work, attacks_only(plan)
        yield Stage(Method.RELAXATION, _bound, plan.task_size(work), bisects=True)
        yield next(attacks)
        for boxes in _BOXES.get(plan.effort, ()):
            yield Stage(Method.INPUT_SPLITTING, partial(_split, boxes=boxes), plan.task_size(boxes * work))
            yield from attacks

    def facts(self) -> dict[str, int | float | str]:
        return {"calibrated folds": len(_ensemble(self.model.function).folds)}

    def _normalised_function(self, function: ScoreFunction, mean: Tensor, std: Tensor) -> ScoreFunction:
        return _ensemble(function).with_each(lambda model: self._family_of(model).normalised(mean, std))


def _ensemble(function: ScoreFunction) -> CalibratedEnsemble:
    assert isinstance(function, CalibratedEnsemble)
    return function


def _bound(batch: Batch) -> None:
    """One bound on each sample's whole region, and a try at the point where that bound is worst."""
    for samples in open_chunks(batch):
        region = batch.region(samples, torch.float64)
        found = bound_margins(batch, samples, region, partial(_minimise, batch.context))[0]
        batch.certify(samples[found.proven], Method.RELAXATION)
        if (left := ~found.proven).any():
            worst = region[left].minimise(found.coefficients[left].nan_to_num(0, 0, 0), exact=True)[1]
            batch.offer(samples[left], worst, Method.CORNER_ATTACK)


def _split(batch: Batch, boxes: int) -> None:
    each_column = diagonal(batch.x.new_ones(batch.x.shape[1]))
    branch_on_inputs(batch, boxes, partial(_minimise, batch.context), [each_column], torch.float64)


def _minimise(context: StageContext, x: Tensor, region: Region, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The ensemble's `Minimiser`. Its slopes are those of the folds' scores, and only steer the search."""
    context.check()
    ensemble, ends, slopes = (
        _ensemble(context.model.function),
        [],
        rows.new_zeros(*rows.shape[:2], x.shape[1]),
    )
    signed = torch.cat([rows.clamp(min=0), -rows.clamp(max=0)], 2)
    for fold, minimise, own in zip(
        ensemble.folds, context.tool(_minimisers), ensemble.inputs(x), strict=True
    ):
        scores = torch.eye(fold.model.function.out_size, dtype=x.dtype, device=x.device)
        bounds, own_slopes = minimise(own, region, torch.cat([scores, -scores]).expand(len(x), -1, -1))
        lower, negated_upper = bounds.chunk(2, 1)
        ends.append((lower, -negated_upper))
        if own_slopes.shape[1] == signed.shape[2]:
            slopes += signed @ own_slopes
    lower, upper = ensemble.enclose(ends)
    return (signed @ torch.cat([lower, -upper], 1).to(x)[..., None])[..., 0], slopes


def _minimisers(context: StageContext) -> list[Minimiser]:
    found: list[Minimiser] = []
    for fold in _ensemble(context.model.function).folds:
        if isinstance(trees := fold.model.function, TreeEnsemble):
            space = FeatureSpace(Preprocessing.identity(trees.in_size), context.threat)
            found.append(partial(_minimise_trees, trees, space))
        else:
            found.append(score_minimiser(replace(context, model=fold.model)))
    return found


def _minimise_trees(
    trees: TreeEnsemble, space: FeatureSpace, x: Tensor, region: Region, rows: Tensor
) -> tuple[Tensor, Tensor]:
    box = space.box(x, region)
    lower, upper = (end.to(x)[..., None] for end in trees.bounds(box.lower, box.upper))
    bounds = rows.clamp(min=0) @ lower + rows.clamp(max=0) @ upper
    return bounds[..., 0], x.new_zeros(*rows.shape[:2], x.shape[1])
