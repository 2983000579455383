"""The scores as the source library computes them, at a point or over a box.

A rounded sum never falls when one of its terms rises. So summing each tree's least and greatest reachable
leaf in the library's own arithmetic bounds the library's scores, with no allowance for rounding.
"""

import numpy as np

from advaudit.families.trees.cuts import Floats
from advaudit.families.trees.jit import compiled, entry_point, inlined
from advaudit.families.trees.layout import Layout
from advaudit.families.trees.nodes import Integers

# The rows of the array that `score_range` works in. They come in pairs, and the first holds its result.
LOW, HIGH, _LEAST, _GREATEST, _INEXACT, _POSITIVE, ROWS = 0, 1, 2, 3, 4, 6, 8


def bound_scores(layout: Layout, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """Bounds (samples, scores) over boxes (samples, features). At a point they meet if `layout.ordered`."""
    lower, upper = (np.require(end, np.float64, ["C", "W"]) for end in (lower, upper))
    bounds, sums = np.empty((2, len(lower), len(layout.base))), np.empty((ROWS, len(layout.base)))
    bound_boxes(layout, lower, upper, bounds, sums, np.empty(layout.depth + 2, np.int64))
    return bounds[LOW], bounds[HIGH]


@entry_point
def bound_boxes(
    layout: Layout, lower: Floats, upper: Floats, bounds: Floats, sums: Floats, stack: Integers
) -> None:
    for sample in range(len(lower)):
        score_range(layout, lower[sample], upper[sample], sums, stack)
        for score in range(len(layout.base)):
            bounds[LOW, sample, score], bounds[HIGH, sample, score] = sums[LOW, score], sums[HIGH, score]


@inlined
def cuts_below(layout: Layout, node: int, value: float) -> int:
    """For a split that has any number of cuts but one."""
    first, low, high = layout.nodes[node]["first"], 0, int(layout.nodes[node]["count"])
    while low < high:
        middle = (low + high) // 2
        if layout.cuts[layout.ranks[first + middle]]["cut"] < value:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def descend(layout: Layout, node: int, lower: Floats, upper: Floats) -> int:
    """Follow the splits that send the whole box one way, down to a leaf or to a split that may not."""
    while True:
        split = layout.nodes[node]
        feature = split["feature"]
        if feature < 0:
            return node
        low, high = lower[feature], upper[feature]
        if low != low:
            node = split["missing"]
        elif split["count"] == 1:
            if (low > split["cut"]) != (high > split["cut"]):
                return node
            node = split["right"] if low > split["cut"] else split["left"]
        else:
            passed = cuts_below(layout, node, low)
            if passed != cuts_below(layout, node, high):
                return node
            node = split["right"] if passed % 2 else split["left"]


@compiled
def score_range(layout: Layout, lower: Floats, upper: Floats, sums: Floats, stack: Integers) -> None:
    """Put bounds on the library's scores over one box into sums[LOW] and sums[HIGH]."""
    width, narrow = layout.values.shape[1], layout.single and layout.ordered
    for score in range(len(layout.base)):
        for end in range(2):
            sums[end, score] = layout.base[score]
            sums[_INEXACT + end, score] = layout.base[score] % layout.quantum
            sums[_POSITIVE + end, score] = max(layout.base[score], 0.0)
    for tree in range(len(layout.roots)):
        for column in range(width):
            sums[_LEAST, column], sums[_GREATEST, column] = np.inf, -np.inf
        stack[0], pending = layout.roots[tree], 1
        while pending:
            pending -= 1
            node = descend(layout, stack[pending], lower, upper)
            if layout.nodes[node]["feature"] >= 0:
                stack[pending], stack[pending + 1] = layout.nodes[node]["left"], layout.nodes[node]["right"]
                pending += 2
                continue
            for column in range(width):
                sums[_LEAST, column] = min(sums[_LEAST, column], layout.values[node, column])
                sums[_GREATEST, column] = max(sums[_GREATEST, column], layout.values[node, column])
        for column in range(width):
            score = layout.outputs[tree] + column
            for end in range(2):
                term = sums[_LEAST + end, column]
                if narrow:
                    sums[end, score] = np.float32(sums[end, score]) + np.float32(term)
                else:
                    sums[end, score] += term
                if not layout.ordered:
                    sums[_POSITIVE + end, score] += max(term, 0.0)
                    if np.floor(term / layout.quantum) != term / layout.quantum:
                        sums[_INEXACT + end, score] = 1
    for score in range(len(layout.base)):
        for end in range(2):
            total, error = sums[end, score], layout.noise
            if not layout.ordered and sums[_INEXACT + end, score] != 0:
                # No partial sum is beyond that of all positive or all negative terms. Ours is rounded too.
                largest = sums[_POSITIVE + end, score] - min(total, 0.0)
                error += layout.rounding * largest * (1.001 if layout.single else 2.001)
            total += error if end == HIGH else -error
            total /= layout.divisor
            sums[end, score] = (float(np.float32(total)) if layout.single else total) - layout.offsets[score]
