"""Reduce the trees to the splits that one sample's allowed set straddles. `workspace` defines the terms."""

import numpy as np

from advaudit.families.trees.costs import UNIT, budget_of, far_side
from advaudit.families.trees.jit import compiled, inlined, variable
from advaudit.families.trees.layout import Layout
from advaudit.families.trees.scores import cuts_below, descend
from advaudit.families.trees.workspace import COPIES, Query, Workspace


@inlined
def score_of(layout: Layout, label: int) -> int:
    """The score of a class. With one score, the first class has none, and stands at zero."""
    return label - 1 if len(layout.base) == 1 else label


@compiled
def prune(layout: Layout, query: Query, work: Workspace, sample: int, rival: int, duels: int) -> int:
    """Write the pruned trees of each duel, whose leaves add up to the rival's lead.

    Returns their size, or 0 if the rival is sure to lose a duel, or −1 if they do not fit.
    """
    size, room, width = variable(0), len(work.pruned) // COPIES - duels - 2, layout.values.shape[1]
    for number in range(duels):
        duel = work.duels[number]
        ours, theirs = score_of(layout, rival), score_of(layout, duel["opponent"])
        fixed = bound = _begin_duel(layout, query, work, sample, rival, number)
        for tree in range(len(layout.roots)):
            bound += _most(layout, tree, ours - layout.outputs[tree], theirs - layout.outputs[tree])
        for tree in range(len(layout.roots)):
            plus, minus = ours - layout.outputs[tree], theirs - layout.outputs[tree]
            if 0 <= plus < width or 0 <= minus < width:
                root = size
                size, best = _prune_tree(layout, query, work, sample, tree, plus, minus, root, room)
                if size < 0:
                    return -1
                bound += best - _most(layout, tree, plus, minus)
                if bound < duel["floor"]:
                    return 0
                if size == root + 1:
                    fixed, size = fixed + best, root
                else:
                    work.pruned[root]["end"], work.pruned[root]["duel"] = size, number
        size = append_leaf(work, size, number, fixed)
    return size


@inlined
def _most(layout: Layout, tree: int, plus: int, minus: int) -> float:
    """The most that a tree can add to the difference of two of its columns. It may lack either."""
    width = layout.values.shape[1]
    most = layout.extremes[tree, plus, 1] if 0 <= plus < width else 0.0
    return float(most - (layout.extremes[tree, minus, 0] if 0 <= minus < width else 0.0))


@inlined
def _prune_tree(
    layout: Layout,
    query: Query,
    work: Workspace,
    sample: int,
    tree: int,
    plus: int,
    minus: int,
    size: int,
    room: int,
) -> tuple[int, float]:
    """Write a pruned tree from `size` on. Returns its end (−1 if past `room`) and its best leaf."""
    x, lower, upper, pruned = query.x[sample], query.lower[sample], query.upper[sample], work.pruned
    budget, width, best, pending = budget_of(query, sample), layout.values.shape[1], -np.inf, 0
    # `passed` counts the split's cuts below the point, and `direction` is that in which the last was crossed.
    node, parent, spent, passed, direction = layout.roots[tree], variable(-1), 0.0, -1, 0
    while size < room:
        if passed < 0:
            node, direction = descend(layout, node, lower, upper), 0
        split = layout.nodes[node]
        feature, single = split["feature"], split["count"] == 1
        if feature < 0:
            value = layout.values[node, plus] if 0 <= plus < width else 0.0
            value -= layout.values[node, minus] if 0 <= minus < width else 0.0
            pruned[size]["cut"], pruned[size]["value"], best = -1, value, max(best, value)
            size += 1
            if not pending:
                return size, best
            pending -= 1
            entry = work.pending[pending]
            node, parent, spent = entry["node"], entry["parent"], entry["spent"]
            passed, direction = entry["passed"], entry["direction"]
            pruned[parent]["far"] = size
            continue
        if single and query.order == np.inf:  # the usual case, without a branch that is hard to predict
            entry, above = work.pending[pending], x[feature] > split["cut"]
            entry["node"], entry["parent"] = split["left"] if above else split["right"], size
            entry["passed"], pruned[size]["cut"], pruned[size]["paid"] = -1, split["first"], 0.0
            node, size, pending = split["right"] if above else split["left"], size + 1, pending + 1
            continue
        if passed < 0:
            passed = int(x[feature] > split["cut"]) if single else cuts_below(layout, node, x[feature])
        # Open the next cut below and the next above, or only the next in the direction of travel.
        for step in range(-1, 2, 2):
            at = passed + min(step, 0)
            if direction == -step or not 0 <= at < split["count"]:
                continue
            rank = split["first"] if single else layout.ranks[split["first"] + at]
            cost = far_side(layout, query, sample, variable(rank))[1]
            paid = _paid(layout, work, parent, feature) if cost > 0 else 0.0
            further = spent + max(cost - paid, 0.0)
            if cost == cost and (query.order == np.inf or further <= budget):
                entry, new = work.pending[pending], pruned[size]
                entry["node"], entry["parent"], entry["spent"] = node, size, further
                entry["passed"], entry["direction"] = passed + step, step
                new["cut"], new["value"], new["paid"], new["parent"], new["far"] = (
                    rank,
                    cost,
                    paid,
                    parent,
                    -1,
                )
                parent, size, pending = size, size + 1, pending + 1
        node, passed = split["right"] if passed % 2 else split["left"], -1
    return -1, best


