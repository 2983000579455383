import hashlib
import io
import os
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from scipy import sparse

from advaudit.errors import InputError
from advaudit.options import DataOptions
from advaudit.readers import files
from advaudit.readers.inputs import load_training


@pytest.mark.parametrize(
    "keys",
    [
        "x y",
        "X y",
        "images labels",
        "data target",
        "arr_0 arr_1",
        "X_test Y_test",
        "testX testY",
        "x species",
    ],
)
def test_usual_keys(read, npz, x, y, clean, keys):
    assert read(npz(**dict(zip(keys.split(), (x, y), strict=True)))) == clean


def test_the_audit_prefers_the_test_split_and_training_the_other(load, npz, x, y):
    path = npz(x_train=x[:9], y_train=y[:9], x_test=x[9:], y_test=y[9:])
    test = load(path)[1]
    assert (len(test), test.held_out) == (3, True)
    assert test.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    train, classes = load_training(path, DataOptions())
    assert (len(train), classes) == (9, (0, 1, 2))


def test_training_data_is_not_held_out(load, npz, x, y):
    assert not load(npz(x_train=x, y_train=y))[1].held_out
    assert not load(npz(train_images=x, train_labels=y, x=x, y=y), x_key="train_images")[1].held_out
    assert not load(npz(x_train=x, y_train=y, x_test=x, y_test=y), y_key="y_train")[1].held_out
    assert not load((x, y), training_data=True)[1].held_out


def test_unclear_keys_need_options(read, npz, x, y, clean):
    path = npz(a=x, b=y, c=y)
    with pytest.raises(InputError, match=r"data\.npz.*'a', 'b', 'c'.*--x-key"):
        read(path)
    with pytest.raises(InputError, match="--y-key"):
        read(path, x_key="a")
    assert read(path, x_key="a", y_key="b") == clean


def test_labels_never_come_from_another_split(read, npz, x, y):
    with pytest.raises(InputError, match="--y-key"):
        read(npz(x_test=x, y_train=y))


@pytest.mark.parametrize(
    "write",
    [
        lambda path, y: np.save(path, y),
        lambda path, y: np.savez(path, y),
        lambda path, y: np.savetxt(path, y),
        lambda path, y: np.savetxt(path, y[None], delimiter=",", fmt="%d"),
        lambda path, y: np.savetxt(path, np.eye(3)[y], delimiter=","),
        lambda path, y: pd.Series(y).to_csv(path),
        lambda path, y: pd.DataFrame({"id": range(12), "digit": y}).to_csv(path, index=False),
        lambda path, y: pd.DataFrame({"label": y}).to_parquet(path),
    ],
)
def test_npy_with_a_label_file(read, tmp_path, x, y, clean, write):
    np.save(tmp_path / "x.npy", x)
    with (tmp_path / "labels").open("wb") as stream:
        write(stream, y)
    assert read(tmp_path / "x.npy", labels=tmp_path / "labels") == clean


@pytest.mark.parametrize("heading", ["", "animal\n", "label\n"])
def test_a_label_file_of_words(read, npz, text_file, x, y, clean, heading):
    animals = ("red fox", "owl", "cat")
    labels = text_file(heading + "".join(f"{animals[at]}\n" for at in y))
    assert read(npz(x=x), model_classes=animals, labels=labels) == clean


def test_named_one_hot_columns_go_by_name(read, npz, text_file, x, y, clean):
    labels = text_file(pd.get_dummies(np.array(["c", "a", "b"])[y]).to_csv(index=False))
    assert read(npz(x=x), model_classes="cab", labels=labels) == clean


def test_npy_alone_asks_for_labels(read, tmp_path, x):
    np.save(tmp_path / "x.npy", x)
    with pytest.raises(InputError, match=r"x\.npy.*--labels"):
        read(tmp_path / "x.npy")


def test_sparse_and_structured_files(read, tmp_path, x, y, clean):
    sparse.save_npz(tmp_path / "x.npz", sparse.csr_matrix(x))
    np.save(tmp_path / "y.npy", y)
    assert read(tmp_path / "x.npz", labels=tmp_path / "y.npy") == clean
    np.save(tmp_path / "both.npy", np.rec.fromarrays([*x.T, y], names="a,b,c,d,label"))
    assert read(tmp_path / "both.npy") == clean


