"""ONNX's tree operators, against onnxruntime on and beside every threshold."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from skl2onnx import to_onnx
from sklearn import ensemble

from advaudit.errors import InputError
from advaudit.readers.onnx import read_onnx

pytestmark = pytest.mark.filterwarnings("ignore")

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
THRESHOLDS = np.float32([-0.1, 0, 1, 2, 3])


def grid(dtype=np.float32):
    values = THRESHOLDS.astype(dtype)
    cells = np.r_[values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf), 1.5, np.nan]
    return np.array(list(itertools.product(cells, repeat=2)), dtype)


def model_of(nodes, outputs, kind=1, ml=3, constants=()):
    outputs = [helper.make_tensor_value_info(name, type_, None) for name, type_ in outputs.items()]
    graph = helper.make_graph(
        nodes, "trees", [helper.make_tensor_value_info("x", kind, [None, 2])], outputs, constants
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", ml)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def attributes(prefix, targets, low=-1.0, seed=0):
    """Six trees of three splits each, with every mode and both ways for NaN."""
    rng = np.random.default_rng(seed)
    leaves = list(itertools.product(range(6), range(3, 7), targets))
    return {
        "nodes_treeids": np.repeat(range(6), 7).tolist(),
        "nodes_nodeids": [*range(7)] * 6,
        "nodes_modes": [one for mode in MODES for one in [mode, *rng.choice(MODES, 2), *["LEAF"] * 4]],
        "nodes_featureids": rng.integers(0, 2, 42).tolist(),
        "nodes_values": rng.choice(THRESHOLDS, 42).tolist(),
        "nodes_truenodeids": [1, 3, 5, 0, 0, 0, 0] * 6,
        "nodes_falsenodeids": [2, 4, 6, 0, 0, 0, 0] * 6,
        "nodes_missing_value_tracks_true": rng.integers(0, 2, 42).tolist(),
        **{
            f"{prefix}_{name}": ids for name, *ids in zip(("treeids", "nodeids", "ids"), *leaves, strict=True)
        },
        f"{prefix}_weights": rng.uniform(low, 1 if low else 1 / 6, len(leaves)).astype(np.float32).tolist(),
    }


def classifier(given, labels=(0, 1), kind=1, **more):
    node = helper.make_node(
        "TreeEnsembleClassifier",
        ["x"],
        ["label", "p"],
        domain="ai.onnx.ml",
        classlabels_int64s=labels,
        **given,
        **more,
    )
    return model_of([node], {"label": 7, "p": 1}, kind)


def assert_reads(proto, x=None, decide=np.ravel):
    x = grid() if x is None else x
    model = read_onnx(proto, name="model.onnx")
    assert model.kind == "trees", model.function.reason
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    expected = decide(session.run(None, {session.get_inputs()[0].name: x})[0])
    scores = model.function.forward(torch.tensor(x).double())
    classes = np.array(model.rule.classes)
    assert (classes[model.rule.predict(scores)] == expected).all()
    assert (classes[model.runtime.predict(x.astype(float), scores.numpy())] == expected).all()
    assert len(set(expected)) > 1
    return model


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize("base", [None, [0.03]])
@pytest.mark.parametrize(("targets", "low"), [([0], -1), ([0], 0), ([1], -1), ([1], 0), ([0, 1], -1)])
def test_the_label_of_two_classes_is_onnxruntimes(targets, low, base, transform):
    proto = classifier(attributes("class", targets, low), (5, 7), base_values=base, post_transform=transform)
    assert assert_reads(proto).rule.classes == ((0, 1) if len(targets) == 2 else (5, 7))


@pytest.mark.parametrize("seed", range(4))
def test_every_mode_with_three_classes(seed):
    given = attributes("class", range(3), seed=seed)
    assert_reads(classifier(given, (4, 2, 9), base_values=[0.1, 0.0, -0.2], post_transform="SOFTMAX"))


@pytest.mark.parametrize(
    ("targets", "low", "transform"),
    [([0], 0, "NONE"), ([0], -1, "NONE"), ([0], 0, "LOGISTIC"), ([0, 1, 2], -1, "SOFTMAX")],
)
def test_without_the_label_the_largest_probability_wins(targets, low, transform):
    base = [-0.5] if transform == "LOGISTIC" else None
    labels = range(max(len(targets), 2))
    proto = classifier(attributes("class", targets, low), labels, post_transform=transform, base_values=base)
    del proto.graph.output[0]
    assert_reads(proto, decide=lambda p: p.argmax(1))


def test_doubles():
    given = attributes("class", [0])
    for name in ("nodes_values", "class_weights"):
        given[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(given.pop(name)))
    assert_reads(classifier(given, kind=11), grid(np.float64))


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE"])
def test_regression_trees_as_the_body_of_a_classifier(aggregate):
    given = attributes("target", range(3)) | {
        "base_values": [0.1, 0.0, -0.2],
        "aggregate_function": aggregate,
    }
    nodes = [
        helper.make_node("TreeEnsembleRegressor", ["x"], ["sums"], domain="ai.onnx.ml", n_targets=3, **given),
        helper.make_node("Add", ["sums", "shift"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["p"]),
    ]
    shift = [numpy_helper.from_array(np.float32([0, 0.1, 0.2]), "shift")]
    assert_reads(model_of(nodes, {"p": 1}, constants=shift), decide=lambda p: p.argmax(1))
    with pytest.raises(InputError, match="regressor: its TreeEnsembleRegressor"):
        read_onnx(model_of(nodes[:1], {"sums": 1}), name="model.onnx")


def test_opset_5_with_sets():
    trees = helper.make_node(
        "TreeEnsemble",
        ["x"],
        ["score"],
        domain="ai.onnx.ml",
        n_targets=1,
        tree_roots=[0, 2],
        nodes_modes=numpy_helper.from_array(np.uint8([6, 1, 3])),
        nodes_featureids=[0, 1, 1],
        nodes_splits=numpy_helper.from_array(np.float32([0, 2, 0])),
        nodes_truenodeids=[1, 0, 3],
        nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[2, 1, 4],
        nodes_falseleafs=[1, 1, 1],
        nodes_missing_value_tracks_true=[0, 1, 0],
        membership_values=numpy_helper.from_array(np.float32([1, 3, np.nan])),
        leaf_targetids=[0] * 5,
        leaf_weights=numpy_helper.from_array(np.float32([1, -2, -0.25, 0.5, -0.5])),
    )
    proto = model_of([trees, helper.make_node("Sigmoid", ["score"], ["p"])], {"p": 1}, ml=5)
    model = assert_reads(proto, decide=lambda p: (p[:, 0] > 0.5).astype(int))
    assert [column.role for column in model.columns] == ["code", "number"]


def test_a_chain_of_equalities_may_share_its_child():
    given = {
        "nodes_treeids": [0] * 7,
        "nodes_nodeids": range(7),
        "nodes_modes": [*["BRANCH_EQ"] * 3, "BRANCH_LEQ", *["LEAF"] * 3],
        "nodes_featureids": [0, 0, 0, 1, 0, 0, 0],
        "nodes_values": [0.0, 1.0, 3.0, 1.0, 0.0, 0.0, 0.0],
        "nodes_truenodeids": [3, 3, 3, 4, 0, 0, 0],
        "nodes_falsenodeids": [1, 2, 6, 5, 0, 0, 0],
        "class_treeids": [0] * 3,
        "class_nodeids": [4, 5, 6],
        "class_ids": [0] * 3,
        "class_weights": [1.0, -1.0, -0.5],
    }
    assert assert_reads(classifier(given)).function.nodes.is_leaf.sum() == 3


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.RandomForestClassifier(5, max_depth=3, random_state=0),
        ensemble.GradientBoostingClassifier(n_estimators=5),
        pytest.param(
            ensemble.HistGradientBoostingClassifier(max_iter=5),
            marks=pytest.mark.skipif(onnx.__version__ < "1.18", reason="skl2onnx cannot export it"),
        ),
    ],
)
def test_skl2onnx(estimator, classes):
    x = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
    y = np.array(["p", "q", "r"])[np.digitize(x.sum(1), [0, 1][: classes - 1])]
    proto = to_onnx(estimator.fit(x, y), x[:1])
    values = np.float32(
        next(one.floats for one in proto.graph.node[0].attribute if one.name == "nodes_values")
    )
    cells = np.r_[values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)]
    assert_reads(proto, np.column_stack([cells, np.random.default_rng(1).permutation(cells)]))


@pytest.mark.parametrize(
    ("name", "at", "value", "cause"),
    [
        ("nodes_truenodeids", 1, 0, "cycle"),
        ("nodes_falsenodeids", 2, 2, "cycle"),
        ("nodes_truenodeids", 0, 7, "out of range"),
        ("nodes_featureids", 0, 2, "out of range"),
        ("nodes_featureids", 0, -1, "out of range"),
        ("class_ids", 0, 2, "out of range"),
        ("class_nodeids", 0, 99, "out of range"),
        ("class_weights", 0, float("nan"), "NaN"),
    ],
)
def test_damaged_trees_never_reach_onnxruntime(name, at, value, cause, monkeypatch):
    monkeypatch.delattr(onnxruntime, "InferenceSession")
    given = attributes("class", [0])
    given[name][at] = value
    with pytest.raises(InputError, match=cause):
        read_onnx(classifier(given), name="model.onnx")


def test_an_isolation_forest_is_refused_by_name():
    x = np.random.default_rng(0).normal(size=(30, 2)).astype(np.float32)
    proto = to_onnx(
        ensemble.IsolationForest(n_estimators=2).fit(x), x, target_opset={"": 17, "ai.onnx.ml": 3}
    )
    with pytest.raises(InputError, match="isolation forest"):
        read_onnx(proto, name="model.onnx")