@inlined
def append_leaf(work: Workspace, size: int, duel: int, value: float) -> int:
    """Add a tree of one leaf, and return the new size."""
    leaf = work.pruned[size]
    leaf["cut"], leaf["value"], leaf["end"], leaf["duel"] = -1, value, size + 1, duel
    return size + 1


@inlined
def _paid(layout: Layout, work: Workspace, node: int, feature: int) -> float:
    """The cost of the farthest move of a feature on the path through `node`, in the tree being built."""
    paid = 0.0
    while node >= 0:
        split = work.pruned[node]
        if split["far"] >= 0 and layout.cuts[split["cut"]]["feature"] == feature:
            paid = max(paid, split["value"])
        node = split["parent"]
    return paid


@inlined
def _begin_duel(layout: Layout, query: Query, work: Workspace, sample: int, rival: int, number: int) -> float:
    """Set the duel's floor and slack, and return the rival's lead before any tree. None is divided yet."""
    duel, lead, magnitude, shifted = work.duels[number], 0.0, 0.0, False
    for side in range(2):
        score = score_of(layout, duel["opponent"] if side else rival)
        if score >= 0:
            offset = layout.offsets[score] * layout.divisor
            lead += (layout.base[score] - offset) * (1 - 2 * side)
            magnitude += layout.magnitudes[score] + abs(offset)
            shifted = shifted or offset != 0
    # The library's rounding, then that of the search's own sums, then that of the head.
    rounding = layout.rounding + 16 * UNIT * (len(layout.roots) + 8) * (layout.depth + 1)
    duel["slack"] = (rounding * magnitude + 2 * layout.noise + query.gap[sample] * layout.divisor) * 1.001
    duel["magnitude"] = magnitude
    loses_ties = query.ties * (rival - duel["opponent"]) > 0
    duel["floor"] = layout.quantum / 2 if layout.on_grid and loses_ties and not shifted else -duel["slack"]
    return lead


@compiled
def number_cuts(layout: Layout, query: Query, work: Workspace, sample: int, size: int) -> int:
    """List the axes and open cuts of the pruned trees, whose splits then name those. Returns how many axes.

    Cuts with no allowed value between them become one.
    """
    axes = 0
    for node in range(size):
        rank = work.pruned[node]["cut"]
        if rank >= 0:
            feature, work.cut_numbers[rank] = layout.cuts[rank]["feature"], 1
            if not work.axis_numbers[feature]:
                axis = work.axes[axes]
                axis["feature"], axis["low"], axis["high"] = feature, rank, rank
                axes += 1
                work.axis_numbers[feature] = axes
            axis = work.axes[work.axis_numbers[feature] - 1]
            axis["low"], axis["high"] = min(axis["low"], rank), max(axis["high"], rank)
    count = 0
    for number in range(axes):
        axis = work.axes[number]
        axis["first"] = axis["home"] = count
        for rank in range(axis["low"], axis["high"] + 1):
            if work.cut_numbers[rank]:
                point, cost, correction = far_side(layout, query, sample, rank)
                if count == axis["first"] or point != work.open_cuts[count - 1]["point"]:
                    cut = work.open_cuts[count]
                    cut["value"], cut["point"], cut["cost"] = layout.cuts[rank]["cut"], point, cost
                    cut["axis"], cut["correction"] = number, correction
                    count += 1
                    if point < query.x[sample, axis["feature"]]:
                        axis["home"] = count
                work.cut_numbers[rank] = count
        axis["last"] = count
    for node in range(size):
        if work.pruned[node]["cut"] >= 0:
            work.pruned[node]["cut"] = work.cut_numbers[work.pruned[node]["cut"]] - 1
    for number in range(axes):
        axis = work.axes[number]
        for rank in range(axis["low"], axis["high"] + 1):
            work.cut_numbers[rank] = 0
        work.axis_numbers[axis["feature"]] = 0
        axis["low"], axis["high"] = axis["first"], axis["last"]
        # The box may straddle a cut whose far side is just out of reach.
        while axis["low"] < axis["home"] and np.isnan(work.open_cuts[axis["low"]]["cost"]):
            axis["low"] += 1
        while axis["high"] > axis["home"] and np.isnan(work.open_cuts[axis["high"] - 1]["cost"]):
            axis["high"] -= 1
    return axes
