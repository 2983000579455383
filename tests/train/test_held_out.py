import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import advaudit
from advaudit.cli.group import cli
from advaudit.options import DataOptions
from advaudit.readers.data.hashing import rows_digest
from advaudit.readers.inputs import load, load_training

RNG = np.random.default_rng(0)
Y = np.arange(60) % 2
X, FRESH = (RNG.normal(size=(2, 60, 3)) + 3 * Y[:, None]).astype(np.float32)
SHUFFLE = RNG.permutation(60)


def frame(x):
    return pd.DataFrame(x, columns=list("abc")).assign(label=Y)


def train(folder, x, *options):
    folder.mkdir(exist_ok=True)
    frame(x).to_csv(folder / "data.csv", index=False)
    quick = ["--eps", "0.1", "--eta", "0.1", "--gamma", "1", "--steps", "5", "-o", folder / "model.onnx"]
    result = CliRunner().invoke(cli, list(map(str, ["train", folder / "data.csv", *quick, *options])))
    assert result.exit_code == 0, result.output
    return folder / "model.onnx"


@pytest.fixture(scope="module", params=["--kind svm", "--hidden 4 --limit 30"])
def model(request, tmp_path_factory):
    return train(tmp_path_factory.mktemp("trained"), X, *request.param.split())


def held_out(model, data, **options):
    return load(model, data, DataOptions(**options))[1].held_out


def test_the_training_file_gets_no_interval(model):
    report = advaudit.audit(model, model.with_name("data.csv"), 0.1, effort="fast")
    assert report.adversarial_risk is None and "fitted the model on" in report.data.notes[-1]
    assert advaudit.audit(model, (FRESH, Y), 0.1, effort="fast").adversarial_risk is not None


@pytest.mark.parametrize(
    "data, options",
    [
        ((X, Y), {"limit": 5}),
        ((np.asfortranarray(X, np.float64), 1 - Y), {}),
        ((X[SHUFFLE], Y[SHUFFLE]), {}),
        ((np.tile(X, (2, 1)), np.tile(Y, 2)), {}),
        ((X.astype(np.float64) * 255, Y), {"scale": 255}),
        (frame(X)[["label", "c", "a", "b"]], {}),
    ],
)
def test_the_same_rows_in_another_form(model, data, options):
    assert not held_out(model, data, **options)


def test_the_same_values_in_other_rows_are_other_data(model):
    assert held_out(model, (np.c_[X[SHUFFLE, :1], X[:, 1:]], Y))


def test_a_fine_tuned_model_knows_both_data_sets(model, tmp_path):
    tuned = train(tmp_path, FRESH, "--init", model)
    assert [held_out(tuned, (x, Y)) for x in (X, FRESH, X + 1)] == [False, False, True]


def test_the_digest_that_model_files_store_does_not_change():
    data, _ = load_training((np.array([[0.5, -1], [3, 0]]), [0, 1]), DataOptions())
    assert rows_digest(data) == "d7d03e5ba397d235d0dd19da4620cffeb0a8c57c066174f048479e2102dfa355"
