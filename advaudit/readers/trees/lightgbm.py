"""LightGBM's text format.

LightGBM compares in float64, goes left if the input is at most the threshold, and adds the leaves in order.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from advaudit.core.classifier import Classifier
from advaudit.core.columns import InputColumn
from advaudit.core.head import Head, HeadStep
from advaudit.core.rules import ArgMax, OneScore, Rule
from advaudit.families.trees import cuts
from advaudit.families.trees.cuts import Floats
from advaudit.families.trees.model import MAX_SCORES, TreeEnsemble
from advaudit.families.trees.nodes import InvalidTrees, Nodes, check_size
from advaudit.readers.trees.common import (
    NUMBER,
    Refusal,
    bitset_members,
    categorical,
    check_set_sizes,
    first_nodes,
    joined,
    logistic,
    not_a_classifier,
    renumbered,
    split_features,
    tree_classifier,
)
from advaudit.results.counts import Label

KeyValues = dict[str, str]

# Inputs up to this size count as zero, before any split sees them.
_ZERO = float(np.float32(1e-35))
_BELOW_ZERO = float(cuts.below(-_ZERO))
_CATEGORICAL, _DEFAULT_LEFT = 1, 2  # bits of a split's decision_type. The next two say what is missing:
_ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2
_OBJECTIVES = ("binary", "cross_entropy", "xentropy", "multiclass", "multiclassova")


def read(text: str, iterations: int = 0) -> Classifier:
    """Read the first `iterations` rounds of trees, or all of them if that is not positive."""
    body, found, footer = text.replace("\r\n", "\n").partition("\nend of trees")
    if not found:
        raise InvalidTrees("it ends before its last tree does")
    header, *trees = map(_section, body.split("\nTree="))
    objective, *options = header.get("objective", "custom").split()
    if objective not in _OBJECTIVES:
        kinds = {
            "lambdarank": "a ranker",
            "rank_xendcg": "a ranker",
            "custom": "fitted with a custom objective",
        }
        raise not_a_classifier("LightGBM", objective, kinds.get(objective, "a regressor"))
    if any(tree.get("is_linear", "0") != "0" for tree in trees):
        raise Refusal("this LightGBM model has linear leaves. Fit it without linear_tree.")
    scores = int(header["num_tree_per_iteration"])
    check_size(scores, MAX_SCORES, "classes")
    if scores < 1 or len(trees) % scores or len(header.get("tree_sizes", "").split()) not in (0, len(trees)):
        raise InvalidTrees("its number of trees does not match its header")
    notes = []
    if 0 < iterations * scores < len(trees):
        notes.append(f"Used the {iterations * scores:,} of {len(trees):,} trees up to the best iteration.")
        trees = trees[: iterations * scores]

    nodes, values = _nodes(trees)
    slope = next((float(option[8:]) for option in options if option.startswith("sigmoid:")), 1.0)
    if "average_output" in header:  # the raw scores are sums, and are averaged on the way to probabilities
        slope /= len(trees) // scores
    if not 0 < slope < np.inf:
        raise InvalidTrees("the slope of its sigmoid is not positive")
    scaled = objective == "multiclassova" and slope != 1  # its head saturates, so the scale matters
    ensemble = TreeEnsemble(
        int(header["max_feature_idx"]) + 1,
        nodes,
        values[:, None] * (slope if scaled else 1),
        np.arange(len(trees)) % scores,
        np.zeros(scores),
        "random forest" if "average_output" in header else "boosted trees",
        ordered=not scaled,
        rounds_integers=True,
    )
    columns, names = _columns(header["feature_infos"].split(" "), footer, notes), header["feature_names"]
    rule = _rule(objective, scores, 1 if scaled else slope)
    model = tree_classifier(ensemble, rule, "lightgbm", columns, logistic(slope), names.split(" "), notes)
    return replace(model, link=None) if objective == "multiclassova" else model


def _section(text: str) -> KeyValues:
    return dict(line.partition("=")[::2] for line in text.split("\n"))


def _numbers(tree: KeyValues, key: str, dtype: type[np.generic]) -> NDArray[Any]:
    return np.array(tree.get(key, "").split(), dtype)


def _nodes(trees: Sequence[KeyValues]) -> tuple[Nodes, Floats]:
    """A tree lists its splits and its leaves apart, and names leaf i by ~i. Here the leaves come second."""
    leaves = [int(tree["num_leaves"]) for tree in trees]
    splits, sizes = [count - 1 for count in leaves], [2 * count - 1 for count in leaves]
    roots = first_nodes(sizes)
    leaf_values = joined([_numbers(tree, "leaf_value", np.float64) for tree in trees], leaves, np.float64)
    own_splits = np.repeat(splits, sizes)
    is_leaf = np.arange(sum(sizes)) - np.repeat(roots, sizes) >= own_splits

    def of_splits(key: str, dtype: type[np.generic] = np.int64) -> NDArray[Any]:
        spread = np.zeros(len(is_leaf), dtype)
        spread[~is_leaf] = joined([_numbers(tree, key, dtype) for tree in trees], splits, dtype)
        return spread

    def children(key: str) -> NDArray[np.int64]:
        child = of_splits(key)
        return renumbered(np.select([child < 0, child < own_splits], [own_splits + ~child, child], -1), sizes)

    kind, threshold = of_splits("decision_type"), of_splits("threshold", np.float64)
    is_set, missing = kind & _CATEGORICAL > 0, kind >> 2 & 3
    cut = np.where(
        (threshold >= -_ZERO) & (threshold < _ZERO), np.where(threshold < 0, _BELOW_ZERO, _ZERO), threshold
    )
    # NaN is in no set of categories, and counts as zero unless the split has a way for it.
    missing_left = np.where(missing > 0, kind & _DEFAULT_LEFT > 0, cut >= 0) & ~is_set
    owner = np.repeat(np.arange(len(trees)), sizes)
    stored = {number: _stored_sets(trees[number]) for number in set(owner[is_set].tolist())}
    sets = {node: _set_at(stored[owner[node]], threshold[node]) for node in is_set.nonzero()[0].tolist()}
    check_set_sizes(map(len, sets.values()))
    several = {node: _category_cuts(members) for node, members in sets.items()}
    feature = split_features(of_splits("split_feature"), is_leaf)
    nodes = Nodes.of(
        roots, feature, children("left_child"), children("right_child"), missing_left, cut, several
    )
    values = np.zeros(len(is_leaf))
    values[is_leaf] = leaf_values
    return nodes.missing_within(_BELOW_ZERO, _ZERO, (missing == _ZERO_IS_MISSING) & ~is_set), values


def _stored_sets(tree: KeyValues) -> list[NDArray[np.int64]]:
    """The members of each of a tree's sets of categories."""
    ends, words = (_numbers(tree, key, np.int64) for key in ("cat_boundaries", "cat_threshold"))
    if (np.diff(ends, prepend=0, append=len(words)) < 0).any():
        raise InvalidTrees("a split's categories have an index out of range")
    return [bitset_members(words[start:end]) for start, end in pairwise(ends)]


