"""A tree ensemble as the arrays that compiled code reads."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from advaudit.families.trees.cuts import Floats
from advaudit.families.trees.nodes import Integers, Nodes

Records = NDArray[Any]

_NODE = np.dtype(
    [
        ("cut", "f8"),  # the first of its cuts
        ("feature", "i4"),  # negative at a leaf
        ("count", "i4"),  # of its cuts
        ("first", "i4"),  # their place in `ranks`, or the rank itself if there is one cut
        ("left", "i4"),
        ("right", "i4"),
        ("missing", "i4"),  # the child that takes NaN
    ],
    align=True,
)
# `below` and `above` are the nearest inputs on either side of the cut.
_CUT = np.dtype([("cut", "f8"), ("below", "f8"), ("above", "f8"), ("feature", "i8")], align=True)


class Layout(NamedTuple):
    nodes: Records
    ranks: NDArray[np.int32]  # the place in `cuts` of each cut of each node
    cuts: Records  # the distinct ones, sorted by feature and then by value
    roots: Integers
    outputs: Integers
    values: Floats
    extremes: Floats  # (trees, width, 2): a lower and an upper bound on each tree's values
    base: Floats
    offsets: Floats  # subtracted from the scores at the end
    magnitudes: Floats  # as in TreeEnsemble
    divisor: float
    single: bool  # the library sums in float32
    ordered: bool
    noise: float
    rounding: float  # bounds the error of a sum in any order, relative to the sum of its absolute terms
    quantum: float  # terms that are multiples of it are summed without rounding
    on_grid: bool  # all terms are such multiples
    depth: int


def lay_out(
    nodes: Nodes,
    values: Floats,
    outputs: Integers,
    base: Floats,
    magnitudes: Floats,
    precision: type[np.floating[Any]],
    ordered: bool,
    divisor: float,
    offset: float,
    noise: float,
) -> Layout:
    records = np.zeros(len(nodes.feature), _NODE)
    counts = np.diff(nodes.starts)
    records["feature"] = np.where(nodes.is_split, nodes.feature, -1)
    records["count"], records["first"] = counts, nodes.starts[:-1]
    records["cut"][counts > 0] = nodes.cuts[nodes.starts[:-1][counts > 0]]
    records["left"], records["right"] = nodes.left, nodes.right
    records["missing"] = np.where(nodes.missing_left, nodes.left, nodes.right)

    values = np.where(nodes.is_leaf[:, None], values, 0).astype(precision).astype(np.float64, order="C")
    base = base.astype(precision).astype(np.float64)
    offsets = np.zeros(len(base))
    offsets[-1] = offset
    unit = float(np.finfo(precision).eps) / 2
    terms = int(np.bincount(outputs).max()) if values.shape[1] == 1 else len(outputs)
    roundings = (terms + 4) * unit
    quantum = 2.0 ** math.ceil(math.log2(16 * unit * max(float(magnitudes.max()), 2.0**-40)))
    ranks, cuts = _distinct_cuts(records["feature"][nodes.owners], nodes.cuts)
    records["first"][counts == 1] = ranks[nodes.starts[:-1][counts == 1]]
    extremes, leaves = np.zeros((len(outputs), values.shape[1], 2)), nodes.is_leaf
    np.minimum.at(extremes[..., 0], nodes.tree[leaves], values[leaves])
    np.maximum.at(extremes[..., 1], nodes.tree[leaves], values[leaves])
    return Layout(
        records,
        ranks,
        cuts,
        np.array(nodes.roots, np.int64),
        np.array(outputs, np.int64),
        values,
        extremes,
        base,
        offsets,
        magnitudes,
        float(divisor),
        precision == np.float32,
        bool(ordered),
        float(noise),
        roundings / (1 - roundings) if roundings < 1 else math.inf,
        quantum,
        not (noise or (values % quantum).any() or (base % quantum).any()),
        nodes.depth,
    )


def _distinct_cuts(features: NDArray[np.int32], cuts: Floats) -> tuple[NDArray[np.int32], Records]:
    order = np.lexsort((cuts, features))
    features, cuts = features[order], cuts[order]
    new = np.ones(len(cuts), bool)
    new[1:] = (features[1:] != features[:-1]) | (cuts[1:] != cuts[:-1])
    ranks = np.empty(len(cuts), np.int32)
    ranks[order] = new.cumsum() - 1
    distinct = np.zeros(int(new.sum()), _CUT)
    distinct["feature"], distinct["cut"], distinct["below"] = features[new], cuts[new], cuts[new]
    with np.errstate(over="ignore"):
        distinct["above"] = np.nextafter(cuts[new], np.inf)
    return ranks, distinct


def with_float32_inputs(layout: Layout) -> Layout:
    """The layout for a search that moves features only to float32 numbers."""
    cuts = layout.cuts.copy()
    cuts["below"], cuts["above"] = to_float32(cuts["below"], -1), to_float32(cuts["above"], 1)
    return layout._replace(cuts=cuts)


def to_float32(values: Floats, direction: Floats | int) -> Floats:
    """Round to float32, upwards where `direction` is positive and downwards where it is negative."""
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = values.astype(np.float32)
        short = (nearest - values) * np.sign(direction) < 0
        further = np.nextafter(nearest, np.copysign(np.inf, direction).astype(np.float32))
    return np.where(short, further, nearest).astype(np.float64)
