"""scikit-learn's decision trees, forests and gradient boosting, which all hold `Tree` objects.

A Tree casts the input to float32, and goes left if it is at most the threshold, which is a float64.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from advaudit.core.classifier import Classifier
from advaudit.core.columns import InputColumn
from advaudit.core.head import Head, HeadStep
from advaudit.core.link import PROBABILITY
from advaudit.core.rules import ArgMax, OneScore, Rule
from advaudit.families.trees import cuts
from advaudit.families.trees.cuts import Floats
from advaudit.families.trees.model import TreeEnsemble
from advaudit.families.trees.nodes import MAX_FEATURES, Nodes, check_size
from advaudit.readers.sklearn.inert import EstimatorError, UnsupportedSteps
from advaudit.readers.sklearn.node_arrays import node_fields
from advaudit.readers.sklearn.predictor import classes_of
from advaudit.readers.sklearn.view import EstimatorView
from advaudit.readers.trees.common import (
    first_nodes,
    joined,
    logistic,
    renumbered,
    split_features,
    tree_classifier,
)
from advaudit.results.counts import Label

_TREE = "sklearn.tree._tree.Tree"
_PRIOR = "sklearn.dummy.DummyClassifier"
# What each is called, and the version from which it takes missing cells.
FORESTS = {
    "sklearn.tree._classes.DecisionTreeClassifier": ("decision tree", (1, 3)),
    "sklearn.tree._classes.ExtraTreeClassifier": ("decision tree", (1, 6)),
    "sklearn.ensemble._forest.RandomForestClassifier": ("random forest", (1, 4)),
    "sklearn.ensemble._forest.ExtraTreesClassifier": ("extra trees", (1, 6)),
}


def read_forest(view: EstimatorView) -> Classifier:
    """The scores are the mean of the trees' class shares, and the first of the largest wins."""
    name, takes_gaps_from = FORESTS[view.name]
    if view.integer("n_outputs_") != 1:
        raise EstimatorError(f"{view.title} has several outputs. Fit it on a single column of labels.")
    members = [view] if name == "decision tree" else list(map(view.child, view.sequence("estimators_")))
    classes, (nodes, values) = classes_of(view), _read_trees(members)
    if view.saved_before(1, 4):  # the leaves hold counts
        totals = values.sum(1, keepdims=True)
        values = values / np.where(totals == 0, 1, totals)
    if values.shape[1] != len(classes):
        raise view.damaged("classes_")
    trees = TreeEnsemble(
        feature_count(view),
        nodes,
        values,
        np.zeros(len(members), np.int64),
        np.zeros(len(classes)),
        name,
        ordered=view.setting("n_jobs") in (None, 1),  # threads add their trees as they finish
        divisor=len(members),
    )
    column = InputColumn(accepts_missing=not view.saved_before(*takes_gaps_from))
    return tree_classifier(trees, ArgMax(classes), "sklearn", [column] * trees.in_size, PROBABILITY)


def read_gradient_boosting(view: EstimatorView) -> Classifier:
    classes = classes_of(view)
    members = list(map(view.child, _flattened(view.array("estimators_"))))
    (nodes, values), base = _read_trees(members, takes_gaps=False), _prior_scores(view, len(classes))
    values = values * float(view.weights("learning_rate", 1))
    link = logistic(2 if view.setting("loss") == "exponential" else 1)
    trees = TreeEnsemble(
        feature_count(view),
        nodes,
        values,
        np.arange(len(members)) % len(base),
        base,
        "boosted trees",
        # Each product may be fused with its sum, and the logarithms of the prior have errors of their own.
        noise=2.0**-48 * (1 + float(np.abs(base).max())) if base.any() else 0.0,
    )
    rule = boosting_rule(classes, by_probability=view.saved_before(1, 4), at_zero=1)
    return tree_classifier(trees, rule, "sklearn", [InputColumn()] * trees.in_size, link)


def boosting_rule(classes: tuple[Label, ...], by_probability: bool, at_zero: int) -> Rule:
    """Earlier versions take the arg-max of the probabilities, and later ones that of the scores."""
    if len(classes) > 2:
        steps = (HeadStep("softmax", torch.float64),) if by_probability else ()
        return ArgMax(classes, head=Head(steps, len(classes)))
    if by_probability:
        return OneScore(
            classes, head=Head((HeadStep("logistic", torch.float64), HeadStep("round", torch.float64)))
        )
    return OneScore(classes, at_zero)


def feature_count(view: EstimatorView) -> int:
    check_size(count := view.integer("n_features_in_"), MAX_FEATURES, "features")
    return count


def _flattened(table: NDArray[Any]) -> Iterator[object]:
    """The cells of an array of objects. A skops file holds its rows as lists."""
    for cell in table.ravel():
        yield from cell if isinstance(cell, list) else [cell]


def _prior_scores(view: EstimatorView, classes: int) -> Floats:
    """The scores before the first tree."""
    if view.setting("init_") == "zero":
        return np.zeros(classes if classes > 2 else 1)
    init = view.nested("init_")
    if init.name != _PRIOR or init.setting("strategy") != "prior":
        raise UnsupportedSteps(f"a {view.title} that starts from a {init.title}")
    least = float(np.finfo(np.float32 if view.saved_before(1, 6) else np.float64).eps)
    prior = init.weights("class_prior_", classes).numpy().clip(least, 1 - least)
    if classes == 2:
        log_odds: Floats = np.log(prior[1:] / (1 - prior[1:]))
        return log_odds / 2 if view.setting("loss") == "exponential" else log_odds
    logs: Floats = np.log(prior)
    return logs if view.saved_before(1, 4) else logs - logs.mean()


def _read_trees(members: Sequence[EstimatorView], takes_gaps: bool = True) -> tuple[Nodes, Floats]:
    """The nodes of all members' trees, and their values (nodes, width)."""
    tables, values = [], []
    for member in members:
        if (
            not member.name.startswith("sklearn.tree._classes.")
            or (tree := member.nested("tree_")).name != _TREE
        ):
            raise UnsupportedSteps(f"{member.title} among the trees of an ensemble")
        tables.append(node_fields(tree, "nodes"))
        if member.has("is_categorical_"):
            raise UnsupportedSteps(f"a {member.title} with categorical_features")
        if (own := tree.array("values")).ndim != 3:
            raise tree.damaged("values")
        values.append(own[:, 0])
    sizes = [len(table["feature"]) for table in tables]
    roots = first_nodes(sizes)
    left, right, feature = (
        joined([table[key] for table in tables], sizes, np.int64)
        for key in ("left_child", "right_child", "feature")
    )
    missing_left = np.ones(len(left), bool)
    if takes_gaps and "missing_go_to_left" in tables[0]:
        missing_left = joined([table["missing_go_to_left"] for table in tables], sizes, np.bool_)
    cut = cuts.at_most(joined([table["threshold"] for table in tables], sizes, np.float64), np.float32)
    children = renumbered(left, sizes), renumbered(right, sizes)
    nodes = Nodes.of(roots, split_features(feature, left == -1), *children, missing_left, cut)
    return nodes, joined(values, sizes, np.float64)