def _set_at(sets: list[NDArray[np.int64]], number: float) -> NDArray[np.int64]:
    if not 0 <= number < len(sets):
        raise InvalidTrees("a split's categories have an index out of range")
    return sets[int(number)]


def _category_cuts(members: NDArray[np.int64]) -> Floats:
    """The members go left. A fraction is rounded towards zero."""
    return cuts.left_within(np.where(members == 0, -1.0, cuts.below(members)), cuts.below(members + 1))


def _rule(objective: str, scores: int, slope: float) -> Rule:
    if objective.startswith("multiclass") != (scores > 1):
        raise InvalidTrees("its objective does not match its number of classes")
    steps = [HeadStep("softmax" if objective == "multiclass" else "logistic", torch.float64)]
    if scores == 1:  # the first class's probability is 1 − p
        steps.append(HeadStep("round", torch.float64))
    head = Head(tuple(steps), max(scores, 2))
    if slope != 1:  # the head sees the scores times the slope, rounded
        head = Head(slack=head.gap / slope + 2.0**-30)
    return ArgMax(tuple(range(scores)), head=head) if scores > 1 else OneScore((0, 1), head=head)


def _columns(ranges: list[str], footer: str, notes: list[str]) -> list[InputColumn]:
    """The file names the categories of a DataFrame's categorical columns, but not which columns they are."""
    listed = re.search(r"^\[categorical_feature: ([\d,]+)\]", footer, re.MULTILINE)
    declared = set(map(int, listed[1].split(","))) if listed else set()
    places = [at for at, text in enumerate(ranges) if at in declared or not text.startswith(("[", "none"))]
    found = re.search(r"^pandas_categorical:(.*)", footer, re.MULTILINE)
    named: list[list[Label]] = (json.loads(found[1]) if found else None) or []
    columns = [NUMBER] * len(ranges)
    if named and len(named) != len(places):
        if any(not isinstance(name, str) for names in named for name in names):
            raise Refusal(
                "this LightGBM model does not say which of its columns are pandas categories. "
                "Fit it with all of those, and no others, as its categorical features."
            )
        notes.append("The file does not say which columns are pandas categories, so give their cat.codes.")
    for number, at in enumerate(places):
        columns[at] = categorical(named[number] if len(named) == len(places) else None)
    return columns
