"""skl2onnx's pipelines, calibration and thresholds, against the file on onnxruntime."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from onnx import helper, numpy_helper
from skl2onnx import to_onnx
from sklearn import preprocessing as steps
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

import advaudit
from advaudit.errors import InputError
from advaudit.readers.onnx import read_onnx

pytestmark = pytest.mark.filterwarnings("ignore")

_rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "a": _rng.normal(size=120).astype(np.float32),
        "b": _rng.gamma(2, size=120).round(1).astype(np.float32) + np.float32(0.5),
        "count": _rng.integers(0, 6, 120),
        "code": _rng.choice([3, 5, 9], 120),
        "town": _rng.choice(["Ayr", "Bath", "Éze"], 120),
    }
)
Y = (TABLE.a + TABLE.b / 2 + TABLE["count"] / 2 + (TABLE.town == "Ayr") + _rng.normal(size=120) > 3).to_numpy(
    int
)
NUMBERS = ["a", "b"]


def exported(final, *parts, table=TABLE):
    parts = parts or (
        (steps.StandardScaler(), [*NUMBERS, "count"]),
        (steps.OneHotEncoder(), ["code", "town"]),
    )
    with warnings.catch_warnings(action="ignore"):
        pipeline = make_pipeline(make_column_transformer(*parts, sparse_threshold=0), final).fit(table, Y)
        return to_onnx(pipeline, table[:1], options={id(final): {"zipmap": False}})


def answers(proto, table):
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    feed = {one.name: table[[one.name]].to_numpy() for one in session.get_inputs()}
    return session.run(None, feed)[0].ravel().astype(int)


def coded(model, table):
    def cells(name, column):
        if table[name].dtype.kind in "fi":
            return table[name].to_numpy(float)
        known = {text: at for at, text in enumerate(column.categories)} | {"": np.nan}
        return np.array([known.get(text, len(column.categories)) for text in table[name]], float)

    return np.column_stack([cells(*pair) for pair in zip(model.feature_names, model.columns, strict=True)])


def assert_reads(proto, table=TABLE, kind=None):
    """Our own function gives the file's labels. The replay raises if the scores differ."""
    model = read_onnx(proto, name="model.onnx").taking_gaps()
    assert model.kind == kind if kind else model.kind != "opaque", getattr(model.function, "reason", "")
    x, expected = coded(model, table), answers(proto, table)
    scores = model.function.forward(torch.tensor(x))
    assert (model.runtime.predict(x, scores.numpy()) == expected).all()
    clear = scores.abs().amax(1).numpy() > 1e-5
    assert (model.rule.predict(scores).numpy() == expected)[clear].all()
    assert 0 < expected.mean() < 1 and clear.mean() > 0.9
    return model


def around(name, values):
    """Rows with this column on and beside the values."""
    values = np.asarray(values, np.float32)
    cells = np.r_[values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)]
    return pd.concat([TABLE, TABLE.sample(len(cells), replace=True, random_state=0).assign(**{name: cells})])


@pytest.mark.parametrize(
    ("final", "kind"),
    [
        (LogisticRegression(), "linear"),
        (MLPClassifier((6,), solver="lbfgs", max_iter=20, random_state=0), "mlp"),
        (SVC(), None),
        (GradientBoostingClassifier(n_estimators=10), "trees"),
    ],
)
def test_text_and_integers_reach_every_family(final, kind):
    model = assert_reads(exported(final), kind=kind)
    assert [column.role for column in model.columns] == ["number"] * 3 + ["code", "category"]
    assert [column.whole for column in model.columns[:3]] == [False, False, True]
    assert model.columns[3].categories == (3, 5, 9) and not model.columns[4].accepts_unknown


@pytest.mark.parametrize(
    "final", [LogisticRegression(), RandomForestClassifier(5, max_depth=4, random_state=0)]
)
@pytest.mark.parametrize(
    "encoder",
    [
        steps.OneHotEncoder(handle_unknown="ignore", drop="first"),
        steps.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
        steps.TargetEncoder(),
        make_pipeline(
            SimpleImputer(strategy="constant", fill_value="Bath", missing_values=""),
            steps.OneHotEncoder(handle_unknown="ignore"),
        ),
    ],
)
def test_unknown_texts_and_gaps(encoder, final):
    proto = exported(final, (SimpleImputer(), NUMBERS), (encoder, ["town"]))
    changes = {"town": "Hull"}, {"town": ""}, {"a": np.float32("nan")}
    model = assert_reads(proto, pd.concat([TABLE, *(TABLE.assign(**change) for change in changes)]))
    assert model.columns[0].accepts_missing and model.columns[-1].accepts_unknown


