"""No file runs code, takes unbounded time or memory, or ends in anything but a model or an InputError."""

import gzip
import io
import json
import os
import pickle
import random
import sys
import zipfile
from copy import deepcopy
from functools import partial

import joblib
import numpy as np
import pytest
import skops.io
import torch
from scipy import sparse
from sklearn.pipeline import Pipeline

from advaudit.errors import InputError
from advaudit.readers.models import read_model
from advaudit.readers.sklearn import read_pickle, read_skops
from tests.readers.sklearn import zoo
from tests.readers.sklearn.compare import refusal

pytestmark = pytest.mark.filterwarnings("ignore")
RECONSTRUCT = np.zeros(1).__reduce__()[0]


class Call:
    """Pickles as the given call and state."""

    def __init__(self, function, *args, state=None):
        self.reduced = function, args, state

    def __reduce__(self):
        return self.reduced


def ridge_with(**attributes):
    estimator = deepcopy(zoo.fitted("ridge", 4))
    vars(estimator).update(attributes)
    return estimator


def in_object_array(thing):
    return np.array([thing, None], dtype=object)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.mark.parametrize(
    "payload",
    [
        lambda marker: Call(os.mkdir, marker),
        lambda marker: Call(exec, f"open({marker!r}, 'w')"),
        lambda marker: Call(np.savetxt, marker, [1]),
        lambda marker: Call(joblib.dump, 1, marker),
    ],
    ids=["os", "exec", "numpy", "joblib"],
)
@pytest.mark.parametrize(
    "place",
    [
        lambda call: call,
        lambda call: ridge_with(unused=call),
        lambda call: ridge_with(classes_=in_object_array(call)),
        lambda call: ridge_with(unused=in_object_array(call)),
    ],
    ids=["root", "attribute", "classes", "object_array"],
)
def test_code_in_a_file_is_not_run(payload, place, path, tmp_path):
    marker = tmp_path / "marker"
    thing = place(payload(str(marker)))
    for protocol in (0, 5):
        path.write_bytes(pickle.dumps(thing, protocol))
        assert "--trust-pickle" in refusal(path)
    joblib.dump(thing, path, compress=3)
    assert "--trust-pickle" in refusal(path)
    assert not marker.exists()
    joblib.load(path)
    assert marker.exists()


@pytest.mark.parametrize(
    "template",
    [
        "\x80\x02(V{}\nios\nmkdir\n.",
        "\x80\x02(cos\nmkdir\nV{}\no.",
        "\x80\x04csklearn.base\nplatform.os.mkdir\n(V{}\ntR.",
        "\x80\x02cfunctools\npartial\n(cos\nmkdir\nV{}\ntR)R.",
        "\x80\x02cbuiltins\ntuple\n(cbuiltins\nmap\n(cos\nmkdir\n(V{}\nlt\x81t\x81.",
    ],
    ids=["inst", "obj", "dotted", "partial", "newobj"],
)
def test_other_ways_to_call(template, path, tmp_path):
    path.write_bytes(template.format(tmp_path / "marker").encode("latin1"))
    assert "would run code" in refusal(path)
    assert not (tmp_path / "marker").exists()


def test_a_file_that_rewrites_its_weights_while_loading(path):
    estimator = ridge_with()
    overwrite = Call(getattr, estimator, "coef_")
    overwrite.reduced += (None, iter([(0, 7.0)]))
    contents = pickle.dumps((estimator, overwrite), 2)
    path.write_bytes(contents[: contents.rindex(pickle.TUPLE2)] + pickle.POP + pickle.STOP)
    assert (pickle.loads(path.read_bytes()).coef_[0] == 7).all()
    assert "would run code" in refusal(path)


