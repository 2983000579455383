"""Move the cuts of trees back through per-column preprocessing, so that they compare the raw columns.

Nothing is inverted by algebra. Each cut is found by running the steps as the library does, so it is exact.
"""

from collections.abc import Sequence

import numpy as np

from advaudit.core.preprocessing import Feature, Preprocessing
from advaudit.core.steps import Impute, Lookup
from advaudit.families.trees.cuts import LARGEST, Floats, below, last_where
from advaudit.families.trees.nodes import MAX_CUTS, Integers, Nodes, check_size

_PROBES = np.array([1.0, 0.5, 2.0, 0.0, -0.5, -2.0, *10.0 ** np.arange(1, 38), *-(10.0 ** np.arange(1, 38))])


class NotMonotone(ValueError):
    """A tree splits on a feature that rises and falls with its column, which is `args[0]`."""


def fold(nodes: Nodes, preprocessing: Preprocessing) -> Nodes:
    """The same trees on the raw columns. Nodes keep their numbers."""
    features, splits = preprocessing.features, nodes.is_split
    read = np.where(splits, nodes.feature, 0)
    gaps = np.array([feature.forward(np.array([np.nan]))[0] for feature in features])
    cut_owners, kept = nodes.owners, splits[nodes.owners]
    cut_owners, cuts = cut_owners[kept], nodes.cuts[kept]
    cuts_of, nodes_of = _groups(read[cut_owners]), _groups(np.where(splits & ~nodes.missing_left, read, -1))
    owners, raw, total, none = [cut_owners[:0]], [cuts[:0]], 0, cut_owners[:0]
    for number in np.unique(read[splits]).tolist():
        own, missing_right = cuts_of.get(number, none), nodes_of.get(number, none)
        distinct, which = np.unique(cuts[own], return_inverse=True)
        table, starts = _raw_cuts(features[number], distinct)
        which = np.r_[which, np.full(len(missing_right), len(distinct))]
        counts = np.diff(starts)[which]
        check_size(total := total + int(counts.sum()), MAX_CUTS, "thresholds")
        owners.append(np.repeat(np.r_[cut_owners[own], missing_right], counts))
        raw.append(
            table[np.repeat(starts[which] - (counts.cumsum() - counts), counts) + np.arange(counts.sum())]
        )
    columns = np.where(splits, preprocessing.sources.numpy()[read], -1)
    shape = nodes.roots, columns, nodes.left, nodes.right, nodes.goes_left(gaps[read])
    return Nodes.with_cuts(*shape, np.concatenate(owners), np.concatenate(raw))


def _groups(keys: Integers) -> dict[int, Integers]:
    """The positions of each key."""
    order = keys.argsort(kind="stable")
    distinct, firsts = np.unique(keys[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, firsts[1:]), strict=False))


def _raw_cuts(feature: Feature, cuts: Floats) -> tuple[Floats, Integers]:
    """For each cut, the raw cuts that send right the cells whose feature is above it, and where each starts.

    One more list follows, which sends right the cells whose feature is NaN.
    """
    if _first_turn(feature) is None:
        crossings, (first, last) = _crossings(feature, cuts), _domain(feature)
        if (first, last) == (-np.inf, np.inf) and feature.direction > 0:
            return crossings, np.r_[np.arange(len(cuts) + 1), len(cuts)]
        ends = np.full(len(cuts), last if feature.direction > 0 else first)
        table = np.r_[np.column_stack([crossings, ends]).ravel(), -np.inf, first, last]
        return table, np.r_[2 * np.arange(len(cuts) + 1), len(table)]
    starts, cells = pieces([feature], cuts)
    values = feature.forward(cells)
    lists = [starts[np.diff(values > cut, prepend=False)] for cut in cuts]
    lists.append(starts[np.diff(np.isnan(values), prepend=False)])
    return np.concatenate(lists), np.r_[0, np.cumsum([len(one) for one in lists])]


def pieces(features: Sequence[Feature], cuts: Floats) -> tuple[Floats, Floats]:
    """Part a column into pieces on which each feature stays NaN, or on one side of every cut.

    Returns the raw cut below each piece, and a cell that stands for it.
    """
    ends = np.unique(np.concatenate([_breaks(feature, cuts) for feature in features]))
    ends = ends[np.isfinite(ends)]
    return np.r_[-np.inf, ends], np.r_[ends, np.nextafter(ends[-1], np.inf) if len(ends) else 1.0]


def _first_turn(feature: Feature) -> int | None:
    """The first step after which the feature may not be monotone.

    That includes one that fills in for NaN, if an earlier step such as a logarithm makes NaN of a number.
    """
    for at, step in enumerate(feature.steps):
        before = Feature(feature.column, feature.steps[:at])
        fills = isinstance(step, Impute | Lookup) and not before.is_reproducible
        if not step.direction or (fills and np.isfinite(_domain(before)).any()):
            return at
    return None


def _breaks(feature: Feature, cuts: Floats) -> Floats:
    """Raw cuts that include every place where a feature crosses one of `cuts`, or becomes NaN."""
    if (at := _first_turn(feature)) is None:
        return np.append(_crossings(feature, cuts), _domain(feature))
    step, before = feature.steps[at], Feature(feature.column, feature.steps[:at])
    if isinstance(step, Lookup):
        keys = np.asarray(step.keys, np.float64)
        keys = keys[~np.isnan(keys)]
        return _breaks(before, np.r_[below(keys), keys])
    if isinstance(step, Impute):  # it replaces NaN or one number, and the others pass through
        marker = np.array([] if step.direction else [step.missing], before.dtype).astype(np.float64)
        rest = before.then(*feature.steps[at + 1 :])
        return np.append(_breaks(before, np.r_[below(marker), marker]), _breaks(rest, cuts))
    raise NotMonotone(feature.column)


def _crossings(feature: Feature, cuts: Floats) -> Floats:
    """For a monotone feature, the last cell of its domain before it crosses each cut."""
    if not feature.steps:
        return cuts
    first, last = _domain(feature)
    low = np.full(len(cuts), max(np.nextafter(first, np.inf), -LARGEST))
    high = np.full(len(cuts), min(last, LARGEST))

    def before(cells: Floats) -> np.ndarray:
        return np.asarray((feature.forward(cells) > cuts) != (feature.direction > 0))

    return np.select([~before(low), before(high)], [first, last], last_where(before, low, high))


def _domain(feature: Feature) -> tuple[float, float]:
    """A monotone feature is a number for first < cell ≤ last, and else NaN, as a logarithm is below 0."""

    def defined(cells: Floats) -> np.ndarray:
        return ~np.isnan(feature.forward(cells))

    inside, ends = _PROBES[defined(_PROBES)][:1], np.array([-LARGEST, LARGEST])
    if not len(inside):
        raise NotMonotone(feature.column)
    from_start, to_end = defined(ends)
    first = -np.inf if from_start else last_where(lambda cells: ~defined(cells), ends[:1], inside)[0]
    return first, np.inf if to_end else last_where(defined, inside, ends[1:])[0]
