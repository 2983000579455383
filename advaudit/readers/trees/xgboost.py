"""XGBoost's model document, from JSON or UBJSON.

XGBoost casts the input to float32, goes left if it is below the threshold, and adds the leaves to the base
margin one by one in float32.
"""

import json
import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from advaudit.core.classifier import Classifier
from advaudit.core.columns import InputColumn
from advaudit.core.head import Head, HeadStep
from advaudit.core.link import LOGIT, SCORE, Link
from advaudit.core.rules import ArgMax, OneScore, Rule
from advaudit.core.steps import Arithmetic
from advaudit.families.trees import cuts
from advaudit.families.trees.cuts import Floats
from advaudit.families.trees.model import MAX_SCORES, MAX_VALUES, TreeEnsemble
from advaudit.families.trees.nodes import MAX_FEATURES, InvalidTrees, Nodes, check_size
from advaudit.readers.trees import ubjson
from advaudit.readers.trees.common import (
    NUMBER,
    Refusal,
    categorical,
    check_set_sizes,
    first_nodes,
    joined,
    not_a_classifier,
    renumbered,
    split_features,
    tree_classifier,
)

Document = dict[str, Any]

_LOGISTIC = ("binary:logistic", "reg:logistic")
_OBJECTIVES = (*_LOGISTIC, "binary:logitraw", "binary:hinge", "multi:softprob", "multi:softmax")
OLD_FORMAT = (
    "this XGBoost model is in the old binary format. Load it with XGBoost 3.0 or earlier, "
    "and save it with save_model('model.json')."
)


def parse(contents: bytes) -> Document:
    """A saved model, or the bytes of a pickled Booster, which hold its settings too."""
    if not contents.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        raise Refusal(OLD_FORMAT)
    document = ubjson.loads(contents) if contents.startswith(b"{L") else json.loads(contents)
    document = document.get("Model", document)
    return {**document["learner"], "version": list(document.get("version", ()))}


def read(learner: Document, estimator: bool | None = None, missing: float = math.nan) -> Classifier:
    """`estimator` says whether XGBClassifier predicts, or a Booster. By default, whichever saved it."""
    attributes, settings = learner.get("attributes", {}), learner["learner_model_param"]
    objective, booster = _objective(learner), learner["gradient_booster"]
    if booster["name"] == "gblinear":
        raise Refusal("this XGBoost model is linear (gblinear) and has no trees. Export it to ONNX.")
    if int(settings.get("num_target", 1)) > 1:
        raise Refusal("this XGBoost model is multilabel. Fit it on a single column of labels.")
    features, scores = int(settings["num_feature"]), max(int(settings["num_class"]), 1)
    check_size(features, MAX_FEATURES, "features")
    check_size(scores, MAX_SCORES, "classes")

    model = booster.get("gbtree", booster)["model"]
    if estimator is None:
        estimator = "scikit_learn" in attributes
        marker = json.loads(attributes.get("scikit_learn", "{}")).get("missing")  # which version 1 saves
        missing = math.nan if marker is None else float(marker)
    count, notes = _trees_used(model, scores, attributes.get("best_iteration"), estimator)
    trees = model["trees"][:count]
    nodes, values = _nodes(trees), _leaf_values(trees)
    if not math.isnan(missing):
        low, high = (float(end(np.float32(missing), np.float32)) for end in (cuts.below, cuts.at_most))
        nodes = nodes.missing_within(low, high, nodes.is_split)
    base, noise = _base_margin(settings["base_score"], objective, scores), 0.0
    # With dropout each tree's leaf is added to the base, taken off it again, and weighted. Later versions
    # have no separate DART booster, and keep the weights with the trees.
    if booster["name"] == "dart" or "weight_drop" in model:
        weights = np.asarray(
            (model if "weight_drop" in model else booster)["weight_drop"][:count], np.float32
        )
        largest = np.maximum.reduceat(np.abs(values).max(1), nodes.roots)
        noise = float(2.0**-22 * (np.abs(weights) * (largest + np.abs(base).max())).sum())
        values = values * np.repeat(weights, np.diff(nodes.roots, append=len(values)))[:, None]

    outputs = np.asarray(model["tree_info"][:count], np.int64)
    # XGBClassifier compares even a raw margin with one half.
    offset = 0.5 if objective == "binary:logitraw" and estimator else 0.0
    ensemble = TreeEnsemble(
        features,
        nodes,
        values,
        outputs,
        base,
        "boosted trees",
        precision=np.float32,
        ordered=not noise,
        offset=offset,
        noise=noise,
        absent_is_missing=True,
    )
    link = SCORE if objective in ("binary:hinge", "binary:logitraw") else LOGIT.in_float32()
    if offset:
        link = Link("score", (Arithmetic("add", offset),))
    columns, names = _columns(learner, model, trees, features), learner.get("feature_names", ())
    return tree_classifier(ensemble, _rule(objective, scores), "xgboost", columns, link, names, notes)


def _objective(learner: Document) -> str:
    objective = str(learner["objective"]["name"])
    saved_as = json.loads(learner.get("attributes", {}).get("scikit_learn", "{}"))
    if objective.startswith("rank:"):
        raise not_a_classifier("XGBoost", objective, "a ranker")
    if saved_as.get("_estimator_type") == "regressor":
        raise not_a_classifier("XGBoost", objective, "a regressor")
    if objective not in _OBJECTIVES:
        # The file records the default objective in place of a custom one.
        custom = ", or has a custom objective" if objective == "reg:squarederror" else ""
        raise not_a_classifier("XGBoost", objective, f"a regressor{custom}")
    return objective


