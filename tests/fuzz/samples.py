"""Small files of every kind that advaudit reads, each with an audit that uses it."""

import io
import json
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from skl2onnx import to_onnx
from sklearn import ensemble
from sklearn import preprocessing as steps
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from tests.fuzz import mutations

_rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "a": _rng.normal(size=60).astype(np.float32),
        "b": _rng.gamma(2, size=60).round(1).astype(np.float32) + np.float32(0.5),
        "count": _rng.integers(0, 6, 60).astype(np.float32),
        "town": _rng.choice(["Ayr", "Bath", "Ely"], 60),
    }
)
NUMBERS = ["a", "b", "count"]
X, CODED = TABLE[NUMBERS].to_numpy(), TABLE.astype({"town": "category"})
Y = (TABLE.a + 2 * (TABLE.town == "Ayr") + _rng.normal(size=60) / 2 > 0.7).to_numpy(int)
Y3 = np.digitize(X[:, 0] + X[:, 1] / 2, [0.7, 1.7])
ROWS = TABLE.assign(label=Y)[:6]
SMALL = {"n_estimators": 2, "max_depth": 2, "random_state": 0}
THREAT = """[default]
budget = 0.5
[features.a]
budget = 2
min = -9.5
max = 9.5
direction = "up"
[features.2]
budget = 5
min = 0
max = 9
integer = true
"""


class Sample(NamedTuple):
    path: str  # of the file to damage, in the working directory
    contents: bytes
    mutate: Callable  # a change that knows the format
    arguments: list[str]  # of `advaudit bound`


def _model(contents, mutate, data="numbers.npz"):
    np.savez("numbers.npz", x=X[:6], y=Y[:6])
    ROWS.to_csv("table.csv", index=False)
    return Sample("model", bytes(contents), mutate, ["model", data])


def _pickled(estimator, x=X, y=Y):
    data = "numbers.npz" if x is X else "table.csv"
    return _model(pickle.dumps(estimator.fit(x, y), 3), mutations.pickled, data)


def _exported(estimator, x=X, y=Y):
    final = estimator[-1] if hasattr(estimator, "steps") else estimator
    proto = to_onnx(estimator.fit(x, y), x[:1], "model", options={id(final): {"zipmap": False}})
    return _model(proto.SerializeToString(), mutations.graph, "numbers.npz" if x is X else "table.csv")


def _pipeline(final, *numeric):
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), steps.StandardScaler(), *numeric), ["a", "b"]),
        (steps.KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform"), ["count"]),
        (steps.OneHotEncoder(handle_unknown="ignore"), ["town"]),
        sparse_threshold=0,
    )
    return make_pipeline(columns, final)


def _xgboost(**settings):
    return xgboost.XGBClassifier(**SMALL, n_jobs=1, enable_categorical=True, max_cat_to_onehot=1, **settings)


def _lightgbm():
    return lightgbm.LGBMClassifier(
        **SMALL, n_jobs=1, verbose=-1, min_child_samples=3, min_data_per_group=3, cat_smooth=1
    )


def _lightgbm_text(x, y, data):
    model = _lightgbm().fit(x, y).booster_.model_to_string()
    trees, footer = model.partition("feature_importances")[0], model.splitlines()[-1]
    return _model(f"{trees}{footer}\n".encode(), mutations.text, data)


def _graph(nodes, shape, /, **constants):
    """The nodes lead from x to y, which has three scores."""
    x, y = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, [None, *s]) for n, s in (("x", shape), ("y", [3]))
    )
    tensors = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "model", [x], [y], tensors)
    return helper.make_model(
        graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    ).SerializeToString()


