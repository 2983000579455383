"""What the readers of tree ensembles share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from advaudit.core.classifier import Classifier
from advaudit.core.columns import InputColumn
from advaudit.core.link import LOGIT, SCORE, Link
from advaudit.core.rules import Rule
from advaudit.core.steps import Arithmetic
from advaudit.families.trees.model import TreeEnsemble
from advaudit.families.trees.nodes import MAX_CUTS, MAX_NODES, Integers, InvalidTrees, check_size
from advaudit.results.counts import Label

NUMBER = InputColumn(accepts_missing=True)


class Refusal(Exception):
    """The model is sound, and not one to audit. The message is a sentence with a remedy."""


def not_a_classifier(library: str, objective: str, kind: str) -> Refusal:
    return Refusal(
        f"this {library} model is {kind} (objective {objective:.60}), and advaudit audits classifiers. "
        "Give one that was fitted with a built-in binary or multi-class objective."
    )


def categorical(categories: Sequence[Label] | None, accepts_unknown: bool = True) -> InputColumn:
    """A column whose categories the library numbers by position, or one that holds those numbers itself."""
    if categories is None:
        return InputColumn("code", accepts_unknown=True, accepts_missing=True)
    return InputColumn("category", tuple(categories), accepts_unknown, accepts_missing=True)


def first_nodes(sizes: Sequence[int]) -> Integers:
    """Where each tree starts when the nodes of all are listed in turn."""
    check_size(sum(sizes), MAX_NODES, "nodes")
    if not sizes or min(sizes) < 1:
        raise InvalidTrees("it has no trees, or a tree has no nodes")
    return np.cumsum([0, *sizes[:-1]])


def joined(parts: Sequence[ArrayLike], sizes: Sequence[int], dtype: type[np.generic]) -> NDArray[Any]:
    """One array from that of each tree."""
    arrays = [np.asarray(part, dtype) for part in parts]
    if [array.shape[:1] for array in arrays] != [(size,) for size in sizes]:
        raise InvalidTrees("its lists of nodes differ in length")
    return np.concatenate(arrays)


def renumbered(children: Integers, sizes: Sequence[int]) -> Integers:
    """Number each tree's children across all trees. An index outside its own tree becomes −1."""
    inside = (children >= 0) & (children < np.repeat(sizes, sizes))
    return np.where(inside, children + np.repeat(first_nodes(sizes), sizes), -1)


def split_features(indices: Integers, is_leaf: NDArray[np.bool_]) -> Integers:
    """`Nodes.feature`. A negative index at a split is made too large, so that it is not taken for a leaf."""
    return np.where(is_leaf, -1, np.where(indices < 0, 2**62, indices))


def check_set_sizes(sizes: Iterable[int]) -> None:
    """Splits can share a stored set of categories, so a small file can stand for very many thresholds."""
    check_size(sum(sizes), MAX_CUTS, "categories in its splits")


def bitset_members(words: ArrayLike) -> Integers:
    """The numbers in a set that is stored in 32-bit words, lowest bit first."""
    return np.unpackbits(np.asarray(words).astype("<u4").view(np.uint8), bitorder="little").nonzero()[0]


def logistic(slope: float) -> Link:
    """The link to the sigmoid of so many times the score."""
    return LOGIT if slope == 1 else SCORE.then(Arithmetic("multiply", slope), *LOGIT.steps)


def tree_classifier(
    trees: TreeEnsemble,
    rule: Rule,
    file_format: str,
    columns: Sequence[InputColumn],
    link: Link,
    names: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> Classifier:
    """The libraries all take float64 input, and any cast of theirs is in the cuts."""
    if len(columns) != trees.in_size or len(names) not in (0, trees.in_size):
        raise InvalidTrees("its lists of features differ in length")
    if len(rule.classes) != max(trees.out_size, 2):
        raise InvalidTrees("its classes do not match its scores")
    return Classifier(
        trees,
        rule,
        (trees.in_size,),
        np.dtype(np.float64),
        file_format,
        feature_names=tuple(map(str, names)) or None,
        columns=tuple(columns),
        link=link if len(rule.classes) == 2 else None,
        notes=tuple(notes),
        follows_input_dtype=True,
    )
