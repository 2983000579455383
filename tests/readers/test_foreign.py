"""A sound file in another format is named, and the line that converts it works."""

import gzip
import io
import json
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
import torch
from PIL import Image
from sklearn.datasets import dump_svmlight_file

from advaudit.errors import InputError
from advaudit.options import DataOptions
from advaudit.readers.inputs import load_features, load_training
from advaudit.readers.models import read_model

X, Y = np.array([[1.5, 2], [3, 4.25], [0.5, 7]]), np.array([0, 1, 1])
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "label": Y})
CSV = FRAME.to_csv(index=False).encode()
ARFF = "% about\n\n@RELATION t\n@attribute a real\n@attribute b real\n@attribute class {0,1}\n@data\n"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refusal(read, *arguments):
    with pytest.raises(InputError) as caught:
        read(*arguments)
    assert "truncated" not in str(caught.value) and "damaged" not in str(caught.value)
    return str(caught.value)


def assert_is_the_table(path):
    data, _ = load_training(path, DataOptions())
    assert (data.take(slice(None)).tolist(), data.y.tolist()) == (X.tolist(), Y.tolist())


def write_sqlite(path):
    with closing(sqlite3.connect(path)) as connection:
        FRAME.to_sql("samples", connection, index=False)


WRITERS = {
    "ARFF": lambda path: Path(path).write_text(ARFF + FRAME.to_csv(index=False, header=False)),
    "libsvm": lambda path: dump_svmlight_file(X, Y, path, comment="about"),
    "MATLAB": lambda path: scipy.io.savemat(path, {"x": X, "y": Y}, appendmat=False),
    "PyTorch": lambda path: torch.save((torch.from_numpy(X), torch.from_numpy(Y)), path),
    "JSON Lines": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "JSON": lambda path: FRAME.to_json(path, orient="records"),
    "Stata": lambda path: FRAME.to_stata(path, write_index=False, version=118),
    "SQLite": write_sqlite,
    "pickle": FRAME.to_pickle,
}


@pytest.mark.parametrize("name", WRITERS)
def test_the_line_in_the_message_converts_the_data(name):
    WRITERS[name]("it's.bin")
    message = refusal(load_features, "it's.bin", DataOptions())
    assert name in message
    exec(message[message.index("import ") :], {})
    assert_is_the_table(*Path().glob("data.*"))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_line_for_idx_files(pack):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    Path("images").write_bytes(
        pack(b"\0\0\x08\x03" + np.array([2, 3, 4], ">u4").tobytes() + pixels.tobytes())
    )
    message = refusal(load_features, "images", DataOptions())
    exec(message[message.index("import ") :], {})
    np.testing.assert_array_equal(np.load("images.npy"), pixels)


def image(kind):
    Image.new("RGB", (4, 4)).save(stream := io.BytesIO(), kind)
    return stream.getvalue()


def archive(member):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as file:
        file.writestr(member, "content")
    return stream.getvalue()


def safetensors(length):
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).ljust(length)
    return length.to_bytes(8, "little") + header.encode() + bytes(4)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *[("safetensors", safetensors(length)) for length in (72, 0x108, 0x178, 0x280)],  # like other formats
        (".nnet", b"// Neural Network File Format\n2,5,5,50,\n5,50,5,\n"),
        ("JPEG", image("JPEG")),
        ("PNG", image("PNG")),
        ("HDF5", b"\x89HDF\r\n\x1a\n" + bytes(40)),
        ("Keras", archive("model.weights.h5")),
        ("spreadsheet", archive("xl/workbook.xml")),
        ("zip archive", archive("cat/1.jpg")),
        ("ARFF", gzip.compress(ARFF.encode())),
        ("TensorFlow Lite", b"\x1c\0\0\0TFL3" + bytes(20)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_format_is_named_as_the_model_and_as_the_data(name, content):
    Path("file").write_bytes(content)
    assert name in refusal(read_model, "file")
    assert name in refusal(load_features, "file", DataOptions())


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_table_given_as_the_model(pack):
    Path("file").write_bytes(pack(CSV))
    assert "model first" in refusal(read_model, "file")


@pytest.mark.parametrize("compression", ["gzip", "bz2", "zstd"])
def test_compressed_text(compression):
    with pa.output_stream("table", compression=compression) as stream:
        stream.write(b"\xef\xbb\xbf" + CSV.replace(b"\n", b"\r\n"))
    assert_is_the_table("table")
    Path("table").write_bytes(Path("table").read_bytes()[:-12])
    with pytest.raises(InputError, match="truncated"):
        load_features("table", DataOptions())


def test_feather_and_arrow_streams():
    FRAME.to_feather("table", chunksize=2)
    assert_is_the_table("table")
    table = pa.Table.from_pandas(FRAME)
    with pa.ipc.new_stream("stream", table.schema) as writer:
        writer.write_table(table)
    assert_is_the_table("stream")


def test_a_table_that_unpacks_too_far_is_refused(monkeypatch):
    monkeypatch.setattr("advaudit.readers.files.FREE_INFLATION_BYTES", 0)
    Path("text").write_bytes(gzip.compress(b"1,0\n" * 10**5))
    pd.DataFrame({"a": np.zeros(10**6), "label": 0}).to_feather("feather", compression="zstd")
    for path in ("text", "feather"):
        assert "unpacks to more than" in refusal(load_features, path, DataOptions())
