"""A Lagrangian bound that makes the trees agree on one point, and share one budget.

Each edge of a pruned tree gets a price. A tree pays for the edges on its path, and a separate choice of one
point earns the prices of all edges that agree with it. For any prices the two optima add up to a bound,
and the best prices give that of the linear program of Kantchelian et al. Subgradient steps look for them.
"""

import numpy as np

from advaudit.families.trees.bound import confine, nearest_cell
from advaudit.families.trees.jit import compiled, flag, inlined, variable
from advaudit.families.trees.workspace import Workspace

_ROUNDING = 2.0**-28  # bounds the relative error of any sum here, since none has 2²⁴ terms
_KNAPSACK_ROUNDS = 12
# These steer the search for prices. No bound's validity depends on them.
_FIRST_STEP, _PATIENCE, _DECAY = 1.7, 5, 0.7  # the step decays after so many rounds without progress
_OVERSHOOT = 0.1  # a step aims below the floor by this share of the best excess
_TREND_WEIGHT, _MEAN_WEIGHT = 0.6, 0.1  # of the newest subgradient and the newest point in their means
_RUNAWAY = 1000  # prices that add up to so many times the leaves have diverged


@compiled
def reset_prices(work: Workspace, size: int) -> None:
    for node in range(size):
        work.pruned[node]["origin"] = node
    _clear_prices(work, variable(0), size)


@compiled
def _clear_prices(work: Workspace, start: int, end: int) -> None:
    for node in range(start, end):
        if work.pruned[node]["cut"] >= 0:
            prices = work.prices[work.pruned[node]["origin"]]
            prices["far"] = prices["near"] = prices["far_trend"] = prices["near_trend"] = 0.0


@compiled
def relax(
    work: Workspace, start: int, end: int, axes: int, duel: int, remaining: float, budget: float, rounds: int
) -> tuple[float, float, bool]:
    """Improve the prices. Returns the last bound's excess over the floor, and its rate for budget.

    The first is ∞ if the prices diverged. The third is whether the rival wins the duel at the cells `within`.
    """
    floor, step, best, stalled, excess, rate = work.duels[duel]["floor"], _FIRST_STEP, np.inf, 0, np.inf, 0.0
    for turn in range(rounds):
        total, size = _price_trees(work, start, end, axes, duel)
        if not size <= _RUNAWAY * work.duels[duel]["magnitude"]:
            _clear_prices(work, start, end)
            return np.inf, 0.0, False
        earned, rate, mix = _choose_point(work, axes, remaining, rate)
        excess = total + earned + _ROUNDING * (size + rate * budget + work.duels[duel]["magnitude"]) - floor
        if excess < 0:
            break
        if _lead_within(work, start, end, duel) > work.duels[duel]["slack"]:
            return excess, rate, True
        if excess < best:
            best, stalled = excess, 0
        elif (stalled := stalled + 1) >= _PATIENCE:
            step, stalled = step * _DECAY, 0
        _average_point(work, axes, mix, max(1 / (turn + 1), _MEAN_WEIGHT))
        if turn < rounds - 1:
            _move_prices(work, start, end, duel, step * (excess + _OVERSHOOT * best))
    return excess, rate, False


@inlined
def _price_trees(work: Workspace, start: int, end: int, axes: int, duel: int) -> tuple[float, float]:
    """Give each node its best priced leaf, and each cut what a point earns above it and not below the axis.

    Returns the trees' optima plus what the lowest cells earn, and the sum of the prices.
    """
    pruned, cuts, priced, tree, total, size = work.pruned, work.open_cuts, work.priced, start, 0.0, 0.0
    for number in range(axes):
        for at in range(work.axes[number]["low"], work.axes[number]["high"]):
            cuts[at]["earned"] = cuts[at]["stake"] = 0.0
    while tree < end:
        if pruned[tree]["duel"] == duel:
            for node in range(pruned[tree]["end"] - 1, tree - 1, -1):
                split, at = pruned[node], node - start
                if split["cut"] < 0:
                    priced[at] = split["value"]
                    continue
                cut, prices = cuts[split["cut"]], work.prices[split["origin"]]
                near, far = prices["near"], prices["far"]
                priced[at] = max(priced[at + 1] - near, priced[split["far"] - start] - far)
                rises = split["cut"] >= work.axes[cut["axis"]]["home"]
                cut["earned"] += far - near if rises else near - far
                cut["stake"] += near + far
                total, size = total + (near if rises else far), size + near + far
            total += priced[tree - start]
        tree = pruned[tree]["end"]
    for number in range(axes):
        for at in range(work.axes[number]["low"] + 1, work.axes[number]["high"]):
            cuts[at]["earned"] += cuts[at - 1]["earned"]
    return total, size


@inlined
def _cell(work: Workspace, number: int, cell: int) -> tuple[float, float]:
    """What a cell earns, and what it takes from the remaining budget."""
    axis = work.axes[number]
    earned = work.open_cuts[cell - 1]["earned"] if cell > axis["low"] else 0.0
    if cell == axis["home"]:
        return earned, 0.0
    return earned, work.open_cuts[cell - 1 if cell > axis["home"] else cell]["cost"] - axis["spent"]


