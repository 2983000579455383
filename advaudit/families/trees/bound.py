"""Bound a subproblem by each tree's best reachable leaf, and find the cut that those leaves contest most."""

import numpy as np

from advaudit.families.trees.costs import UNIT, two_sum
from advaudit.families.trees.jit import compiled, inlined
from advaudit.families.trees.prune import append_leaf
from advaudit.families.trees.workspace import Workspace


@inlined
def nearest_cell(work: Workspace, number: int, wanted: bool) -> int:
    """The cell nearest to the sample, of those in the subproblem or of those that the best leaves need."""
    axis = work.axes[number]
    if wanted:
        return int(min(max(axis["home"], axis["wanted_low"]), axis["wanted_high"]))
    return int(min(max(axis["home"], axis["low"]), axis["high"]))


@compiled
def overspent(work: Workspace, axes: int, wanted: bool, limit: float) -> bool:
    """Whether the point that `nearest_cell` gives is sure to cost more than `limit`, or does not exist.

    For the subproblem's own point, this also sets what each axis has spent.
    """
    total = rest = size = 0.0
    for number in range(axes):
        axis, cell = work.axes[number], nearest_cell(work, number, wanted)
        if (axis["wanted_low"] > axis["wanted_high"]) if wanted else (axis["low"] > axis["high"]):
            return True
        cost = 0.0
        if cell != axis["home"]:
            cut = work.open_cuts[cell - 1 if cell > axis["home"] else cell]
            cost = cut["cost"]
            total, lost = two_sum(total, cost)
            rest, size = rest + lost + cut["correction"], size + abs(lost) + abs(cut["correction"])
        if not wanted:
            axis["spent"] = cost
    return total - limit + rest > 4 * UNIT * axes * size


@compiled
def restrict(work: Workspace, start: int, end: int, duels: int, remaining: float) -> int:
    """Copy the trees in [start, end) to `end`, with only the leaves that the subproblem can reach.

    `remaining` is what is left of the budget. Sets each duel's bounds, and returns the end of the copy.
    """
    pruned, size, tree = work.pruned, end, start
    for number in range(duels):
        duel = work.duels[number]
        duel["fixed"] = duel["bound"] = duel["nearest"] = 0.0
    while tree < end:
        duel, root, node, pending, spent = work.duels[pruned[tree]["duel"]], size, tree, 0, 0.0
        nearest = -1
        while True:
            split = pruned[node]
            number = split["cut"]
            if number < 0:
                pruned[size]["cut"], pruned[size]["value"] = -1, split["value"]
                nearest = size if nearest < 0 else nearest
                size += 1
                if not pending:
                    break
                pending -= 1
                node, spent = work.pending[pending]["node"], work.pending[pending]["spent"]
                pruned[work.pending[pending]["parent"]]["far"] = size
                continue
            cut = work.open_cuts[number]
            axis = work.axes[cut["axis"]]
            if axis["low"] > number or axis["high"] <= number:
                node = split["far"] if (axis["low"] > number) == (number >= axis["home"]) else node + 1
                continue
            further = spent + max(cut["cost"] - max(split["paid"], axis["spent"]), 0.0)
            if further <= remaining:
                entry = work.pending[pending]
                entry["node"], entry["parent"], entry["spent"] = split["far"], size, further
                pruned[size]["cut"], pruned[size]["paid"] = number, split["paid"]
                pruned[size]["origin"] = split["origin"]
                size, pending = size + 1, pending + 1
            node += 1
        if size == root + 1:
            duel["fixed"] += pruned[root]["value"]
            size = root
        else:
            for node in range(size - 2, root - 1, -1):
                if pruned[node]["cut"] >= 0:
                    pruned[node]["value"] = max(
                        pruned[node + 1]["value"], pruned[pruned[node]["far"]]["value"]
                    )
            pruned[root]["end"], pruned[root]["duel"] = size, pruned[tree]["duel"]
            duel["bound"] += pruned[root]["value"]
            duel["nearest"] += pruned[nearest]["value"]
        tree = pruned[tree]["end"]
    for number in range(duels):
        duel = work.duels[number]
        duel["bound"] += duel["fixed"]
        duel["nearest"] += duel["fixed"]
        size = append_leaf(work, size, number, duel["fixed"])
    return size


