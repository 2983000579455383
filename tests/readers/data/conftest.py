import numpy as np
import pytest
import torch

from advaudit.core.classifier import Classifier
from advaudit.core.linear_maps import Dense
from advaudit.core.rules import ArgMax
from advaudit.families.network.builder import Builder
from advaudit.options import DataOptions
from advaudit.readers import inputs


def linear_model(shape, classes, names):
    dim = int(np.prod(shape))
    builder = Builder(dim)
    weight = torch.from_numpy(np.random.default_rng(0).normal(size=(len(classes), dim)))
    network = builder.finish(builder.linear(builder.input, Dense(weight)))
    return Classifier(
        network, ArgMax(tuple(classes)), shape, np.dtype("float64"), "test", feature_names=names
    )


@pytest.fixture
def load(monkeypatch):
    """`inputs.load` for a linear model with the given input shape, classes and feature names."""

    def run(data, shape=(4,), model_classes=(0, 1, 2), names=None, **options):
        monkeypatch.setattr(inputs, "read_served", lambda *_, **__: linear_model(shape, model_classes, names))
        return inputs.load(None, data, DataOptions(**options))

    return run


@pytest.fixture
def read(load):
    """The samples as the model sees them, and their class numbers."""

    def run(*arguments, **options):
        data = load(*arguments, **options)[1]
        return data.take(slice(None)).tolist(), data.y.tolist()

    return run


@pytest.fixture
def x():
    return (np.random.default_rng(1).normal(size=(12, 4)) * [1, 10, 3000, 1]).round(2)


@pytest.fixture
def y():
    return np.array([2, 0, 1] * 4)


@pytest.fixture
def clean(x, y):
    return x.tolist(), y.tolist()


@pytest.fixture
def npz(tmp_path):
    def save(**arrays):
        np.savez(tmp_path / "data.npz", **arrays)
        return tmp_path / "data.npz"

    return save


@pytest.fixture
def text_file(tmp_path):
    def save(text, name="data.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save
