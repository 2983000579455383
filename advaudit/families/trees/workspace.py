"""The question that the search answers, and the memory that it works in.

The search looks at *pruned* trees, which keep only the splits that the allowed set straddles. Each of their
splits has a *near* side, on which the sample lies, and a *far* side. The distinct cuts that remain are called
*open cuts*. They are numbered by feature and then by value, and they part each feature's axis into *cells*:
cell c lies above the open cuts numbered below c. A subproblem is a range of cells on each axis.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from advaudit.families.trees.cuts import Floats
from advaudit.families.trees.layout import Layout, Records
from advaudit.families.trees.nodes import Integers
from advaudit.families.trees.scores import ROWS

COPIES = (
    5  # the pruned trees and the smaller copies that subproblems keep take at most so many times the room
)
KEPT_SHARE = 0.7  # a copy is kept if it is at most this share of its source
_MOST_PRUNED_NODES, _REPEATS = 2**22, 64


class Query(NamedTuple):
    """Samples, the allowed set around each, and the classes that count as errors."""

    x: Floats  # (samples, features)
    lower: Floats  # the box that holds the allowed set; NaN at a missing cell
    upper: Floats
    eps: Floats  # (samples,)
    reach: Floats  # (features,): how far each may move for a unit of ε
    whole: NDArray[np.bool_]  # (features,): takes only whole numbers, divided by `steps_per_unit`
    steps_per_unit: float
    order: float  # of the norm
    errors: NDArray[np.bool_]  # (samples, classes)
    gap: Floats  # (samples,): a larger lead in the scores is sure to survive the head
    ties: int  # 1 if the first of two equal scores wins, −1 if the last does, and 0 if that is unknown


def _record(floats: str, integers: str, integer: str = "i8") -> np.dtype[np.void]:
    fields = [(name, "f8") for name in floats.split()] + [(name, integer) for name in integers.split()]
    return np.dtype(fields, align=True)


# A pruned tree is stored in preorder, so a split's near child is the next node.
#   value   a leaf's value, or the best value below a split (its cost, while the tree is built)
#   paid    the cost of the farthest move of this feature that the path to the split has made
#   cut     the number of its open cut; −1 at a leaf
#   parent  the split above it, while the tree is built
#   end     at a root, where the next tree starts
#   duel    at a root, which difference of scores the tree adds to
#   origin  the place of its edges' prices
_PRUNED = _record("value paid", "cut far parent end duel origin", "i4")
#   point      the nearest allowed value on its far side, and `cost` what moving there takes from the budget
#   correction as in `far_side`
#   if_below   what the bound loses if the feature is held below the cut, and `if_above` if above it
#   the others belong to `relax`, as do an axis's cells `chosen`, `within` and `over`
_OPEN_CUT = _record("value point cost correction if_below if_above earned stake crossed mean_above", "axis")
#   home            the sample's cell, among those from `first` to `last`
#   low, high       the subproblem's cells, the nearest of which costs `spent`
#   wanted_*        the best leaves need a cell of at least `wanted_low` and at most `wanted_high`
#   *_tree, *_cut   the last tree whose best leaf lies above or below a cut of this axis, and that cut
_AXIS = _record(
    "spent",
    "feature first last home low high wanted_low wanted_high above_tree above_cut below_tree below_cut "
    "chosen within over",
)
# The rival's lead over one opponent.
#   floor    below it the rival is sure to lose, and above `slack` it is sure to win
#   fixed    the sum of the trees that are down to one leaf
#   bound    the most that the lead can be in the subproblem, and `nearest` the lead at its nearest point
#   magnitude bounds the sum of its absolute terms
_DUEL = _record("floor slack magnitude fixed bound nearest", "opponent")
_PRICES = _record("near far near_trend far_trend", "")  # of a split's two edges, and the way that each moves
_PENDING = _record("spent", "node parent passed direction")  # a far child that is still to be visited
_CHANGE = _record("", "axis low high")  # the cells of an axis before it was narrowed
_BRANCH = _record("", "cut above changes start end")  # a subproblem that is still to be searched


class Workspace(NamedTuple):
    pruned: Records
    open_cuts: Records
    axes: Records
    duels: Records
    pending: Records
    changes: Records
    branches: Records
    prices: Records
    priced: Floats  # the best leaf below each node, less the prices on the way
    cut_numbers: NDArray[np.int32]  # for each of the layout's cuts; zero between searches
    axis_numbers: NDArray[np.int32]  # for each feature, from 1; zero between searches
    box: Floats  # (2, features)
    sums: Floats  # for `score_range`
    stack: Integers
    stop: NDArray[np.bool_]  # (1,): another thread sets it to end the search


def allocate(layout: Layout, query: Query) -> Workspace:
    """Room for any one search of the query. The system provides only the pages that are touched."""
    cuts, (features, classes) = len(layout.cuts) + 1, (query.x.shape[1], query.errors.shape[1])
    duels = int((~query.errors).sum(1).max(initial=1))
    # A split with several cuts may repeat its subtrees, so their size has no useful bound.
    repeats = len(layout.ranks) > np.count_nonzero(layout.nodes["count"])
    nodes = min(len(layout.nodes) * duels * (_REPEATS if repeats else 1), _MOST_PRUNED_NODES)
    room = nodes + 2 * classes + 8
    return Workspace(
        np.empty(COPIES * room, _PRUNED),
        np.empty(cuts, _OPEN_CUT),
        np.empty(features, _AXIS),
        np.empty(classes, _DUEL),
        np.empty(2 * layout.depth + 4, _PENDING),
        np.empty(cuts + 2 * features, _CHANGE),
        np.empty(cuts, _BRANCH),
        np.empty(room, _PRICES),
        np.empty(room),
        np.zeros(cuts, np.int32),
        np.zeros(features, np.int32),
        np.empty((2, features)),
        np.empty((ROWS, len(layout.base))),
        np.empty(layout.depth + 2, np.int64),
        np.zeros(1, bool),
    )
