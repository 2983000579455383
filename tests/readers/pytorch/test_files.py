"""Each way to save a PyTorch model, and the code that must not run."""

import contextlib
import logging
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from advaudit.errors import InputError
from advaudit.readers.onnx import read_onnx
from advaudit.readers.pytorch import read_torch
from tests.readers.pytorch.test_modules import assert_matches, cnn, mlp, residual_network

pytestmark = pytest.mark.filterwarnings("ignore")
EXAMPLE = torch.zeros(1, 3, 10, 10)


class Custom(nn.Sequential):
    pass


class Marker:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def save_decomposed(module, path):
    program = torch.export.export(
        module, (EXAMPLE.repeat(3, 1, 1, 1),), dynamic_shapes=[{0: torch.export.Dim("n")}]
    )
    torch.export.save(program.run_decompositions(), path)


@pytest.fixture
def module():
    torch.manual_seed(0)
    return cnn(nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.MaxPool2d(2)).eval()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt"


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        lambda module, path: torch.save(module.train(), path),
        lambda module, path: torch.save(nn.DataParallel(module), path),
        lambda module, path: torch.save({"epoch": 3, "model": module}, path),
    ],
    ids=["evaluation", "training", "parallel", "checkpoint"],
)
def test_plain_layers_need_no_trust(save, module, path):
    save(module, path)
    assert_matches(read_torch(path, (10, 10, 3), False), module)


@pytest.mark.parametrize(
    ("kind", "save"),
    [
        ("torch", lambda module, path: torch.save(Custom(*module), path)),
        ("torch", lambda module, path: torch.save(module, path, _use_new_zipfile_serialization=False)),
        ("torchscript", lambda module, path: torch.jit.script(module.train()).save(path)),
        ("torchscript", lambda module, path: torch.jit.trace(module, EXAMPLE).save(path)),
        ("torchscript", lambda module, path: torch.jit.freeze(torch.jit.script(module)).save(path)),
        ("pt2", lambda module, path: torch.export.save(torch.export.export(module, (EXAMPLE,)), path)),
        ("pt2", save_decomposed),
    ],
    ids=["custom class", "old format", "script", "trace", "frozen", "export", "core ATen"],
)
def test_formats_that_need_trust(kind, save, module, path):
    save(module, path)
    with pytest.raises(InputError, match="--trust-pickle"):
        read_torch(path, None, False)
    model = read_torch(path, (10, 10, 3), True)
    assert model.format == kind
    assert_matches(model, module)


@pytest.mark.skipif(torch.__version__ < "2.7", reason="its exporter fails with a recent onnxscript")
def test_a_file_of_the_dynamo_exporter(tmp_path):
    module = nn.Sequential(residual_network(), nn.Unflatten(0, (-1, 1)), nn.Linear(1, 6), mlp(nn.Softplus(2)))
    options = {"dynamo": True, "dynamic_shapes": [{0: "n"}], "external_data": True, "verbose": False}
    torch.onnx.export(module.eval(), (torch.zeros(2, 3, 9, 9),), tmp_path / "model.onnx", **options)
    assert_matches(read_onnx(tmp_path / "model.onnx", None), module)


def test_a_program_in_another_versions_format_is_not_just_called_damaged(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/archive_format", "pt2")
        archive.writestr("model/archive_version", "999")
    with pytest.raises(InputError, match="Install the version that saved it"):
        read_torch(path, None, True)


def test_a_trace_of_training_mode_is_refused(path):
    torch.jit.trace(mlp(nn.Dropout()), torch.zeros(1, 6), check_trace=False).save(path)
    with pytest.raises(InputError, match="training mode"):
        read_torch(path, None, True)


@pytest.mark.parametrize("zipped", [True, False])
def test_no_code_runs_without_trust(zipped, module, path, tmp_path):
    module.extra = Marker(tmp_path / "ran")
    torch.save(module, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match="--trust-pickle"):
        read_torch(path, None, False)
    assert not (tmp_path / "ran").exists()
    read_torch(path, None, True)
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize("key", [None, "model_state_dict"])
def test_the_lines_for_a_state_dict_load_it(key, module, path):
    torch.save({"epoch": 1, key: module.state_dict()} if key else module.state_dict(), path)
    with pytest.raises(InputError, match="only weights") as caught:
        read_torch(path, None, False)
    loading, exporting = str(caught.value).partition("export it: ")[2].split("; ")
    fresh = cnn(nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.MaxPool2d(2))
    exec(loading.strip(), {"model": fresh, "torch": torch})
    assert torch.equal(fresh[0].weight, module[0].weight)
    assert "torch.onnx.export" in exporting


def test_bad_contents(path):
    diverged, huge = mlp(), mlp()
    diverged[0].weight.data[0, 0] = torch.nan
    huge[0].weight = nn.Parameter(torch.zeros(1).expand(10**6, 10**6))
    for content, message in ((diverged, "NaN"), (huge, "more than"), (torch.zeros(3), "not a model")):
        torch.save(content, path)
        with pytest.raises(InputError, match=message):
            read_torch(path, None, False)
    torch.save(mlp(), path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated"):
        read_torch(path, None, False)


def test_a_damaged_program_gives_no_traceback(path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("torch.export"), "handlers", [caplog.handler])
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/archive_format", "pt2")
    with pytest.raises(InputError, match="damaged"):
        read_torch(path, None, True)
    assert not caplog.records


def test_mutated_files_are_read_or_refused(path):
    torch.manual_seed(0)
    torch.save(mlp(nn.ReLU()), path)
    content, random, survivors = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(60):
        mutant = bytearray(content)
        mutant[random.integers(len(mutant))] = random.integers(256)
        path.write_bytes(mutant)
        with contextlib.suppress(InputError):
            survivors += read_torch(path, (6,), False).input_shape == (6,)
    assert 0 < survivors < 60
