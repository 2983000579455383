"""Probes find a misreading that the data hides, and raise no alarm over rounding."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from advaudit import audit
from advaudit.core.dataset import Dataset
from advaudit.engine.probing import probe
from advaudit.errors import InputError
from advaudit.readers.onnx import read_onnx
from advaudit.readers.onnx.operators import spatial
from advaudit.threats.threat import Threat
from tests.readers.onnx.graphs import Sketch, saved, scores_of
from tests.readers.onnx.test_replay import network


def dataset(x):
    return Dataset(x, torch.zeros(len(x), dtype=torch.long), np.arange(len(x)))


def misread(read, run):
    """The reading of one graph beside the runtime of another."""
    models = []
    for step in (read, run):
        g = Sketch(6)
        models.append(read_onnx(g.model(g.MatMul(step(g), g.weights(6, 3))), name="model.onnx"))
    return replace(models[0], runtime=models[1].runtime)


class Recorder:
    def __init__(self):
        self.points = []

    def predict(self, x, scores):
        self.points.append(torch.from_numpy(x))
        return scores.argmax(1)


@pytest.mark.parametrize("norm", ["inf", "2", "1"])
def test_a_misreading_within_reach_is_found(norm):
    model = misread(lambda g: g.Relu("x"), lambda g: g.LeakyRelu("x", alpha=0.1))
    x = np.random.default_rng(0).random((50, 6))
    model.runtime.predict(x, scores_of(model, x))
    with pytest.raises(InputError, match=r"model\.onnx is not read as .* the adversary may reach"):
        probe(model, dataset(x), Threat(norm, 0.2, 6))


def test_a_misreading_in_blank_and_frozen_features_is_found():
    model = misread(lambda g: g.Identity("x"), lambda g: g.Mul("x", np.float32([1, 1, 1, 1, 1, -1])))
    scale = torch.tensor([1.0, 1, 1, 1, 1, 0], dtype=torch.float64)
    with pytest.raises(InputError, match="on random inputs"):
        probe(model, dataset(np.zeros((2, 6))), Threat("inf", 0.1, 6, (0, 1), scale))


@pytest.mark.parametrize("norm", ["inf", "2", "1"])
def test_the_points_are_seeded_few_and_respect_the_threat(norm):
    x, scale = np.full((10_000, 64), 0.01), torch.linspace(0, 1, 64, dtype=torch.float64)
    first, second = Recorder(), Recorder()
    for recorder in (first, second):
        probe(
            replace(network(np.float64), runtime=recorder), dataset(x), Threat(norm, 0.5, 64, (0, 1), scale)
        )
    near, far = first.points
    assert torch.equal(torch.cat(first.points), torch.cat(second.points))
    assert len(near) + len(far) <= 256
    assert min(near.min(), far.min()) >= -1e-12 and far.max() <= 1
    lengths = torch.linalg.vector_norm((near - 0.01)[:, 1:] / scale[1:], float(norm), 1)
    assert lengths.max().item() == pytest.approx(0.5, rel=1e-2)
    assert (near[:, 0] == 0.01).all() and far.std(0).min() > 0


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("settings", [{"depth": 12, "op": "Tanh", "gain": 4}, {"outputs": 1}], ids=str)
@pytest.mark.parametrize("size", [1e-7, 1, 3e4], ids=["underflowing", "plain", "overflowing"])
def test_rounding_raises_no_alarm(dtype, settings, size):
    model, calls = network(dtype, **settings), []

    class Counted:
        def predict(self, x, scores):
            calls.append(len(x))
            return model.runtime.predict(x, scores)

    x = size * np.random.default_rng(0).random((20, 64)) * np.logspace(-4, 0, 64)
    probe(replace(model, runtime=Counted()), dataset(x), Threat("inf", size / 10, 64))
    assert sum(calls) > 200


def test_an_audit_stops_on_a_wrong_padding_that_blank_data_hides(monkeypatch, tmp_path):
    g = Sketch(1, 8)
    strided = g.Conv("x", np.ones((1, 1, 1), np.float32), auto_pad="SAME_UPPER", strides=[4])
    path = saved(g.model(g.Flatten(strided)), tmp_path)
    monkeypatch.setattr(spatial, "_same_padding", lambda *_: (0, 0, 0, 0))
    with pytest.raises(InputError, match="not on the data itself"):
        audit(path, (np.zeros((2, 1, 8), np.float32), np.zeros(2, int)), eps=0.25)