@compiled
def _choose_point(work: Workspace, axes: int, remaining: float, rate: float) -> tuple[float, float, float]:
    """Bound what a point within the budget can earn, by charging a `rate` for the budget.

    The best rate is where the lines of the choices `over` and `within` the budget meet. Returns the bound,
    the rate, and the share of `over` in the mixture of the two that spends exactly the budget.
    """
    earned_within = cost_within = earned_over = cost_over = bound = 0.0
    for number in range(axes):
        axis = work.axes[number]
        axis["within"] = axis["over"] = nearest_cell(work, number, flag(False))
        earned_within += _cell(work, number, axis["within"])[0]
    for turn in range(_KNAPSACK_ROUNDS):
        earned = cost = 0.0
        for number in range(axes):
            axis = work.axes[number]
            axis["chosen"] = axis["within"]
            most, spent = _cell(work, number, axis["within"])
            for cell in range(axis["low"], axis["high"] + 1):
                worth, price = _cell(work, number, cell)
                if worth - rate * price > most - rate * spent:
                    axis["chosen"], most, spent = cell, worth, price
            earned, cost = earned + most, cost + spent
        bound = earned + rate * (remaining - cost) if rate > 0 else earned
        known = earned_within + rate * (remaining - cost_within) if rate > 0 else np.inf
        for number in range(axes):
            axis = work.axes[number]
            if cost > remaining:
                axis["over"] = axis["chosen"]
            else:
                axis["within"] = axis["chosen"]
        met = cost_over > 0 and bound - known <= 2.0**-10 * abs(bound)
        if cost > remaining:
            earned_over, cost_over = earned, cost
        else:
            earned_within, cost_within = earned, cost
        if met or turn == _KNAPSACK_ROUNDS - 1 or (rate == 0 and cost <= remaining):
            break
        rate = max((earned_over - earned_within) / (cost_over - cost_within), 0.0) if cost_over > 0 else 0.0
    return bound, rate, (remaining - cost_within) / (cost_over - cost_within) if cost_over > 0 else 0.0


@inlined
def _lead_within(work: Workspace, start: int, end: int, duel: int) -> float:
    pruned, tree, lead = work.pruned, start, 0.0
    while tree < end:
        node = tree
        while pruned[node]["cut"] >= 0:
            at = pruned[node]["cut"]
            axis = work.axes[work.open_cuts[at]["axis"]]
            node = pruned[node]["far"] if (axis["within"] > at) == (at >= axis["home"]) else node + 1
        lead += pruned[node]["value"] if pruned[tree]["duel"] == duel else 0.0
        tree = pruned[tree]["end"]
    return lead


@inlined
def _average_point(work: Workspace, axes: int, mix: float, weight: float) -> None:
    """Set the share of the mixture that crosses each cut, and add it to the running mean."""
    for number in range(axes):
        axis = work.axes[number]
        for at in range(axis["low"], axis["high"]):
            cut, above = work.open_cuts[at], mix * (axis["over"] > at) + (1 - mix) * (axis["within"] > at)
            cut["crossed"] = above if at >= axis["home"] else 1 - above
            cut["mean_above"] = above if weight == 1 else (1 - weight) * cut["mean_above"] + weight * above


@inlined
def _move_prices(work: Workspace, start: int, end: int, duel: int, drop: float) -> None:
    """Raise the price of an edge that its tree takes and the point does not, and lower the converse.

    The step follows a running mean of subgradients, and is Polyak's for a `drop` in the bound.
    """
    pruned, priced, length, weight = work.pruned, work.priced, 0.0, _TREND_WEIGHT
    for moving in range(2):
        tree, step = start, drop / length if length > 0 else 0.0
        while tree < end:
            path = tree
            for node in range(tree, pruned[tree]["end"] if pruned[tree]["duel"] == duel else tree):
                split = pruned[node]
                if split["cut"] < 0:
                    continue
                prices = work.prices[split["origin"]]
                if moving:
                    prices["far"] = max(prices["far"] + step * prices["far_trend"], 0.0)
                    prices["near"] = max(prices["near"] + step * prices["near_trend"], 0.0)
                    continue
                crossed = work.open_cuts[split["cut"]]["crossed"]
                far, near = -crossed, crossed - 1
                if node == path:
                    if (
                        priced[split["far"] - start] - prices["far"]
                        > priced[node + 1 - start] - prices["near"]
                    ):
                        far, path = far + 1, split["far"]
                    else:
                        near, path = near + 1, node + 1
                far = weight * far + (1 - weight) * prices["far_trend"]
                near = weight * near + (1 - weight) * prices["near_trend"]
                far = far if prices["far"] > 0 else max(far, 0.0)
                near = near if prices["near"] > 0 else max(near, 0.0)
                prices["far_trend"], prices["near_trend"] = far, near
                length += (far * far + near * near) / weight
            tree = pruned[tree]["end"]


@compiled
def drop_dear_cells(work: Workspace, axes: int, changes: int, excess: float, rate: float) -> int:
    """Narrow each axis past the cells that would lower the last bound by more than `excess`."""
    for number in range(axes):
        axis = work.axes[number]
        most, spent = _cell(work, number, axis["chosen"])
        low = high = axis["chosen"]
        for cell in range(axis["low"], axis["high"] + 1):
            worth, price = _cell(work, number, cell)
            if not most - worth + rate * (price - spent) > excess:
                low, high = min(low, cell), max(high, cell)
        changes = confine(work, changes, number, low, high)
    return changes


@compiled
def fractional_cut(work: Workspace, axes: int) -> tuple[int, bool]:
    """The cut with the most at stake of those that the mean point half crosses, and its likelier side."""
    chosen, largest = -1, 0.0
    for number in range(axes):
        for at in range(work.axes[number]["low"], work.axes[number]["high"]):
            cut = work.open_cuts[at]
            stake = cut["stake"] * (cut["mean_above"] * (1 - cut["mean_above"]) + 2.0**-10)
            if stake > largest:
                chosen, largest = at, stake
    return chosen, chosen >= 0 and work.open_cuts[chosen]["mean_above"] > 0.5