@pytest.mark.parametrize(
    "step",
    [
        steps.KBinsDiscretizer(4, encode="onehot-dense"),
        steps.KBinsDiscretizer(4, encode="ordinal"),
        steps.Binarizer(threshold=1.5),
        steps.MinMaxScaler(clip=True),
        steps.PowerTransformer(),
        steps.PowerTransformer("box-cox"),
        steps.QuantileTransformer(n_quantiles=12),
    ],
)
def test_steps_on_and_beside_their_breakpoints(step):
    columns = ["b"] if getattr(step, "method", "") == "box-cox" else NUMBERS
    proto = exported(LogisticRegression(), (step, columns), (steps.StandardScaler(), ["count"]))
    stored = [numpy_helper.to_array(one).ravel() for one in proto.graph.initializer if one.data_type == 1]
    points = np.unique(np.concatenate([[1.5, 40], *stored]))
    assert_reads(proto, around("b", points[points > 0]), "linear")
    assert_reads(proto, around("a", np.r_[points, 0, -1, 1]), "linear")


def test_trees_behind_bins():
    step = steps.KBinsDiscretizer(5, encode="onehot-dense")
    proto = exported(GradientBoostingClassifier(n_estimators=10), (step, NUMBERS), ("passthrough", ["count"]))
    model = assert_reads(proto, around("b", step.fit(TABLE[NUMBERS]).bin_edges_[1]), "trees")
    assert not model.columns[0].accepts_missing


@pytest.mark.parametrize(
    "final",
    [
        CalibratedClassifierCV(LogisticRegression(), cv=3),
        CalibratedClassifierCV(LinearSVC(), ensemble=False),
        CalibratedClassifierCV(LinearSVC(), method="isotonic", ensemble=False),
        CalibratedClassifierCV(SVC(), ensemble=False),
        CalibratedClassifierCV(GradientBoostingClassifier(n_estimators=10), ensemble=False),
        CalibratedClassifierCV(RandomForestClassifier(5, max_depth=3, random_state=0), ensemble=False),
    ],
)
def test_calibration(final):
    assert_reads(exported(final), around("a", np.linspace(-3, 3, 300)))


def with_comparison(proto, op, threshold):
    probabilities = proto.graph.output[1].name
    constants = {"second": np.array([1]), "threshold": np.float32(threshold)}
    proto.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    proto.graph.node.append(helper.make_node("Gather", [probabilities, "second"], ["p1"], axis=1))
    proto.graph.node.append(helper.make_node(op, ["p1", "threshold"], ["flag"]))
    del proto.graph.output[:]
    proto.graph.output.append(helper.make_tensor_value_info("flag", onnx.TensorProto.BOOL, [None, 1]))
    return proto


@pytest.mark.parametrize(
    "final",
    [
        LogisticRegression(C=1.0),
        LogisticRegression(C=0.5),  # on its raw scores
        MLPClassifier((6,), solver="lbfgs", max_iter=20, random_state=0),
        GradientBoostingClassifier(n_estimators=20),
        RandomForestClassifier(5, max_depth=3, random_state=0),
        CalibratedClassifierCV(LinearSVC(), ensemble=False),
        CalibratedClassifierCV(LinearSVC(), cv=2),
    ],
)
def test_a_comparison_is_the_threshold(final):
    options = {id(final): {"zipmap": False} | ({"raw_scores": True} if getattr(final, "C", 1) < 1 else {})}
    pipeline = make_pipeline(make_column_transformer((steps.StandardScaler(), [*NUMBERS, "count"])), final)
    proto = to_onnx(pipeline.fit(TABLE, Y), TABLE[:1], options=options)
    model = assert_reads(with_comparison(proto, "Greater", 0.2), around("a", np.linspace(-3, 3, 300)))
    assert model.threshold == 0.2
    assert model.link.on == ("score" if getattr(final, "C", 1) < 1 else "probability")