def rewrite(path, change):
    """Apply `change` to the dict of an archive's members."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)


def replace_member(path, suffix, contents):
    rewrite(
        path, lambda members: members.update({name: contents for name in members if name.endswith(suffix)})
    )


def test_modules_that_a_file_names_are_not_imported(path, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Model: pass")
    monkeypatch.syspath_prepend(tmp_path)
    path.write_bytes(b"cplanted\nModel\n)\x81.")
    assert "planted.Model" in refusal(path)
    with zipfile.ZipFile(path, "w") as archive:
        node = {"__module__": "planted", "__class__": "Model", "__loader__": "ObjectNode"}
        archive.writestr("schema.json", json.dumps(node))
    assert "planted.Model" in refusal(path)
    assert "planted" not in sys.modules


def test_a_pickled_array_inside_skops_is_not_loaded(path, tmp_path):
    np.save(member := io.BytesIO(), in_object_array(Call(os.mkdir, str(tmp_path / "marker"))))
    skops.io.dump(zoo.fitted("ridge", 4), path)
    replace_member(path, ".npy", member.getvalue())
    assert "damaged" in refusal(path)
    assert not (tmp_path / "marker").exists()


def forged(shape, dtype, data):
    return Call(RECONSTRUCT, np.ndarray, (0,), b"b", state=(1, shape, dtype, False, data))


@pytest.mark.parametrize(
    "array",
    [
        forged(
            (4,), Call(np.dtype, "O8", False, True, state=(3, "|", None, None, None, -1, -1, 0)), b"A" * 32
        ),
        forged((4,), np.dtype(object), []),
        forged((2**40, 2**20), np.dtype(float), b""),
        forged((-1,), np.dtype(float), bytes(32)),
        Call(np.ndarray, (4,), "O", b"A" * 32),
        Call(RECONSTRUCT, np.ndarray, (2**40,), b"b"),
    ],
    ids=["bytes_as_pointers", "short_list", "huge", "negative", "constructor", "huge_and_empty"],
)
def test_forged_arrays(array, path):
    path.write_bytes(pickle.dumps(ridge_with(intercept_=array)))
    assert "damaged" in refusal(path)


def test_a_joblib_array_declared_huge(path):
    joblib.dump(np.zeros(70_000), path, protocol=2)
    declared = pickle.dumps(70_000, 2)[2:-1]
    path.write_bytes(path.read_bytes().replace(declared, pickle.dumps(2**50, 2)[2:-1], 1))
    assert "larger than the rest of the file" in refusal(path)


def test_a_skops_array_declared_huge(path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (2**50,)}
    np.lib.format.write_array_header_1_0(member := io.BytesIO(), header)
    skops.io.dump(zoo.fitted("ridge", 4), path)
    replace_member(path, ".npy", member.getvalue())
    assert "damaged" in refusal(path)


def test_a_sparse_matrix_declared_huge(path):
    path.write_bytes(pickle.dumps(ridge_with(coef_=sparse.csr_matrix((4, 2**40)))))
    assert "numbers, the limit" in refusal(path)


@pytest.mark.parametrize("column", [-1, 5])
def test_sparse_entries_outside_the_matrix(column, path):
    coef = sparse.csr_matrix(np.eye(4, 5))
    coef.indices[0] = column
    path.write_bytes(pickle.dumps(ridge_with(coef_=coef)))
    assert "outside its shape" in refusal(path)


def test_files_that_inflate(path, monkeypatch):
    monkeypatch.setattr("advaudit.readers.files.FREE_INFLATION_BYTES", 2**20)
    zeros = np.zeros(2**20)
    path.write_bytes(gzip.compress(pickle.dumps(zeros)))
    assert "unpacks to more than" in refusal(path)
    skops.io.dump(zeros, path, compression=zipfile.ZIP_DEFLATED)
    assert "unpacks to more than" in refusal(path)
    np.savez_compressed(inner := io.BytesIO(), data=zeros)
    skops.io.dump(zoo.fitted("sparsified", 4), path)
    replace_member(path, ".npz", inner.getvalue())
    assert "unpacks to more than" in refusal(path)


def test_too_many_instructions(path, monkeypatch):
    monkeypatch.setattr("advaudit.readers.sklearn.unpickle.MAX_INSTRUCTIONS", 1000)
    path.write_bytes(b"\x80\x04" + b"N" * 1000 + b".")
    assert "more than 1,000 instructions" in refusal(path)


def test_a_pipeline_that_doubles_at_every_level(path):
    step = "passthrough"
    for _ in range(40):
        step = Pipeline([("a", step), ("b", step)])
    path.write_bytes(pickle.dumps(Pipeline([("front", step), ("last", zoo.fitted("ridge", 2))])))
    assert "the limit" in refusal(path)


def test_a_pipeline_that_contains_itself(path):
    pipeline = Pipeline([])
    pipeline.steps.append(("again", pipeline))
    path.write_bytes(pickle.dumps(pipeline))
    assert "damaged" in refusal(path)


def test_keys_that_would_never_finish_hashing(path):
    path.write_bytes(b"\x80\x04}N" + b"2\x86" * 200 + b"Ns.")
    assert "a dict" in refusal(path)


@pytest.mark.parametrize("name", ["svc_sparse_rbf", "object_labels", "nested", "mlp_relu"])
@pytest.mark.parametrize("file_format", ["text", "binary", "joblib", "skops"])
def test_mutated_files_give_a_working_model_or_an_input_error(name, file_format, path):
    estimator, rng = zoo.fitted(name, 2), random.Random(f"{name} {file_format}")
    if file_format == "skops":
        skops.io.dump(estimator, path)
    elif file_format == "joblib":
        joblib.dump(estimator, path)
    else:
        path.write_bytes(pickle.dumps(estimator, 0 if file_format == "text" else 5))
    intact, refused = path.read_bytes(), 0
    assert read_model(path).function.in_size == 5
    for _ in range(25):
        path.write_bytes(intact if file_format == "skops" else mutated(intact, rng))
        if file_format == "skops":
            rewrite(path, partial(mutate_member, rng))
        try:
            model = (read_skops if file_format == "skops" else read_pickle)(path)
        except InputError as error:
            refused += 1
            assert str(error).startswith(str(path))
        else:
            scores = model.function.forward(torch.zeros(1, *model.input_shape, dtype=torch.float64))
            assert model.rule.predict(scores) < len(model.rule.classes)
    assert refused


def mutated(contents, rng):
    at, other = rng.randrange(len(contents)), rng.randrange(len(contents))
    inserted = rng.choice([b"", rng.randbytes(1), rng.randbytes(1), contents[other : other + 8]])
    return contents[:at] + inserted + contents[at + rng.choice([1, len(inserted)]) :]


def mutate_member(rng, members):
    at = rng.choice([-1, rng.randrange(len(members))])  # the last is the schema
    name = list(members)[at]
    members[name] = mutated(members[name], rng)
