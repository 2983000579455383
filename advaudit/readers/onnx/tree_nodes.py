"""The attributes of ONNX's three tree operators, as checked nodes and leaf weights."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray

from advaudit.families.trees import cuts
from advaudit.families.trees.cuts import Floats
from advaudit.families.trees.nodes import MAX_DEPTH, MAX_NODES, Integers, InvalidTrees, Nodes, check_size
from advaudit.readers.onnx.graph import Node, OnnxGraph

TREES = ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
# In the order of TreeEnsemble's numbers for them, with one more for a leaf.
_MODES = (*(f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")), "LEAF")
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER, _LEAF = range(len(_MODES))
_OUT_OF_RANGE = "a node has an index out of range"


@dataclass(frozen=True, eq=False)
class StoredTrees:
    """Nodes are numbered across all trees. Several may share a child."""

    roots: Integers
    mode: Integers
    feature: Integers
    threshold: Floats
    if_true: Integers
    if_false: Integers
    missing_is_true: NDArray[np.bool_]
    members: dict[int, list[float]]  # of the splits that test for a set
    # One entry for each weight.
    leaf: Integers
    target: Integers
    weight: Floats
    targets: int

    def unrolled(self, dtype: DTypeLike) -> tuple[Nodes, Integers]:
        """Proper trees on input that is rounded to `dtype`, and the stored node that each node copies."""
        trees = self._with_sets()
        levels, size = [trees.roots], 0
        while len(level := levels[-1]):
            check_size(size := size + len(level), MAX_NODES, "nodes")
            check_size(len(levels) - 1, MAX_DEPTH, "splits on one path")
            splits = level[trees.mode[level] != _LEAF]
            levels.append(np.column_stack([trees.if_true[splits], trees.if_false[splits]]).ravel())
        source = np.concatenate(levels)
        mode, threshold = trees.mode[source], trees.threshold[source]
        if_true = len(trees.roots) + 2 * (np.cumsum(mode != _LEAF) - 1)
        # The left child takes the lower numbers, or the members of a set.
        swapped = np.isin(mode, (_GTE, _GT, _NEQ))
        cut = np.where(
            np.isin(mode, (_LT, _GTE)), cuts.below(threshold, dtype), cuts.at_most(threshold, dtype)
        )
        several = {
            at: cuts.equal_to(trees.members.get(source[at], threshold[at]), dtype)
            for at in np.flatnonzero(np.isin(mode, (_EQ, _NEQ, _MEMBER))).tolist()
        }
        missing_left = (trees.missing_is_true[source] | (mode == _NEQ)) != swapped
        feature = np.where(mode == _LEAF, -1, trees.feature[source])
        left, right = if_true + swapped, if_true + ~swapped
        return Nodes.of(np.arange(len(trees.roots)), feature, left, right, missing_left, cut, several), source

    def _with_sets(self) -> "StoredTrees":
        """LightGBM's sets are exported as chains of equalities with one true child. Join each into a node."""
        if_false, missing, members = self.if_false.copy(), self.missing_is_true.copy(), dict(self.members)
        is_equality = self.mode == _EQ
        following = np.where(is_equality, self.if_false, 0)
        continues = is_equality & is_equality[following] & (self.feature == self.feature[following])
        continues &= self.if_true == self.if_true[following]
        for first in np.setdiff1d(np.flatnonzero(continues), following[continues]).tolist():
            chain = [first]
            while continues[chain[-1]]:
                chain.append(following[chain[-1]])
            members[first] = self.threshold[chain].tolist()
            if_false[first], missing[first] = self.if_false[chain[-1]], self.missing_is_true[chain].any()
        return replace(self, if_false=if_false, missing_is_true=missing, members=members)

    @property
    def categorical(self) -> Integers:
        """The features that are only ever tested for equality."""
        return np.setdiff1d(
            self.feature[(self.mode >= _EQ) & (self.mode != _LEAF)], self.feature[self.mode < _EQ]
        )


def check_trees(graph: OnnxGraph) -> None:
    """Reject damaged trees anywhere in the file, before onnxruntime is given it."""
    for node in _all_nodes(graph.proto.graph.node):
        if node.op in TREES:
            stored_trees(node)


def _all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[Node]:
    for node in nodes:
        yield Node(node)
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g.node)