def test_log1p_and_a_missing_indicator():
    nodes = [
        helper.make_node("IsNaN", ["b"], ["gap"]),
        helper.make_node("Where", ["gap", "one", "b"], ["filled"]),
        helper.make_node("Add", ["filled", "one"], ["shifted"]),
        helper.make_node("Log", ["shifted"], ["log"]),
        helper.make_node("Cast", ["gap"], ["indicator"], to=1),
        helper.make_node("Concat", ["a", "log", "indicator"], ["features"], axis=1),
        helper.make_node("MatMul", ["features", "weights"], ["scores"]),
        helper.make_node("ArgMax", ["scores"], ["label"], axis=1),
    ]
    constants = {"one": np.float32([1]), "weights": np.float32([[1, 0], [0, 0.5], [0, -1]])}
    graph = helper.make_graph(
        nodes,
        "log1p",
        [helper.make_tensor_value_info(name, 1, [None, 1]) for name in NUMBERS],
        [helper.make_tensor_value_info("label", 7, [None, 1])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    assert_reads(proto, pd.concat([TABLE, TABLE.assign(b=np.float32("nan"))]), "linear")


def audit(proto, folder, table, **options):
    onnx.save(proto, folder / "model.onnx")
    table.assign(label=Y[: len(table)]).to_csv(folder / "data.csv", index=False)
    return advaudit.audit(folder / "model.onnx", folder / "data.csv", norm="inf", **options)


@pytest.mark.parametrize("final", [LogisticRegression(), GradientBoostingClassifier(n_estimators=10)])
def test_an_integer_input_moves_by_whole_numbers(final, tmp_path):
    table = TABLE[["count", "code", "town"]]
    parts = (steps.StandardScaler(), ["count"]), (steps.OneHotEncoder(), ["code", "town"])
    proto = exported(final, *parts, table=table)
    safe = np.all([answers(proto, table.assign(count=table["count"] + step)) == Y for step in (-1, 0, 1)], 0)
    samples = audit(proto, tmp_path, table, eps=1.9).to_dict()["samples"]
    assert (samples["certified"], samples["undecided"]) == (safe.sum(), 0)
    with pytest.raises(InputError, match="integer"):
        audit(proto, tmp_path, table.assign(count=0.5), eps=1)


@pytest.mark.parametrize("threshold", [None, 0.3])
def test_an_imputer_on_one_matrix_takes_gaps(threshold, tmp_path):
    table = TABLE[NUMBERS].assign(a=TABLE.a.where(TABLE.index % 4 > 0))
    pipeline = make_pipeline(SimpleImputer(), LogisticRegression()).fit(table.to_numpy(), Y)
    proto = to_onnx(pipeline, table.to_numpy()[:1])
    ends = [table.to_numpy() + np.float32(move) for move in (-0.25, 0.25)]
    safe = np.all([(pipeline.predict_proba(end)[:, 1] > (threshold or 0.5)) == Y for end in ends], 0)
    samples = audit(proto, tmp_path, table, eps=0.25, threshold=threshold).to_dict()["samples"]
    assert (samples["certified"], samples["undecided"]) == (safe.sum(), 0)


@pytest.mark.parametrize("step", [steps.PowerTransformer(), steps.KBinsDiscretizer(4, encode="ordinal")])
def test_an_audit_agrees_with_a_sweep_of_the_file(step, tmp_path):
    table = TABLE[["a", "town"]]
    proto = exported(LogisticRegression(), (step, ["a"]), (steps.OneHotEncoder(), ["town"]), table=table)
    proto = with_comparison(proto, "GreaterOrEqual", 0.4)
    moves = np.linspace(-0.3, 0.3, 5, dtype=np.float32)
    safe = np.all([answers(proto, table.assign(a=table.a + move)) == Y for move in moves], 0)
    samples = audit(proto, tmp_path, table, eps=0.3).to_dict()["samples"]
    assert (samples["certified"], samples["undecided"]) == (safe.sum(), 0)


def test_a_model_without_bounds_is_attacked_through_its_text_inputs(tmp_path):
    proto = exported(SVC(kernel="poly"))
    assert_reads(proto, kind="opaque")
    table = TABLE[:12]
    samples = audit(proto, tmp_path, table, eps=1, effort="fast").to_dict()["samples"]
    assert samples["misclassified"] == (answers(proto, table) != Y[:12]).sum()
    assert samples["certified"] == 0 < samples["attacked"]


@pytest.mark.parametrize("share", [0.33, 0.9])
@pytest.mark.parametrize(
    ("final", "kind"),
    [(LogisticRegression(), "linear"), (GradientBoostingClassifier(n_estimators=10), "trees")],
)
def test_infrequent_categories_share_one_feature(share, final, kind):
    encoder = steps.OneHotEncoder(min_frequency=share)
    proto = exported(final, (steps.StandardScaler(), NUMBERS), (encoder, ["count", "code", "town"]))
    assert any(node.op_type == "ReduceSum" for node in proto.graph.node)
    assert_reads(proto, kind=kind)


@pytest.mark.parametrize("final", [LogisticRegression(), GradientBoostingClassifier(n_estimators=10)])
def test_an_integer_input_may_be_frozen(final, tmp_path):
    onnx.save(proto := exported(final), path := tmp_path / "model.onnx")
    threat = {"default": {"budget": 0}, "features": {"a": {}}}
    report = advaudit.audit(path, (TABLE, Y), 0.2, norm="inf", threat=threat)
    assert report.samples.misclassified == (answers(proto, TABLE) != Y).sum()
    assert report.samples.attacked and not report.samples.undecided
