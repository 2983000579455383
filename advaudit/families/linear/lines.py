"""Affine functions of the perturbation that lie below an affine model's margins, rounding included.

A margin row reads one score or two. Picking those from the weights keeps the cost in proportion to the number
of classes, where a product with the rows grows with its square, or for one-vs-one with its cube.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.core.linear_maps import Dense
from advaudit.core.rules import ArgMax, Rule
from advaudit.core.work import batch_size
from advaudit.families.network.crown.backward import finite
from advaudit.families.network.crown.graph import BoundGraph
from advaudit.families.network.crown.layer_bounds import LayerBounds
from advaudit.families.network.lipschitz.sensitivity import on_margins
from advaudit.threats.region import Region


class MarginLines(NamedTuple):
    slopes: Tensor  # (samples, rows, features)
    heights: Tensor  # (samples, rows)

    def lowest(self, region: Region, exact: bool) -> Tensor:
        return finite(region.minimise(self.slopes, exact=exact)[0] + self.heights)


def weight_matrix(graph: BoundGraph) -> Tensor | None:
    """The matrix from a perturbation to the change of the scores, if the model is stored as one."""
    (_, op), *others = graph.layers[0].terms
    return op.weight if len(graph.layers) == 1 and not others and isinstance(op, Dense) else None


@dataclass(frozen=True, eq=False)
class AffineScores:
    """The scores of an affine model on the regions of some samples."""

    bounds: LayerBounds

    @staticmethod
    def around(graph: BoundGraph, x: Tensor, region: Region) -> AffineScores:
        bounds = LayerBounds.around(graph, x, region)
        bounds.propagate()
        return AffineScores(bounds)

    def below(self, rows: Tensor) -> MarginLines:
        """Lines below any rows·scores."""
        form, offset = self.bounds.objective(rows)
        slopes, constant = self.bounds.relaxed.substitute(form)
        return MarginLines(slopes, offset + constant)

    def below_scores(self, index: Tensor, sign: Tensor) -> MarginLines:
        """Lines below sign · scores[index]. Both are (samples, rows)."""
        self.bounds.graph.check()
        scores, weight = self.bounds.neurons[-1], weight_matrix(self.bounds.graph)
        if weight is not None:
            heights = sign * scores.centre[:, 0].gather(1, index) - scores.rounding_error[:, 0].gather(
                1, index
            )
            return MarginLines(weight[index].mul_(sign[..., None]), heights)
        count = scores.centre.shape[-1]
        size, parts = batch_size(count * len(index), index.device), []
        for at, signs in zip(index.split(size, 1), sign.split(size, 1), strict=True):
            parts.append(
                self.below(signs.new_zeros(*at.shape, count).scatter_(2, at[..., None], signs[..., None]))
            )
        return MarginLines(*(torch.cat(part, 1) for part in zip(*parts, strict=True)))

    def below_margins(self, rule: Rule, y: Tensor) -> MarginLines:
        self.bounds.graph.check()
        scores, weight = self.bounds.neurons[-1], weight_matrix(self.bounds.graph)
        if weight is None:
            return self.below(rule.rows(y))
        if not isinstance(rule, ArgMax):  # a row picks one score, with a sign
            picked = rule.margins(torch.arange(1, len(weight) + 1).to(weight).expand(len(y), -1), y)
            return self.below_scores(picked.abs().long() - 1, picked.sign())
        rivals = rule.rival(y[:, None], torch.arange(len(weight) - 1, device=y.device))
        heights = rule.margins(scores.centre[:, 0], y) - on_margins(rule, scores.rounding_error[:, 0], y)
        return MarginLines(weight[rivals].neg_().add_(weight[y, None]), heights)
