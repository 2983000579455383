"""What it costs to move a feature across a cut, exactly enough for a ball that ends on a threshold.

That is common: thresholds lie halfway between whole numbers or just beside zero, and ε is a round number.
"""

import numpy as np

from advaudit.families.trees.jit import inlined
from advaudit.families.trees.layout import Layout
from advaudit.families.trees.workspace import Query

UNIT = 2.0**-53


@inlined
def two_sum(first: float, second: float) -> tuple[float, float]:
    """The rounded sum, and exactly what it lacks (Knuth)."""
    total = first + second
    part = total - first
    return total, (first - (total - part)) + (second - part)


@inlined
def _is_short(value: float) -> bool:
    """Whether the float is exactly the decimal that a person wrote for it, and has at most 20 bits."""
    return bool(value < 1024 and np.floor(value * 1024) == value * 1024)


@inlined
def limit_of(query: Query, sample: int) -> float:
    """What the exact costs of a point's moves may add up to. Under ℓ∞ all moves in the box are free."""
    eps = query.eps[sample]
    return float((eps * eps if query.order == 2 else eps) * (1.0 if _is_short(eps) else 1 + 8 * UNIT))


@inlined
def budget_of(query: Query, sample: int) -> float:
    """The limit, with room for the rounding of the costs and of their sum."""
    return limit_of(query, sample) * (1 + 4 * UNIT * (len(query.reach) + 16))


@inlined
def far_side(layout: Layout, query: Query, sample: int, rank: int) -> tuple[float, float, float]:
    """The nearest allowed value across a cut, its cost, and a correction that makes the cost a lower bound.

    The cost is NaN if the value is out of reach.
    """
    cut = layout.cuts[rank]
    feature = cut["feature"]
    x, reach, eps = query.x[sample, feature], query.reach[feature], query.eps[sample]
    step, rest = 1.0 if x <= cut["cut"] else -1.0, 0.0
    if query.whole[feature]:
        per_unit = query.steps_per_unit
        count = np.rint(cut["cut"] * per_unit)
        if (count / per_unit > cut["cut"]) != (step > 0):
            count += step
        point, move = count / per_unit, abs(count - np.rint(x * per_unit)) / per_unit
    else:
        point = cut["above"] if step > 0 else cut["below"]
        move, rest = two_sum(step * point, -step * x)
        # The box is rounded outwards by more than this needs. Rounding keeps order, so it is safe too.
        if move >= eps * reach:
            exact = _is_short(eps) and _is_short(reach)
            most = eps * reach * (1.0 if exact or reach == 1 else 1 + 8 * UNIT)
            if move > most or (exact and rest > 0):
                return point, np.nan, 0.0
    if not query.lower[sample, feature] <= point <= query.upper[sample, feature] or move == np.inf:
        return point, np.nan, 0.0
    if query.order == np.inf:
        return point, 0.0, 0.0
    if query.order == 1 and reach == 1 and query.steps_per_unit == 1:
        return point, move, rest
    cost = move / reach if query.order == 1 else (move / reach) ** 2
    return point, cost, -10 * UNIT * cost
