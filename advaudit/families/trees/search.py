"""Branch and bound for an allowed point at which a rival class beats every class that is no error.

Leads are summed in float64. Within a duel's slack of zero, the library's own arithmetic decides.
"""

import numpy as np
from numpy.typing import NDArray

from advaudit.families.trees.bound import (
    contested_cut,
    drop_losing_sides,
    narrow,
    nearest_cell,
    overspent,
    restrict,
    weigh,
)
from advaudit.families.trees.costs import budget_of, limit_of
from advaudit.families.trees.cuts import Floats
from advaudit.families.trees.jit import compiled, entry_point, expanded, flag, inlined, variable
from advaudit.families.trees.layout import Layout
from advaudit.families.trees.prune import number_cuts, prune, score_of
from advaudit.families.trees.relax import drop_dear_cells, fractional_cut, relax, reset_prices
from advaudit.families.trees.scores import HIGH, LOW, score_range
from advaudit.families.trees.workspace import KEPT_SHARE, Query, Workspace

# What a search ends with. A sample's result is the largest over its rivals.
SAFE = 0  # no allowed point is an error
UNFINISHED = 1
DOUBTFUL = 2  # at the point that was found, rounding decides in a way that we cannot follow
ERROR = 3

# The plain search gets the work of so many passes over the pruned trees. Its bound is weaker in a ball.
_BOX_PASSES, _BALL_PASSES = 400, 50
_FIRST_ROUNDS, _LATER_ROUNDS = 100, 15  # of `relax`, whose prices carry over between subproblems


@entry_point
def search(
    layout: Layout, query: Query, work: Workspace, allowance: float, results: NDArray[np.int8], points: Floats
) -> None:
    """Give each sample a result, and a point if it is DOUBTFUL or an ERROR.

    The search for one rival may visit `allowance` nodes. After `work.stop`, results are left as they are.
    """
    for sample in range(len(query.x)):
        duels, result = variable(0), SAFE
        for label in range(query.errors.shape[1]):
            if not query.errors[sample, label]:
                work.duels[duels]["opponent"] = label
                duels += 1
        for rival in range(query.errors.shape[1]):
            if work.stop[0]:
                return
            if query.errors[sample, rival] and result != ERROR:
                size = prune(layout, query, work, sample, rival, duels)
                if size > 0:
                    found = _branch(
                        layout, query, work, sample, rival, duels, size, allowance, points[sample]
                    )
                    result = max(result, found)
                elif size < 0:
                    result = max(result, UNFINISHED)
        results[sample] = result


@expanded
def _branch(
    layout: Layout,
    query: Query,
    work: Workspace,
    sample: int,
    rival: int,
    duels: int,
    size: int,
    allowance: float,
    point: Floats,
) -> int:
    """Search the pruned trees depth first, the more promising side of each cut first.

    If that takes long, it starts again, and also bounds each subproblem by `relax`.
    """
    axes, budget = number_cuts(layout, query, work, sample, size), budget_of(query, sample)
    start = changes = branches = subproblems = variable(0)
    end, result, limit = size, SAFE, limit_of(query, sample)
    relaxing, patience = False, allowance - size * (_BOX_PASSES if query.order == np.inf else _BALL_PASSES)
    while True:
        allowance -= end - start + axes
        if allowance < 0 or work.stop[0]:
            return max(result, UNFINISHED)
        if allowance < patience and not relaxing:
            start, end, changes, branches, relaxing = 0, size, _undo(work, changes, variable(0)), 0, True
            reset_prices(work, size)
        closed = overspent(work, axes, flag(False), limit)
        if not closed:
            remaining = budget
            for number in range(axes):
                remaining -= work.axes[number]["spent"]
            copy, copy_end = end, restrict(work, start, end, duels, remaining)
            duel, excess, reached, close = _standing(work, duels)
            closed = excess < 0
        if not closed:
            if copy_end - copy <= KEPT_SHARE * (end - start):
                start, end = copy, copy_end
            weigh(work, copy, copy_end, axes, duel)
            if reached or not overspent(work, axes, flag(True), limit):
                allowance -= len(layout.roots) * layout.depth
                _set_box(query, work, sample, axes, flag(True), not reached)
                result = max(result, _try_point(layout, query, work, sample, rival, duels, point))
                closed = copy_end - copy == duels  # every tree is down to one leaf
            if close and not closed and result == SAFE:
                allowance -= len(layout.roots) * layout.depth + size
                _set_box(query, work, sample, axes, flag(False), flag(False))
                closed = _judge(layout, query, work, sample, rival, duels) == SAFE
        if result == ERROR:
            return ERROR
        if not closed:
            before, changes = changes, drop_losing_sides(work, axes, changes, excess)
            if changes > before:
                continue
            cut, above = contested_cut(work, axes, excess, excess / remaining if remaining > 0 else 0.0)
        if relaxing and not closed:
            rounds, subproblems = _LATER_ROUNDS if subproblems else _FIRST_ROUNDS, subproblems + 1
            allowance -= 2 * rounds * (copy_end - copy)
            excess, rate, wins = relax(work, copy, copy_end, axes, duel, remaining, budget, rounds)
            closed = excess < 0
            if wins:
                for number in range(axes):
                    axis = work.axes[number]
                    axis["wanted_low"] = axis["wanted_high"] = axis["within"]
                if not overspent(work, axes, flag(True), limit):
                    _set_box(query, work, sample, axes, flag(True), flag(True))
                    result = max(result, _try_point(layout, query, work, sample, rival, duels, point))
            elif 0 <= excess < np.inf:
                changes = drop_dear_cells(work, axes, changes, excess, rate)
                fractional, likelier = fractional_cut(work, axes)
                if fractional >= 0:
                    cut, above = fractional, likelier
                elif changes > before:
                    continue
        if closed or result == ERROR:
            if not branches or result == ERROR:
                return result
            branches -= 1
            branch = work.branches[branches]
            start, end, changes = (
                branch["start"],
                branch["end"],
                _undo(work, changes, branch["changes"]),
            )
            changes = narrow(work, changes, branch["cut"], branch["above"] != 0)
        else:
            cut = cut if cut >= 0 else work.pruned[copy]["cut"]
            branch = work.branches[branches]
            branch["cut"], branch["above"], branch["changes"] = cut, not above, changes
            branch["start"], branch["end"] = start, end
            branches, changes = branches + 1, narrow(work, changes, cut, above)