def _weights(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def _node(operator, inputs, output, **attributes):
    return helper.make_node(operator, inputs.split(), output.split(), **attributes)


def _recurrent():
    nodes = [
        _node("Reshape", "x shape", "a"),
        _node("Transpose", "a", "b", perm=[1, 0, 2]),
        _node("LSTM", "b w r", "all c", hidden_size=3),
        _node("Squeeze", "c axes", "d"),
        _node("LayerNormalization", "d scale", "e", axis=-1, epsilon=1e-5),
        _node("Gather", "e order", "y", axis=1),
    ]
    indices = {"shape": np.array([-1, 3, 1]), "axes": np.array([0]), "order": np.array([2, 0, 1])}
    weights = {"w": _weights(1, 12, 1), "r": _weights(1, 12, 3), "scale": _weights(3)}
    return _model(_graph(nodes, [3], **indices, **weights), mutations.graph)


def _quantised():
    nodes = [
        _node("Reshape", "x shape", "a"),
        _node("Tile", "a repeats", "b"),
        _node("Pad", "b pads", "c", mode="reflect"),
        _node("Conv", "c w", "d", kernel_shape=[2, 2], strides=[1, 1], pads=[0, 0, 1, 1], group=1),
        _node("QuantizeLinear", "d scale zero", "e"),
        _node("DequantizeLinear", "e scale zero", "f"),
        _node("MaxPool", "f", "g", kernel_shape=[2, 2], strides=[2, 2]),
        _node("Sinh", "g", "h"),
        _node("ReduceMean", "h", "y", axes=[2, 3], keepdims=0),
    ]
    indices = {"shape": [-1, 1, 1, 3], "repeats": [1, 1, 3, 1], "pads": [0, 0, 1, 1, 0, 0, 1, 1]}
    weights = {"w": _weights(3, 1, 2, 2), "scale": np.array(0.1, np.float32), "zero": np.array(128, np.uint8)}
    return _model(
        _graph(nodes, [3], **{k: np.array(v) for k, v in indices.items()}, **weights), mutations.graph
    )


def _beside(estimator, x, path, contents, mutate, *arguments):
    """A file that is read with an intact model."""
    Path("model").write_bytes(_pickled(estimator, x).contents)
    return Sample(path, contents, mutate, ["model", *arguments])


def _table(path, write, mutate):
    write(ROWS.assign(a=ROWS.a.mask(ROWS.index == 2)), stream := io.BytesIO())
    return _beside(_pipeline(LogisticRegression()), TABLE, path, stream.getvalue(), mutate, path)


def _threat(estimator):
    arguments = "table.csv", "--threat", "threat.toml"
    return _beside(_pipeline(estimator), TABLE, "threat.toml", THREAT.encode(), mutations.text, *arguments)


def _labels():
    rows = ROWS.assign(id=[f"r{at}" for at in range(6)])
    rows.drop(columns="label").to_csv("rows.csv", index=False)
    contents = rows[["id", "label"]][::-1].to_csv(index=False).encode()
    arguments = "rows.csv", "--labels", "labels.csv"
    return _beside(_pipeline(LogisticRegression()), TABLE, "labels.csv", contents, mutations.text, *arguments)


def _mlflow():
    Path("saved").mkdir()
    Path("saved/model.pkl").write_bytes(_pickled(LogisticRegression()).contents)
    contents = b"flavors:\n  sklearn:\n    pickled_model: model.pkl\n"
    return Sample("saved/MLmodel", contents, mutations.text, ["saved", "numbers.npz"])


def _images(suffix="png", mode="RGB"):
    nodes = [_node("Flatten", "x", "a"), _node("MatMul", "a w", "y")]
    Path("model").write_bytes(_graph(nodes, [3, 4, 4], w=_weights(48, 3)))
    exif = Image.Exif()
    exif[274] = 6  # the orientation
    for at, name in enumerate(("cat", "dog", "eel")):
        (path := Path(f"images/{name}/0.{suffix}")).parent.mkdir(parents=True)
        pixels = np.random.default_rng(at).integers(0, 256, (5, 6, 3), np.uint8)
        Image.fromarray(pixels).convert(mode).save(path, exif=exif)
    return Sample(
        str(path),
        path.read_bytes(),
        mutations.raw,
        ["model", "images", "--scale", "255", "--resize", "4", "--crop", "4"],
    )


def _classes(contents, mutate):
    return Sample("classes", contents.encode(), mutate, [*_images().arguments, "--classes", "classes"])


SAMPLES = {
    "xgboost json": lambda: _model(
        _xgboost().fit(CODED, Y).get_booster().save_raw("json"), mutations.document, "table.csv"
    ),
    "xgboost dart": lambda: _model(
        _xgboost(booster="dart").fit(X, Y3).get_booster().save_raw("json"), mutations.document
    ),
    "xgboost ubj": lambda: _model(
        _xgboost().fit(X, Y3).get_booster().save_raw("ubj"), mutations.binary_document
    ),
    "xgboost pickle": lambda: _pickled(_xgboost()),
    "lightgbm text": lambda: _lightgbm_text(X, Y3, "numbers.npz"),
    "lightgbm categories": lambda: _lightgbm_text(CODED, Y, "table.csv"),
    "lightgbm pickle": lambda: _pickled(_lightgbm()),
    "forest": lambda: _pickled(ensemble.RandomForestClassifier(**SMALL), y=Y3),
    "gradient boosting": lambda: _pickled(ensemble.GradientBoostingClassifier(**SMALL)),
    "histogram boosting": lambda: _pickled(
        ensemble.HistGradientBoostingClassifier(
            max_iter=2, min_samples_leaf=5, categorical_features=["town"]
        ),
        CODED,
    ),
    "pipeline": lambda: _pickled(_pipeline(LogisticRegression(), steps.PowerTransformer(), PCA()), TABLE),
    "pipeline of trees": lambda: _pickled(
        _pipeline(ensemble.ExtraTreesClassifier(**SMALL), steps.QuantileTransformer(n_quantiles=5)), TABLE
    ),
    "threshold": lambda: _pickled(
        FixedThresholdClassifier(
            CalibratedClassifierCV(LogisticRegression(), cv=2, ensemble=False), threshold=0.3
        )
    ),
    "onnx forest": lambda: _exported(ensemble.RandomForestClassifier(**SMALL), y=Y3),
    "onnx table": lambda: _exported(_pipeline(LogisticRegression()), TABLE),
    "onnx table of trees": lambda: _exported(_pipeline(ensemble.GradientBoostingClassifier(**SMALL)), TABLE),
    "onnx neighbours": lambda: _exported(KNeighborsClassifier(3)),
    "onnx recurrent": _recurrent,
    "onnx quantised": _quantised,
    "threat": lambda: _threat(LogisticRegression()),
    "threat to trees": lambda: _threat(ensemble.RandomForestClassifier(**SMALL)),
    "feather": lambda: _table(
        "rows.feather", lambda rows, to: rows.to_feather(to, compression="uncompressed"), mutations.raw
    ),
    "compressed feather": lambda: _table(
        "rows.feather", lambda rows, to: rows.astype({"town": "category"}).to_feather(to), mutations.raw
    ),
    "csv": lambda: _table("rows.csv", lambda rows, to: rows.to_csv(to, index=False), mutations.text),
    "gzipped csv": lambda: _table(
        "rows.csv.gz",
        lambda rows, to: rows.to_csv(to, compression={"method": "gzip", "mtime": 0}),
        mutations.gzipped,
    ),
    "labels": _labels,
    "mlflow": _mlflow,
    "png": lambda: _images("png", "P"),
    "jpeg": lambda: _images("jpg"),
    "bmp": lambda: _images("bmp"),
    "tiff": lambda: _images("tif"),
    "class lines": lambda: _classes("cat\ndog\neel\n", mutations.text),
    "class index": lambda: _classes(
        json.dumps({"id2label": {0: "cat", 1: "dog", 2: "eel"}}), mutations.document
    ),
}