def _trees_used(model: Document, scores: int, best: str | None, estimator: bool) -> tuple[int, list[str]]:
    """After early stopping XGBClassifier predicts with the best iteration, and a Booster with the last."""
    total = len(model["trees"])
    if best is None:
        return total, []
    each = scores * int(model["gbtree_model_param"].get("num_parallel_tree", 1))
    ends = model.get("iteration_indptr", range(0, total + 1, each))
    if not 0 <= int(best) < len(ends) - 1 or not 0 < (count := int(ends[int(best) + 1])) <= total:
        raise InvalidTrees("its best iteration is out of range")
    if count == total:
        return total, []
    if estimator:
        return count, [
            f"Used the {count:,} of {total:,} trees up to the best iteration, as XGBClassifier does."
        ]
    return total, [
        f"Used all {total:,} trees, as Booster.predict does. If you predict with the best iteration, "
        f"save booster[:{int(best) + 1}] and audit that."
    ]


def _nodes(trees: list[Document]) -> Nodes:
    sizes = [len(tree["left_children"]) for tree in trees]
    roots = first_nodes(sizes)
    left, right, feature, missing_left = (
        joined([tree[key] for tree in trees], sizes, np.int64)
        for key in ("left_children", "right_children", "split_indices", "default_left")
    )
    thresholds = joined([tree["split_conditions"] for tree in trees], sizes, np.float32)
    check_set_sizes(abs(int(size)) for tree in trees for size in tree.get("categories_sizes", ()))
    several = {}
    for root, size, tree in zip(roots.tolist(), sizes, trees, strict=True):
        keys = "categories_nodes", "categories_segments", "categories_sizes"
        for node, start, count in zip(*(map(int, tree.get(key, ())) for key in keys), strict=True):
            if not 0 <= node < size or not 0 <= start <= start + count <= len(tree["categories"]):
                raise InvalidTrees("a split's categories have an index out of range")
            # The members go right, and a fraction counts as the whole number below it.
            members = np.unique(np.asarray(tree["categories"][start : start + count], np.float64))
            several[root + node] = cuts.simplified(cuts.below(np.r_[members, members + 1], np.float32))
    children = renumbered(left, sizes), renumbered(right, sizes)
    feature = split_features(feature, left == -1)
    return Nodes.of(roots, feature, *children, missing_left, cuts.below(thresholds, np.float32), several)


def _leaf_values(trees: list[Document]) -> Floats:
    """A leaf's value stands in the place of a threshold, unless it has one for each class."""
    sizes = [len(tree["left_children"]) for tree in trees]
    if (width := int(trees[0]["tree_param"].get("size_leaf_vector", 1))) <= 1:
        return joined([tree["split_conditions"] for tree in trees], sizes, np.float32)[:, None].astype(
            np.float64
        )
    check_size(sum(sizes) * width, MAX_VALUES, "leaf values")
    parts = []
    for tree in trees:
        if "leaf_weights" in tree:  # from 3.2 on, a leaf's right child is its row here
            rows = np.where(np.asarray(tree["left_children"]) == -1, tree["right_children"], 0)
            if rows.min() < 0:
                raise InvalidTrees("a leaf has an index out of range")
            parts.append(np.reshape(tree["leaf_weights"], (-1, width))[rows])
        else:
            parts.append(np.reshape(tree["base_weights"], (-1, width)))
    return joined(parts, sizes, np.float32).astype(np.float64)


def _base_margin(base_score: str, objective: str, scores: int) -> Floats:
    """From 3.1 on the score is a list, with an entry for each class."""
    base = np.array(str(base_score).strip("[]").split(","), np.float32)
    if objective in _LOGISTIC:
        if not ((base > 0) & (base < 1)).all():
            raise InvalidTrees("its base_score is no probability")
        odds = np.float32(1) / base - np.float32(1)
        base = -np.log(odds.astype(np.float64)).astype(np.float32)
    return np.broadcast_to(base, scores).astype(np.float64)


def _rule(objective: str, scores: int) -> Rule:
    if objective.startswith("multi:") != (scores > 1):
        raise InvalidTrees("its objective does not match its number of classes")
    if scores > 1:
        steps = (HeadStep("softmax", torch.float32),) if objective == "multi:softprob" else ()
        return ArgMax(tuple(range(scores)), head=Head(steps, scores))
    return OneScore(
        (0, 1), head=Head((HeadStep("logistic", torch.float32),) if objective in _LOGISTIC else ())
    )


def _columns(learner: Document, model: Document, trees: list[Document], features: int) -> list[InputColumn]:
    """From 3.1 on, a model fitted on a DataFrame keeps the names of the categories."""
    columns, encodings = [NUMBER] * features, model.get("cats", {}).get("enc", [])
    numbered = {
        int(tree["split_indices"][node]) for tree in trees for node in tree.get("categories_nodes", ())
    }
    numbered |= {at for at, kind in enumerate(learner.get("feature_types", ())) if kind == "c"}
    for at in numbered.intersection(range(features)):
        names = np.asarray(encodings[at]["values"] if encodings else (), np.int64).tolist()
        if names and "offsets" in encodings[at]:
            text, ends = bytes(value % 256 for value in names), list(encodings[at]["offsets"])
            if ends[-1] != len(text):
                raise InvalidTrees("the names of its categories are cut short")
            # These versions count the names' characters, and store that many bytes.
            if not text.isascii() and learner["version"] < [3, 4]:
                raise Refusal(
                    "this model has categories whose names are not ASCII, and XGBoost before 3.4 garbles "
                    "those when it saves them. Fit it with a later XGBoost, or on the categories' codes."
                )
            names = [text[start:end].decode() for start, end in pairwise(ends)]
        columns[at] = categorical(names or None, accepts_unknown=False)
    return columns