@inlined
def _undo(work: Workspace, changes: int, kept: int) -> int:
    for at in range(changes - 1, kept - 1, -1):
        change = work.changes[at]
        axis = work.axes[change["axis"]]
        axis["low"], axis["high"] = change["low"], change["high"]
    return kept


@compiled
def _try_point(
    layout: Layout, query: Query, work: Workspace, sample: int, rival: int, duels: int, point: Floats
) -> int:
    """Judge the point in `work.box`, and copy it to `point` unless it is safe."""
    found = _judge(layout, query, work, sample, rival, duels)
    if found != SAFE:
        for feature in range(len(point)):
            point[feature] = work.box[0, feature]
        for number in range(duels):  # there is no proof now, so only a sure error is of use
            work.duels[number]["floor"] = work.duels[number]["slack"]
    return found


@inlined
def _standing(work: Workspace, duels: int) -> tuple[int, float, bool, bool]:
    """The duel whose bound is least above its floor, and by how much.

    Also whether the nearest point may be an error, and whether a bound is within rounding of a tie.
    """
    tightest, excess, reached, close = 0, np.inf, True, False
    for number in range(duels):
        duel = work.duels[number]
        if duel["bound"] - duel["floor"] < excess:
            tightest, excess = number, duel["bound"] - duel["floor"]
        reached = reached and duel["nearest"] >= duel["floor"]
        close = close or duel["bound"] <= duel["slack"]
    return tightest, excess, reached, close


@compiled
def _set_box(query: Query, work: Workspace, sample: int, axes: int, is_point: bool, wanted: bool) -> None:
    """Make `work.box` the subproblem's box, or its point as `nearest_cell` gives it."""
    box = work.box
    for feature in range(box.shape[1]):
        box[0, feature] = query.x[sample, feature] if is_point else query.lower[sample, feature]
        box[1, feature] = query.x[sample, feature] if is_point else query.upper[sample, feature]
    for number in range(axes):
        axis, cell = work.axes[number], nearest_cell(work, number, wanted)
        feature = axis["feature"]
        if is_point:
            if cell != axis["home"]:
                value = work.open_cuts[cell - 1 if cell > axis["home"] else cell]["point"]
                box[0, feature] = box[1, feature] = value
            continue
        if axis["low"] > axis["first"]:
            box[0, feature] = np.nextafter(work.open_cuts[axis["low"] - 1]["value"], np.inf)
        if axis["high"] < axis["last"]:
            box[1, feature] = work.open_cuts[axis["high"]]["value"]


@compiled
def _judge(layout: Layout, query: Query, work: Workspace, sample: int, rival: int, duels: int) -> int:
    """ERROR if the library makes the rival win everywhere in `work.box`, and SAFE if it does nowhere."""
    sums, gap, result = work.sums, query.gap[sample], ERROR
    score_range(layout, work.box[0], work.box[1], sums, work.stack)
    ours = score_of(layout, rival)
    for number in range(duels):
        opponent = work.duels[number]["opponent"]
        theirs, tie = score_of(layout, opponent), query.ties * (opponent - rival)
        most = (sums[HIGH, ours] if ours >= 0 else 0.0) - (sums[LOW, theirs] if theirs >= 0 else 0.0)
        least = (sums[LOW, ours] if ours >= 0 else 0.0) - (sums[HIGH, theirs] if theirs >= 0 else 0.0)
        if most < -gap or (tie < 0 and most <= 0):
            return SAFE
        if not (least > gap or (tie > 0 and least >= 0)):
            result = DOUBTFUL
    return result
