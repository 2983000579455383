import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

from advaudit.readers.models import read_model
from advaudit.results.formatting import percent

TRAIN = "train data.npz --eps 0.2 --kind svm --choose bound -o m.onnx --json m.json"


def gaussians(n, dim=5, distance=2.0, positives=0.5, seed=0):
    """Two unit Gaussians, whose means lie at ± `distance` on the first axis."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n) < positives).astype(int)
    return rng.normal(size=(n, dim)) + np.outer(2 * y - 1, distance * np.eye(dim)[0]), y


@pytest.fixture
def train(run):
    def trained(samples, options=""):
        np.savez("data.npz", x=samples[0], y=samples[1])
        result = run(*shlex.split(f"{TRAIN} {options}"))
        assert result.exit_code == 0, result.output
        return json.loads(Path("m.json").read_text()), " ".join(result.output.split())

    return trained


def audited(run, found, options=""):
    command = found["command"].replace("UNSEEN_DATA", "data.npz")
    return json.loads(run(*shlex.split(f"{command} {options} --training-data --json -")[1:]).stdout)


def test_the_smallest_bound_wins_and_is_the_one_that_an_audit_gives(train, run):
    found, shown = train(gaussians(600), "--delta 0.01")
    upper = found["uniform_bound"]["upper"]
    assert upper == min(trial["uniform_bound"] for trial in found["trials"]) < 0.5
    assert (found["data"]["validation"], found["model"]["refitted"]) == (0, False)
    assert f"with 99% confidence, this adversary can get at most {percent(upper, 'up')}" in shown
    assert audited(run, found)["uniform_bound"] == found["uniform_bound"]

    (layer,) = read_model("m.onnx").function.layers
    w, b = layer.terms[0].op.matrix()[0].numpy(), float(layer.bias)
    risk = norm.cdf(0.2 - (2 * w[0] + np.array([b, -b])) / np.linalg.norm(w)).mean()
    assert 0.03 < risk < upper


def test_the_prior_and_the_confidence_term_do_not_depend_on_the_fit_or_the_seed(train):
    options = ("--eta 0", "--eta 0.3 --penalty norm --seed 1")
    first, second = (train(gaussians(300), own)[0]["uniform_bound"]["margin"] for own in options)
    assert first["upper"] != second["upper"]
    assert all(first[term] == second[term] for term in ("n", "prior_rows", "confidence"))


@pytest.mark.parametrize(
    ("options", "copies"), [("--source 1", 1), ("", 4), ("--limit 500", 4), ("--feature-scale std", 1)]
)
def test_the_audit_agrees_under_other_options_and_with_copies(train, run, options, copies):
    x, y = gaussians(300)
    found, _ = train((np.tile(x, (copies, 1)), np.tile(y, copies)), f"--eta 0.1 --penalty norm {options}")
    assert found["uniform_bound"]["margin"]["n"] < 300
    assert audited(run, found, options)["uniform_bound"] == found["uniform_bound"]


def test_memorised_random_labels_get_no_guarantee(train):
    found, shown = train(gaussians(40, dim=60, distance=0), "--penalty norm")
    assert found["chosen"]["clean_accuracy"] == 1
    assert found["uniform_bound"]["upper"] == 1 and "No guarantee" in shown


def test_the_bound_does_not_choose_a_model_that_gives_up_a_rare_class(train):
    found, _ = train(gaussians(1000, distance=1, positives=0.04))
    assert all(own["certified_accuracy"] > 0.5 for own in found["chosen"]["per_class"])


def test_a_network_cannot_be_chosen_by_the_bound(run):
    result = run("train", "sample_models/digits_train.npz", "--eps", 0.1, "--choose", "bound", "-o", "m.onnx")
    assert result.exit_code == 2 and "--kind svm" in result.output
