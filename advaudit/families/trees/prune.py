"""Reduce the trees to the splits that one sample's allowed set straddles. `workspace` defines the terms."""

import numpy as np

from advaudit.families.trees.jit import compiled, inlined
from advaudit.families.trees.layout import Layout
from advaudit.families.trees.scores import cuts_below, descend
from advaudit.families.trees.workspace import COPIES, Query, Workspace

_UNIT = 2.0**-53


@inlined
def score_of(layout: Layout, label: int) -> int:
    """The score of a class. With one score, the first class has none, and stands at zero."""
    return label - 1 if len(layout.base) == 1 else label


@inlined
def budget_of(query: Query, sample: int) -> float:
    """What the costs of a point's moves may add up to, rounded up. Under ℓ∞ all moves in the box are free."""
    eps = query.eps[sample]
    return float((eps * eps if query.order == 2 else eps) * (1 + 4 * _UNIT * (len(query.reach) + 16)))


@inlined
def far_side(layout: Layout, query: Query, sample: int, rank: int) -> tuple[float, float]:
    """The nearest allowed value across a cut, and its cost. That is NaN if the value is out of reach."""
    cut = layout.cuts[rank]
    feature = cut["feature"]
    x, reach, eps = query.x[sample, feature], query.reach[feature], query.eps[sample]
    if query.whole[feature]:
        per_unit, step = query.steps_per_unit, 1.0 if x <= cut["cut"] else -1.0
        count = np.rint(cut["cut"] * per_unit)
        if (count / per_unit > cut["cut"]) != (step > 0):
            count += step
        point, move = count / per_unit, abs(count - np.rint(x * per_unit)) / per_unit
    else:
        point = cut["above"] if x <= cut["cut"] else cut["below"]
        move = abs(point - x)
        # The box is rounded outwards by more than this test needs, since rounding keeps order.
        if move > (eps if reach == 1 else eps * reach * (1 + 8 * _UNIT)):
            return point, np.nan
    if not query.lower[sample, feature] <= point <= query.upper[sample, feature] or move == np.inf:
        return point, np.nan
    if query.order == np.inf:
        return point, 0.0
    return point, move / reach if query.order == 1 else (move / reach) ** 2


@compiled
def prune(layout: Layout, query: Query, work: Workspace, sample: int, rival: int, duels: int) -> int:
    """Write the pruned trees of each duel, whose leaves add up to the rival's lead.

    Returns their size, or 0 if the rival is sure to lose a duel, or −1 if they do not fit.
    """
    lower, upper, pruned = query.lower[sample], query.upper[sample], work.pruned
    budget, width = budget_of(query, sample), layout.values.shape[1]
    size, room = 0, len(pruned) // COPIES - duels - 2
    for number in range(duels):
        duel = work.duels[number]
        ours, theirs = score_of(layout, rival), score_of(layout, duel["opponent"])
        fixed, bound = _begin_duel(layout, query, work, sample, rival, number), 0.0
        for tree in range(len(layout.roots)):
            plus, minus = ours - layout.outputs[tree], theirs - layout.outputs[tree]
            if not (0 <= plus < width or 0 <= minus < width):
                continue
            root, best, pending = size, -np.inf, 0
            node, parent, spent, passed, direction = layout.roots[tree], -1, 0.0, -1, 0
            while True:
                if size >= room:
                    return -1
                if passed < 0:
                    node, direction = descend(layout, node, lower, upper), 0
                split = layout.nodes[node]
                if split["feature"] < 0:
                    value = layout.values[node, plus] if 0 <= plus < width else 0.0
                    value -= layout.values[node, minus] if 0 <= minus < width else 0.0
                    pruned[size]["cut"], pruned[size]["value"], best = -1, value, max(best, value)
                    size += 1
                    if not pending:
                        break
                    pending -= 1
                    entry = work.pending[pending]
                    node, parent, spent = entry["node"], entry["parent"], entry["spent"]
                    passed, direction = entry["passed"], entry["direction"]
                    pruned[parent]["far"] = size
                    continue
                if passed < 0:
                    passed = cuts_below(layout, node, query.x[sample, split["feature"]])
                # Open the next cut below and the next above, or only the next in the direction of travel.
                for step in range(-1, 2, 2):
                    at = passed + min(step, 0)
                    if direction == -step or not 0 <= at < split["count"]:
                        continue
                    rank = layout.ranks[split["first"] + at]
                    cost, paid = far_side(layout, query, sample, rank)[1], 0.0
                    if cost != cost:
                        continue
                    if cost > 0:
                        paid = _paid(layout, query, work, sample, parent, split["feature"])
                    if spent + max(cost - paid, 0.0) > budget:
                        continue
                    entry = work.pending[pending]
                    entry["node"], entry["parent"], entry["spent"] = node, size, spent + max(cost - paid, 0.0)
                    entry["passed"], entry["direction"] = passed + step, step
                    new = pruned[size]
                    new["cut"], new["paid"], new["parent"], new["far"] = rank, paid, parent, -1
                    parent, size, pending = size, size + 1, pending + 1
                node, passed = split["right"] if passed % 2 else split["left"], -1
            if size == root + 1:
                fixed, size = fixed + best, root
            else:
                bound += best
                pruned[root]["end"], pruned[root]["duel"] = size, number
        if fixed + bound < duel["floor"]:
            return 0
        size = append_leaf(work, size, number, fixed)
    return size


@inlined
def append_leaf(work: Workspace, size: int, duel: int, value: float) -> int:
    """Add a tree of one leaf, and return the new size."""
    leaf = work.pruned[size]
    leaf["cut"], leaf["value"], leaf["end"], leaf["duel"] = -1, value, size + 1, duel
    return size + 1


@inlined
def _paid(layout: Layout, query: Query, work: Workspace, sample: int, node: int, feature: int) -> float:
    """The cost of the farthest move of a feature on the path through `node`, in the tree being built."""
    paid = 0.0
    while node >= 0:
        split = work.pruned[node]
        if split["far"] >= 0 and layout.cuts[split["cut"]]["feature"] == feature:
            paid = max(paid, far_side(layout, query, sample, split["cut"])[1])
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
    rounding = layout.rounding + 16 * _UNIT * (len(layout.roots) + 8) * (layout.depth + 1)
    duel["slack"] = (rounding * magnitude + 2 * layout.noise + query.gap[sample] * layout.divisor) * 1.001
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
                point, cost = far_side(layout, query, sample, rank)
                if count == axis["first"] or point != work.open_cuts[count - 1]["point"]:
                    cut = work.open_cuts[count]
                    cut["value"], cut["point"], cut["cost"] = layout.cuts[rank]["cut"], point, cost
                    cut["axis"], cut["if_below"], cut["if_above"] = number, 0.0, 0.0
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
    return axes
