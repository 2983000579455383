"""Branching on the duels of a linear one-vs-one model, which decides its vote exactly."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.core.votes import Votes
from advaudit.families.linear.lines import AffineScores, MarginLines
from advaudit.families.network.crown.backward import finite
from advaudit.families.network.crown.infeasibility import prove_infeasible


class VoteResult(NamedTuple):
    proven: bool
    stuck: bool  # a tie that no branching will settle


def settled_duels(scores: AffineScores, exact: bool) -> tuple[MarginLines, Tensor]:
    """Lines below one sample's duels and then their negatives, and which of those are surely positive."""
    region, count = scores.bounds.region, scores.bounds.graph.working.out_size
    rows = torch.arange(2 * count, device=region.eps.device)[None]
    slopes, heights = lines = scores.below_scores(rows % count, 1 - 2 * (rows >= count).double())
    certain = finite(region.lowest(slopes) + heights)[0] > 0
    if (close := ~certain & (finite(heights[0]) > 0)).any():
        lowest, points = region.minimise(slopes[:, close])
        certain[close] = finite(lowest + heights[:, close])[0] > 0
        # The exact minimum is dear, and cannot help a line that is below zero at an allowed point.
        reached = (slopes[:, close] * points).sum(-1) + heights[:, close]
        allowed = (region.norm(points) <= region.eps * (1 + 1e-9))[..., 0]
        close[close.clone()] = ~(allowed & (reached < 0))[0]
        if exact and (close := close & ~certain).any():
            certain[close] = MarginLines(slopes[:, close], heights[:, close]).lowest(region, exact)[0] > 0
    return lines, certain


def branch_on_votes(
    scores: AffineScores, rule: Votes, y: Tensor, budget: float, is_witness: Callable[[Tensor], bool]
) -> VoteResult:
    """Go through the ways in which the open duels of one sample can end, `budget` linear programs at most.

    A case is closed if it is no error or cannot be reached. The search ends once `is_witness` holds.
    """
    graph, region = scores.bounds.graph, scores.bounds.region
    count = graph.working.out_size
    lines, certain = settled_duels(scores, exact=True)
    slopes, heights = lines.slopes[0], lines.heights[0]
    rivals = torch.arange(len(rule.classes) - 1, device=y.device)

    cases: list[tuple[list[int], Tensor | None]] = [([], torch.zeros_like(region.low))]
    while cases:
        assumed, perturbation = cases.pop()
        won = certain.clone()
        won[assumed] = True
        first, second = won.view(2, 1, count)
        if rule.is_safe(first.double(), -second.double(), y):
            continue
        if perturbation is None:
            if (budget := budget - 1) < 0:
                return VoteResult(False, False)
            opposite = [(row + count) % (2 * count) for row in assumed]
            impossible, perturbation = prove_infeasible(
                slopes[opposite], heights[opposite], region, graph.check
            )
            if impossible:
                continue
            if is_witness(perturbation):
                return VoteResult(False, False)

        # The open duels that matter are y's and those of the rival that could get the most votes.
        possible = rule.tally(~second, ~first).scatter_(1, y[:, None], -1)
        if rule.targets is not None:
            targets = y.new_tensor(rule.targets)
            strongest = targets[possible[:, targets].argmax(1)]
        else:
            strongest = possible.argmax(1)
        for_y = rule.row(y, rivals).sum(0) - rule.row(strongest, rivals).sum(0)
        values = slopes @ perturbation.flatten() + heights
        weight = for_y.abs() * (1 + (for_y * values[:count] > 0)) * ~(first | second)[0]
        if rule.targets is not None:  # any class may be the one that outvotes a target
            weight += ~(first | second)[0] / 2
        if not weight.any():
            return VoteResult(False, True)
        duel = int(weight.argmax())
        for row in (duel, duel + count)[:: 1 if for_y[duel] > 0 else -1]:
            cases.append(([*assumed, row], perturbation if values[row] > 0 else None))
    return VoteResult(True, False)
