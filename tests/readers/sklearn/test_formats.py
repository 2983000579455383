"""Every way of saving gives the same model, with none of the saving libraries at hand."""

import gzip
import hashlib
import pickle
import subprocess
import sys
import zipfile
from copy import deepcopy
from datetime import UTC, datetime

import joblib
import numpy as np
import pyarrow
import pytest
import skops.io

from advaudit.readers.models import read_model
from advaudit.readers.sklearn.arrays import as_array
from advaudit.readers.sklearn.unpickle import read_tree
from tests.readers.sklearn import zoo
from tests.readers.sklearn.compare import assert_same, refusal

pytestmark = pytest.mark.filterwarnings("ignore")
X = zoo.probes()[:50]
AWKWARD = [
    "object_labels",
    "svc_sparse_rbf",
    "mlp_relu",
    "grid_over_steps",
    "randomised",
    "columns",
    "sgd_log",
]


def check(path, estimator, file_format):
    model = read_model(path)
    assert_same(model, X, *zoo.answers(estimator, X))
    assert (model.format, model.path, model.runtime) == (file_format, str(path), None)
    assert model.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("name", AWKWARD)
def test_every_protocol(name, protocol, tmp_path):
    estimator, path = zoo.fitted(name, 4), tmp_path / "model"
    path.write_bytes(pickle.dumps(estimator, protocol))
    check(path, estimator, "pickle")
    joblib.dump(estimator, path, protocol=protocol)
    check(path, estimator, "joblib")


@pytest.mark.parametrize("method", ["zlib", "gzip", "bz2", "xz", "lzma"])
@pytest.mark.parametrize("level", [1, 3, 6])
def test_every_compressor(method, level, tmp_path):
    estimator = zoo.fitted("object_labels", 4)
    joblib.dump(estimator, tmp_path / "model.onnx", compress=(method, level))
    check(tmp_path / "model.onnx", estimator, "joblib")


@pytest.mark.parametrize(
    "compress", [gzip.compress, lambda data: pyarrow.compress(data, "lz4", asbytes=True)]
)
def test_a_pickle_compressed_afterwards(compress, tmp_path):
    estimator = zoo.fitted("svc_rbf", 2)
    (tmp_path / "model").write_bytes(compress(pickle.dumps(estimator)))
    check(tmp_path / "model", estimator, "pickle")


def test_compressed_skops(tmp_path):
    estimator = zoo.fitted("svc_sparse_linear", 4)
    skops.io.dump(estimator, tmp_path / "model", compression=zipfile.ZIP_DEFLATED)
    check(tmp_path / "model", estimator, "skops")


def test_numpy_1_module_names(tmp_path):
    estimator = zoo.fitted("svc_rbf", 4)
    contents = pickle.dumps(estimator, 2).replace(b"numpy._core.", b"numpy.core.")
    assert b"numpy.core.multiarray" in contents
    (tmp_path / "model").write_bytes(contents)
    check(tmp_path / "model", estimator, "pickle")


def test_the_loss_module_as_scikit_learn_1_6_names_it(tmp_path):
    estimator = zoo.fitted("sgd_log", 4)
    contents = pickle.dumps(estimator, 2).replace(b"csklearn._loss._loss\n", b"c_loss\n")
    assert b"c_loss\n" in contents
    (tmp_path / "model").write_bytes(contents)
    check(tmp_path / "model", estimator, "pickle")


@pytest.mark.parametrize("protocol", [2, 5])
def test_plain_data_that_a_model_carries_needs_no_trust(protocol, tmp_path):
    estimator = deepcopy(zoo.fitted("ridge", 4))
    estimator.extras = [
        datetime.now(UTC),
        tmp_path,
        {1, 2},
        np.random.default_rng(0),
        joblib.Memory(tmp_path),
    ]
    (tmp_path / "model").write_bytes(pickle.dumps(estimator, protocol))
    check(tmp_path / "model", estimator, "pickle")


def test_joblib_arrays_with_fields_are_stepped_over(tmp_path):
    estimator = deepcopy(zoo.fitted("ridge", 4))
    extras = {
        "a": np.zeros(3, "i1,f8"),
        "b": np.zeros(2, "i4,O"),
        "c": np.zeros(2, "M8[s]"),
        "d": np.zeros(0),
    }
    estimator.__dict__ = extras | estimator.__dict__
    joblib.dump(estimator, tmp_path / "model")
    check(tmp_path / "model", estimator, "joblib")


CUBE = np.arange(24.0).reshape(2, 3, 4)


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
@pytest.mark.parametrize(
    "array",
    [
        CUBE.T,
        CUBE.transpose(1, 0, 2),
        CUBE[:, ::2],
        CUBE.astype(">f4"),
        CUBE.astype(object).T,
        CUBE[:0],
        np.float16(3),
        np.array(["é", "long"]),
        *([np.array(["é", "long"], dtype="T")] if hasattr(np.dtypes, "StringDType") else []),  # NumPy 2
    ],
)
def test_arrays_come_back_as_numpy_wrote_them(array, protocol):
    tree, code = read_tree(pickle.dumps(array, protocol))
    assert (as_array(tree).tolist(), code) == (array.tolist(), [])


def test_files_are_read_without_the_libraries_that_wrote_them(tmp_path):
    estimator = zoo.fitted("svc_sparse_rbf", 4)
    (tmp_path / "a").write_bytes(pickle.dumps(zoo.fitted("columns", 4)))
    joblib.dump(estimator, tmp_path / "b", compress=3)
    skops.io.dump(estimator, tmp_path / "c")
    script = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['sklearn', 'joblib', 'skops', 'pandas', 'scipy', 'onnx']))\n"
        "from advaudit.readers.models import read_model\n"
        "print(*(read_model(path).format for path in sys.argv[1:]))"
    )
    paths = sorted(tmp_path.iterdir())
    done = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True)
    assert done.stdout.split() == ["pickle", "joblib", "skops"], done.stderr


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"", "is empty"),
        (b"\x89HDF\r\n\x1a\n", "Keras"),
        (b"\x93NUMPY\x01", "data file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04cut", "truncated"),
        (gzip.compress(b"\x08\x07an ONNX file"), "Decompress it"),
    ],
    ids=["empty", "hdf5", "npy", "lfs", "zip", "gzip"],
)
def test_files_that_are_no_models(contents, words, tmp_path):
    (tmp_path / "model.pkl").write_bytes(contents)
    message = refusal(tmp_path / "model.pkl")
    assert words in message and message.startswith(str(tmp_path / "model.pkl"))


def test_paths_that_are_no_model_files(tmp_path, monkeypatch):
    np.savez(tmp_path / "data.npz", x=X)
    assert "data file" in refusal(tmp_path / "data.npz")
    assert "no such file" in refusal(tmp_path / "missing")
    assert "a folder" in refusal(tmp_path)
    monkeypatch.setattr("advaudit.readers.models.MAX_MODEL_BYTES", 1024)
    assert "above the limit of 1 KiB" in refusal(tmp_path / "data.npz")