@compiled
def weigh(work: Workspace, start: int, end: int, axes: int, duel: int) -> None:
    """Find the cells that the best leaves need, and the least that `duel` loses on each side of a cut."""
    pruned, cuts, tree = work.pruned, work.open_cuts, start
    for number in range(axes):
        axis = work.axes[number]
        axis["wanted_low"], axis["wanted_high"] = axis["low"], axis["high"]
        axis["above_tree"] = axis["below_tree"] = -1
        for cut in range(axis["low"], axis["high"]):
            cuts[cut]["if_below"] = cuts[cut]["if_above"] = 0.0
    while tree < end:
        node, best, runner_up = tree, pruned[tree]["value"], -np.inf
        while pruned[node]["cut"] >= 0:
            cut, near, far = pruned[node]["cut"], node + 1, pruned[node]["far"]
            axis, goes_far = work.axes[cuts[cut]["axis"]], pruned[far]["value"] > pruned[near]["value"]
            # On the wrong side of this cut, the tree can only leave the path here or higher up.
            runner_up = max(runner_up, pruned[near if goes_far else far]["value"])
            loss = best - runner_up if pruned[tree]["duel"] == duel else 0.0
            node = far if goes_far else near
            # The losses are summed along the axis below, so a tree's earlier cut keeps only its excess.
            if goes_far == (cut >= axis["home"]):
                axis["wanted_low"] = max(axis["wanted_low"], cut + 1)
                if axis["above_tree"] == tree:
                    if cut <= axis["above_cut"]:
                        continue
                    cuts[axis["above_cut"]]["if_below"] -= loss
                cuts[cut]["if_below"] += loss
                axis["above_tree"], axis["above_cut"] = tree, cut
            else:
                axis["wanted_high"] = min(axis["wanted_high"], cut)
                if axis["below_tree"] == tree:
                    if cut >= axis["below_cut"]:
                        continue
                    cuts[axis["below_cut"]]["if_above"] -= loss
                cuts[cut]["if_above"] += loss
                axis["below_tree"], axis["below_cut"] = tree, cut
        tree = pruned[tree]["end"]
    for number in range(axes):
        axis = work.axes[number]
        for cut in range(axis["wanted_low"] - 2, axis["low"] - 1, -1):
            cuts[cut]["if_below"] += cuts[cut + 1]["if_below"]
        for cut in range(axis["wanted_high"] + 1, axis["high"]):
            cuts[cut]["if_above"] += cuts[cut - 1]["if_above"]


@inlined
def confine(work: Workspace, changes: int, number: int, low: int, high: int) -> int:
    """Hold an axis to some of its cells, and return the new number of changes to undo."""
    axis = work.axes[number]
    if low == axis["low"] and high == axis["high"]:
        return changes
    change = work.changes[changes]
    change["axis"], change["low"], change["high"] = number, axis["low"], axis["high"]
    axis["low"], axis["high"] = low, high
    return changes + 1


@inlined
def narrow(work: Workspace, changes: int, cut: int, above: bool) -> int:
    """Hold a feature on one side of a cut."""
    number = work.open_cuts[cut]["axis"]
    axis = work.axes[number]
    return confine(work, changes, number, cut + 1 if above else axis["low"], axis["high"] if above else cut)


@compiled
def drop_losing_sides(work: Workspace, axes: int, changes: int, excess: float) -> int:
    """Narrow the axes where one side of a cut loses more than `excess`. Returns the number of changes."""
    for number in range(axes):
        axis = work.axes[number]
        low, high = axis["low"], axis["high"]
        while low < axis["wanted_low"] and work.open_cuts[low]["if_below"] > excess:
            low += 1
        while high > axis["wanted_high"] and work.open_cuts[high - 1]["if_above"] > excess:
            high -= 1
        changes = confine(work, changes, number, low, high)
    return changes


@compiled
def contested_cut(work: Workspace, axes: int, excess: float, price: float) -> tuple[int, bool]:
    """The cut with the largest product of the losses on its two sides, and whether above is the better one.

    A far side also loses `price` for each unit of budget that it takes. The cut is −1 if none is contested.
    """
    chosen, above, largest = -1, False, 0.0
    least = excess * 2.0**-20 + 2.0**-200  # for a leaf that has an equal on the other side
    for number in range(axes):
        axis = work.axes[number]
        for at in range(axis["low"], axis["high"]):
            cut = work.open_cuts[at]
            if_below = cut["if_below"] + least if at < axis["wanted_low"] else 0.0
            if_above = cut["if_above"] + least if at >= axis["wanted_high"] else 0.0
            if at >= axis["home"]:
                if_above += price * (cut["cost"] - axis["spent"])
            else:
                if_below += price * (cut["cost"] - axis["spent"])
            if if_below * if_above > largest:
                chosen, above, largest = at, if_above < if_below, if_below * if_above
    return chosen, above
