"""The splits of all trees in flat arrays. They are checked here, since compiled code checks no index."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from advaudit.families.trees.cuts import Floats

Integers = NDArray[np.int64]

MAX_NODES = 20_000_000
MAX_CUTS = 40_000_000
MAX_DEPTH = 2_000
MAX_FEATURES = 1_000_000


class InvalidTrees(ValueError):
    """The trees are damaged or too large. The message is a clause, to which a reader adds the file."""


def check_size(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InvalidTrees(f"it has {count:,} {what}, and the limit is {limit:,}")


@dataclass(frozen=True, eq=False)
class Nodes:
    """Nodes are numbered across all trees. Those that no root reaches are ignored.

    A split sends x to `left` if an even number of its cuts lie below x[feature] (see `cuts`), and NaN by
    `missing_left`. Readers call `Nodes.of`.
    """

    roots: Integers  # (trees,), in the order in which the library adds the trees up
    feature: Integers  # (nodes,); negative at a leaf
    left: Integers
    right: Integers
    missing_left: NDArray[np.bool_]
    cuts: Floats  # those of each split, ascending
    starts: Integers  # (nodes + 1,): node n has cuts[starts[n] : starts[n + 1]]
    tree: Integers = field(init=False)  # (nodes,): the tree that a node is in, or −1
    depth: int = field(init=False)  # splits on the longest path

    @classmethod
    def of(
        cls,
        roots: ArrayLike,
        feature: ArrayLike,
        left: ArrayLike,
        right: ArrayLike,
        missing_left: ArrayLike,
        cut: ArrayLike,
        several: Mapping[int, Floats] | None = None,
    ) -> Nodes:
        """Each split has its entry of `cut`, unless `several` lists its cuts. A leaf's entry is ignored."""
        roots, feature, left, right = (np.asarray(part, np.int64) for part in (roots, feature, left, right))
        cut, several = np.asarray(cut, np.float64), several or {}
        if cut.shape != feature.shape or not all(0 <= node < len(cut) for node in several):
            raise InvalidTrees("its lists of nodes differ in length")
        single = feature >= 0
        single[list(several)] = False
        counts = [len(cuts) for cuts in several.values()]
        check_size(sum(counts), MAX_CUTS, "thresholds")
        owners = np.r_[single.nonzero()[0], np.repeat(np.array(list(several), np.int64), counts)]
        cuts = np.concatenate([cut[single], *several.values()])
        return cls.with_cuts(roots, feature, left, right, np.asarray(missing_left, bool), owners, cuts)

    @classmethod
    def with_cuts(
        cls,
        roots: Integers,
        feature: Integers,
        left: Integers,
        right: Integers,
        missing_left: NDArray[np.bool_],
        owners: Integers,
        cuts: Floats,
    ) -> Nodes:
        """Take the cuts in any order, each with its node. One at −∞ swaps the children instead."""
        if not feature.shape == left.shape == right.shape == missing_left.shape:
            raise InvalidTrees("its lists of nodes differ in length")
        swapped = np.bincount(owners[cuts == -np.inf], minlength=len(feature)) % 2 == 1
        left, right = np.where(swapped, right, left), np.where(swapped, left, right)
        owners, cuts = owners[~np.isinf(cuts)], cuts[~np.isinf(cuts)]
        starts = np.r_[0, np.bincount(owners, minlength=len(feature)).cumsum()]
        if not (np.diff(owners) > 0).all():
            cuts = cuts[np.lexsort((cuts, owners))]
        return cls(roots, feature, left, right, missing_left ^ swapped, cuts, starts)

    def goes_left(self, values: Floats) -> NDArray[np.bool_]:
        """Where each node sends its own entry of `values`."""
        owners = self.owners
        passed = np.bincount(owners[self.cuts < values[owners]], minlength=len(values))
        return np.where(np.isnan(values), self.missing_left, passed % 2 == 0)

    def missing_within(self, low: float, high: float, splits: NDArray[np.bool_]) -> Nodes:
        """Make these splits send low < x ≤ high where they send NaN. None may have a cut in between."""
        differs = self.goes_left(np.full(len(splits), high)) != self.missing_left
        if not len(changed := (splits & differs & self.is_split).nonzero()[0]):
            return self
        owners, cuts = np.r_[self.owners, changed, changed], np.repeat([low, high], len(changed))
        shape = self.roots, self.feature, self.left, self.right, self.missing_left
        return self.with_cuts(*shape, owners, np.r_[self.cuts, cuts])

    def __post_init__(self) -> None:
        size = len(self.feature)
        check_size(size, MAX_NODES, "nodes")
        check_size(len(self.cuts), MAX_CUTS, "thresholds")
        parts = self.feature, self.left, self.right, self.missing_left, self.starts[1:]
        if any(part.shape != (size,) for part in parts) or self.roots.ndim != 1:
            raise InvalidTrees("its lists of nodes differ in length")
        if not len(self.roots):
            raise InvalidTrees("it has no trees")
        if self.starts[0] != 0 or self.starts[-1] != len(self.cuts) or (np.diff(self.starts) < 0).any():
            raise InvalidTrees("its thresholds do not match its nodes")
        unsorted = (self.cuts[1:] < self.cuts[:-1]) & (np.diff(self.owners) == 0)
        if np.isnan(self.cuts).any() or unsorted.any():
            raise InvalidTrees("a threshold is NaN or out of order")
        self._follow_branches()

    def _follow_branches(self) -> None:
        """Visit all trees level by level, and set `tree` and `depth`."""
        tree = np.full(len(self.feature), -1)
        level, owner, depth = self.roots, np.arange(len(self.roots)), -1
        while len(level):
            if ((level < 0) | (level >= len(tree))).any():
                raise InvalidTrees("a node's child has an index out of range")
            if (tree[level] >= 0).any() or not np.diff(np.sort(level)).all():
                raise InvalidTrees("a tree has a cycle, or a node with two parents")
            if (depth := depth + 1) > MAX_DEPTH:
                raise InvalidTrees(f"a tree is deeper than {MAX_DEPTH:,} splits, the limit")
            tree[level] = owner
            splits = self.feature[level] >= 0
            level, owner = (
                np.r_[self.left[level[splits]], self.right[level[splits]]],
                np.tile(owner[splits], 2),
            )
        object.__setattr__(self, "tree", tree)
        object.__setattr__(self, "depth", depth)

    @property
    def owners(self) -> Integers:
        """The node of each cut."""
        return np.repeat(np.arange(len(self.feature)), np.diff(self.starts))

    @property
    def is_leaf(self) -> NDArray[np.bool_]:
        return (self.feature < 0) & (self.tree >= 0)

    @property
    def is_split(self) -> NDArray[np.bool_]:
        return (self.feature >= 0) & (self.tree >= 0)