@pytest.mark.parametrize("dtype", ["float16", "float32", ">f4", "int16", "bool"])
def test_data_stays_as_stored(load, npz, x, y, dtype):
    stored = np.asfortranarray(x.astype(dtype))
    data = load(npz(x=stored, y=y))[1]
    assert data.stored.dtype == stored.dtype
    assert data.take(slice(None)).tolist() == stored.astype(float).tolist()


def test_object_arrays_are_read(read, npz, x, y, clean):
    words = np.array([np.str_("a"), "b", "c"], object)[y]
    assert read(npz(x=np.asfortranarray(x.astype(object)), y=words), model_classes="abc") == clean


def test_object_arrays_run_no_code(read, npz, tmp_path, x):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match="Python objects"):
        read(npz(x=x, y=np.array([Trap()] * 12)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "convert",
    [
        lambda x, y: (x.tolist(), y.tolist()),
        lambda x, y: (torch.tensor(x, requires_grad=True), torch.tensor(y)),
        lambda x, y: (list(torch.tensor(x)), list(torch.tensor(y))),
        lambda x, y: (torch.tensor(x).to_sparse(), y),
        lambda x, y: (sparse.csr_matrix(x), sparse.csr_matrix(np.eye(3)[y])),
        lambda x, y: (pd.DataFrame(x), pd.Series(y, dtype="category")),
        lambda x, y: (pd.DataFrame(x, columns=list("abcd"), dtype="Float64"), pd.DataFrame({"kind": y})),
        lambda x, y: pd.DataFrame(x, columns=list("abcd")).assign(target=y),
        lambda x, y: (pa.table(dict(zip("abcd", x.T, strict=True))), pa.array(y)),
    ],
)
def test_in_memory(read, x, y, clean, convert):
    assert read(convert(x, y)) == clean


def test_an_array_in_memory_is_not_copied(load, x, y):
    assert np.shares_memory(load((x, y))[1].stored, x)


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda x, y: x, "pair"),
        (lambda x, y: (x, y[:-1]), r"shape \(11,\).*12 samples"),
        (lambda x, y: (x[:0], y[:0]), "no samples"),
        (lambda x, y: (x * 1j, y), "complex"),
        (lambda x, y: ([[1, 2], [3]], [0, 1]), "same shape"),
        (lambda x, y: (np.ma.masked_equal(x, x[5, 1]), y), "row 5"),
        (lambda x, y: (pd.DataFrame(x, dtype="Float64").replace(x[5, 1], pd.NA), y), "row 5.*missing"),
        (lambda x, y: (x, pd.Series(["a", None] * 6, dtype="string")), "row 1 has no label"),
    ],
)
def test_bad_data_in_memory(read, x, y, convert, message):
    with pytest.raises(InputError, match=message):
        read(convert(x, y))


def test_options_that_would_do_nothing_are_refused(read, npz, x, y):
    with pytest.raises(InputError, match="--drop"):
        read(npz(x=x, y=y), drop=("0",))


@pytest.mark.parametrize(("shape", "message"), [((10**9, 10**4), "limit"), ((10**6, 4), "truncated")])
def test_a_huge_declared_shape_is_refused_unallocated(read, tmp_path, shape, message):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(tmp_path / "data.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
        archive.writestr("y.npy", header.getvalue())
    with pytest.raises(InputError, match=message):
        read(tmp_path / "data.npz")


def test_files_that_inflate_are_refused(read, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "FREE_INFLATION_BYTES", 2**16)
    np.savez_compressed(tmp_path / "data.npz", x=np.zeros((10**5, 4)), y=np.zeros(10**5))
    pd.DataFrame(np.zeros((10**6, 2), "int8"), columns=["a", "label"]).to_parquet(tmp_path / "data.parquet")
    for name in ("data.npz", "data.parquet"):
        with pytest.raises(InputError, match="unpacks to more than"):
            read(tmp_path / name)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "empty"),
        (b"PK\3\4abc", "truncated"),
        (b"PAR1\x15\x04", "truncated"),
        (b"\xfd7zXZ\0", "Unpack"),
        (b"\x80\x04}.", "pickle"),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-8"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
    ],
)
def test_other_files_are_named(read, tmp_path, contents, message):
    (tmp_path / "data.bin").write_bytes(contents)
    with pytest.raises(InputError, match=rf"data\.bin: .*{message}"):
        read(tmp_path / "data.bin")