def numbers(node: Node, name: str, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """A list among the attributes, which may be stored as a tensor of doubles instead."""
    return np.asarray(node.attributes.get(f"{name}_as_tensor", node.attributes.get(name, ())), dtype).ravel()


def stored_trees(node: Node) -> StoredTrees:
    trees = _by_position(node) if node.op == "TreeEnsemble" else _by_identifier(node)
    size, splits = len(trees.mode), np.flatnonzero(trees.mode != _LEAF)
    children = np.r_[trees.if_true[splits], trees.if_false[splits]]
    indices = (np.r_[trees.roots, children, trees.leaf], size), (trees.target, trees.targets)
    if (
        any(((index < 0) | (index >= end)).any() for index, end in indices)
        or (trees.feature[splits] < 0).any()
    ):
        raise InvalidTrees(_OUT_OF_RANGE)

    from scipy.sparse import coo_array, csgraph  # slow to import, and only trees need it

    parents = np.tile(splits, 2)
    edges = coo_array((np.ones(len(parents)), (parents, children)), (size, size))
    if (parents == children).any() or csgraph.connected_components(edges, connection="strong")[0] < size:
        raise InvalidTrees("a tree has a cycle")
    return trees


def _columns(node: Node, prefix: str, *names: str) -> list[Integers]:
    columns = [numbers(node, f"{prefix}_{name}", np.int64) for name in names]
    _check_lengths(*columns)
    return columns


def _check_lengths(*lists: NDArray[Any]) -> None:
    if len({len(one) for one in lists}) > 1:
        raise InvalidTrees("its lists of nodes differ in length")
    if not len(lists[0]):
        raise InvalidTrees("it has no trees")


def _missing_is_true(node: Node, count: int) -> NDArray[np.bool_]:
    tracks = numbers(node, "nodes_missing_value_tracks_true", np.int64) == 1
    return tracks if len(tracks) else np.zeros(count, bool)


def _by_identifier(node: Node) -> StoredTrees:
    """The older operators name a node by its tree's identifier and its own. A tree starts at its root."""
    tree, own, feature, true, false = _columns(
        node, "nodes", "treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"
    )
    is_classifier = node.op == "TreeEnsembleClassifier"
    prefix = "class" if is_classifier else "target"
    leaf_tree, leaf, target = _columns(node, prefix, "treeids", "nodeids", "ids")
    mode = np.array([_MODES.index(name) for name in node.attributes["nodes_modes"]])
    threshold, weight = numbers(node, "nodes_values"), numbers(node, f"{prefix}_weights")
    missing = _missing_is_true(node, len(tree))
    _check_lengths(tree, mode, threshold, missing)
    _check_lengths(leaf, weight)
    if (mode == _MEMBER).any():
        raise InvalidTrees("a split tests for a set that it does not list")
    keys = tree + 1j * own  # complex numbers sort as pairs
    order = keys.argsort()
    ordered, roots = keys[order], np.flatnonzero(np.r_[True, tree[1:] != tree[:-1]])
    if (ordered[1:] == ordered[:-1]).any() or len(roots) != len(np.unique(tree)):
        raise InvalidTrees("a node is listed twice, or apart from its tree")

    def position(trees: Integers, nodes: Integers) -> Integers:
        wanted = trees + 1j * nodes
        at = np.searchsorted(ordered[:-1], wanted)
        return np.where(ordered[at] == wanted, order[at], -1)

    labels = node.attributes.get("classlabels_strings") or node.attributes.get("classlabels_int64s", ())
    targets = len(labels) if is_classifier else node.attributes["n_targets"]
    branches = position(tree, true), position(tree, false), missing
    leaves = position(leaf_tree, leaf), target, weight
    return StoredTrees(roots, mode, feature, threshold, *branches, {}, *leaves, targets)


def _by_position(node: Node) -> StoredTrees:
    """TreeEnsemble lists the splits and the leaves apart. Here the leaves follow the splits."""
    mode, feature, true, true_leaf, false, false_leaf = _columns(
        node, "nodes", "modes", "featureids", "truenodeids", "trueleafs", "falsenodeids", "falseleafs"
    )
    threshold, missing = numbers(node, "nodes_splits"), _missing_is_true(node, len(mode))
    target, weight = numbers(node, "leaf_targetids", np.int64), numbers(node, "leaf_weights")
    roots, count = numbers(node, "tree_roots", np.int64), len(mode)
    _check_lengths(mode, threshold, missing)
    _check_lengths(target, weight)
    listed = numbers(node, "membership_values")
    sets = [part[:-1].tolist() for part in np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)[:-1]]
    owners = np.flatnonzero(mode == _MEMBER).tolist()
    if len(sets) != len(owners) or ((mode < 0) | (mode >= _LEAF)).any():
        raise InvalidTrees("a split has an unknown mode, or tests for a set that it does not list")
    inner = np.r_[roots, true[true_leaf == 0], false[false_leaf == 0]]
    if (inner >= count).any() or min(true.min(), false.min()) < 0:
        raise InvalidTrees(_OUT_OF_RANGE)
    splits = feature, threshold, true + count * (true_leaf != 0), false + count * (false_leaf != 0), missing
    feature, threshold, true, false, missing = (np.pad(part, (0, len(target))) for part in splits)
    mode, members = np.r_[mode, np.full(len(target), _LEAF)], dict(zip(owners, sets, strict=True))
    leaves = count + np.arange(len(target)), target, weight, node.attributes["n_targets"]
    return StoredTrees(roots, mode, feature, threshold, true, false, missing, members, *leaves)
