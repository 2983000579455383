"""HistGradientBoostingClassifier, which compares and sums in float64."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.core.classifier import Classifier
from advaudit.core.columns import InputColumn
from advaudit.core.link import LOGIT
from advaudit.core.preprocessing import Feature, Preprocessing
from advaudit.core.steps import Lookup
from advaudit.families.trees import cuts
from advaudit.families.trees.cuts import Floats
from advaudit.families.trees.folding import fold
from advaudit.families.trees.model import TreeEnsemble
from advaudit.families.trees.nodes import InvalidTrees, Nodes
from advaudit.readers.sklearn.forests import boosting_rule, feature_count
from advaudit.readers.sklearn.inert import UnsupportedSteps
from advaudit.readers.sklearn.node_arrays import node_fields
from advaudit.readers.sklearn.predictor import classes_of
from advaudit.readers.sklearn.view import EstimatorView
from advaudit.readers.trees.common import (
    NUMBER,
    bitset_members,
    categorical,
    first_nodes,
    joined,
    renumbered,
    split_features,
    tree_classifier,
)

_PREDICTOR = "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"


def read_histogram_boosting(view: EstimatorView) -> Classifier:
    if view.setting("loss") == "custom":
        raise UnsupportedSteps(f"a {view.title} with a custom loss")
    classes, rounds = classes_of(view), view.sequence("_predictors")
    base = view.array("_baseline_prediction").astype(np.float64).ravel()
    members = [view.child(node) for trees in rounds for node in trees]
    if any(member.name != _PREDICTOR for member in members) or len(members) != len(rounds) * len(base):
        raise view.damaged("_predictors")
    nodes, values = _read_trees(view, members)
    columns = [NUMBER] * feature_count(view)
    if view.has("_preprocessor"):
        encoding = _encoding(view)
        nodes, columns = fold(nodes, encoding), list(encoding.columns)
    elif view.has("is_categorical_"):  # before 1.4, such a column holds the numbers of its categories
        columns = [categorical(None) if is_set else NUMBER for is_set in view.array("is_categorical_")]
    outputs = np.arange(len(members)) % len(base)
    trees = TreeEnsemble(len(columns), nodes, values[:, None], outputs, base, "boosted trees", ordered=True)
    rule = boosting_rule(classes, by_probability=view.saved_before(1, 6), at_zero=0)
    return tree_classifier(trees, rule, "sklearn", columns, LOGIT)


def _read_trees(view: EstimatorView, members: list[EstimatorView]) -> tuple[Nodes, Floats]:
    tables = [node_fields(member, "nodes") for member in members]
    sizes = [len(table["value"]) for table in tables]
    roots = first_nodes(sizes)

    def column(key: str, dtype: type[np.generic] = np.int64) -> NDArray[Any]:
        return joined([table[key] for table in tables], sizes, dtype)

    feature = split_features(column("feature_idx"), column("is_leaf", np.bool_))
    missing_left, several = column("missing_go_to_left", np.bool_), {}
    for root, member, table in zip(roots.tolist(), members, tables, strict=True):
        for node in ((table["is_categorical"] > 0) & (table["is_leaf"] == 0)).nonzero()[0].tolist():
            members_left = bitset_members(member.array("raw_left_cat_bitsets")[table["bitset_idx"][node]])
            known = _known_categories(view, int(feature[root + node]))
            several[root + node] = _category_cuts(members_left, known, bool(missing_left[root + node]))
    children = renumbered(column("left"), sizes), renumbered(column("right"), sizes)
    nodes = Nodes.of(roots, feature, *children, missing_left, column("num_threshold", np.float64), several)
    return nodes, column("value", np.float64)


def _known_categories(view: EstimatorView, feature: int) -> NDArray[Any]:
    mapper = view.nested("_bin_mapper")
    return mapper.array("bin_thresholds_", mapper.sequence("bin_thresholds_")[feature])


def _category_cuts(left: NDArray[Any], known: NDArray[Any], missing_left: bool) -> Floats:
    """A negative or unknown category goes where a missing cell does."""
    others = np.setdiff1d(known, left) if missing_left else left
    ends = cuts.below(np.r_[others, others + 1])
    return cuts.simplified(ends if missing_left else np.r_[-np.inf, ends])


def _encoding(view: EstimatorView) -> Preprocessing:
    """From 1.4 on, the categorical columns are numbered by an OrdinalEncoder and moved to the front."""
    is_set = view.array("is_categorical_").astype(bool)
    encoder = view.child(view.nested("_preprocessor").sequence("transformers_")[0][1])
    columns: list[InputColumn] = [NUMBER] * len(is_set)
    features = []
    for at, node in zip(is_set.nonzero()[0].tolist(), encoder.sequence("categories_"), strict=True):
        names = [name for name in encoder.array("categories_", node).tolist() if name == name]
        if not all(isinstance(name, str | int | float | None) for name in names):
            raise InvalidTrees("its categories are not numbers or strings")
        if is_text := any(isinstance(name, str) for name in names):
            names = [name for name in names if name is not None]
        numbers = np.arange(len(names), dtype=np.float64)
        keys = numbers if is_text else np.array(names, np.float64)
        columns[at] = categorical(names if is_text else None)
        features.append(Feature(at, (Lookup(keys, numbers, default=math.nan),)))
    features += map(Feature, (~is_set).nonzero()[0].tolist())
    return Preprocessing(tuple(columns), tuple(features))
