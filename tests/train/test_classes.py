import json
import shlex

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import advaudit
from advaudit.threats.threat import Threat
from advaudit.train.mlp import from_model
from advaudit.train.offset import has_rare_class, level_classes
from advaudit.train.validation import MOST_VALIDATION, split
from tests.bounds.minimax.models import mlp
from tests.train.test_fitting import dataset

THREAT = "--eps 0.25 --norm inf"
NETWORK = "--eta 0.1 --penalty norm --gamma 1"


def rare(n, seed, shares=(0.97, 0.03)):
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n, p=shares)
    return rng.normal(size=(n, 3)) + np.array([[0, 0, 0], [1.8, 0.6, 0], [0, 0, 2.5]])[y], y


@pytest.fixture
def train(run):
    def trained(options, samples=None, status=0):
        x, y = samples or rare(2000, 0)
        pd.DataFrame(x).add_prefix("f").assign(label=y).to_csv("data.csv", index=False)
        result = run(*shlex.split(f"train data.csv {THREAT} -o m.onnx --json m.json {options}"))
        assert result.exit_code == status, result.output
        return result.output

    return trained


def exported():
    with open("m.json") as file:
        return json.load(file)


def certified_shares(model, samples):
    report = advaudit.audit(model, samples, 0.25, norm="inf", effort="fast")
    return np.array([own.certified / own.n for own in report.per_class])


@pytest.mark.parametrize("options", ["--kind svm", f"--hidden 16 {NETWORK}", "--init plain.joblib"])
def test_a_rare_class_does_as_well_as_under_a_balanced_logistic_regression(train, options):
    joblib.dump(LogisticRegression().fit(*rare(2000, 0)), "plain.joblib")
    train(options)
    fresh = rare(3000, 1, (0.5, 0.5))
    yardstick = certified_shares(LogisticRegression(class_weight="balanced").fit(*rare(2000, 0)), fresh)
    assert certified_shares("m.onnx", fresh).min() > yardstick.min() - 0.03 > 0.6
    assert certified_shares("plain.joblib", fresh)[1] < 0.2


def test_without_balance_the_rare_class_is_given_up_and_the_report_says_so(train):
    shown = " ".join(train("--kind svm --no-balance").split())
    found = exported()
    assert found["chosen"]["certified_accuracy"] == max(t["certified_accuracy"] for t in found["trials"])
    assert found["chosen"]["per_class"][1]["certified_accuracy"] < 0.2
    assert "misses most rows of 1. Try --balance." in shown


def test_three_classes_are_shown_and_their_mean_decides(train):
    x, y = rare(4000, 0, (0.9, 0.05, 0.05))
    names = np.array(["[b]ok", "stolen", "forged"])
    shown = train("--kind svm --eta 0.1 --penalty norm --steps 300", (x, names[y]))
    found = exported()
    means = [np.mean([own["certified_accuracy"] for own in t["per_class"]]) for t in found["trials"]]
    assert found["chosen"]["mean_certified_accuracy"] == max(means)
    for own in found["chosen"]["per_class"]:
        assert own["n"] == np.ceil((names[y] == own["label"]).sum() / 5)
        assert own["certified_accuracy"] > 0.4
        assert own["label"] in shown


@pytest.mark.parametrize("option", ["--source 1", "--target 0"])
def test_a_class_that_is_not_attacked_need_only_be_right(train, run, option):
    assert "not attacked" in train(f"--kind svm {option}")
    found = exported()
    spared, attacked = found["chosen"]["per_class"]
    assert spared["certified_accuracy"] == spared["clean_accuracy"] > 0.7
    assert attacked["clean_accuracy"] >= attacked["certified_accuracy"] > 0.5
    assert option in found["command"]
    assert run(*shlex.split(found["command"].replace("UNSEEN_DATA", "data.csv"))[1:]).exit_code == 0


def test_a_wrong_class_that_is_no_target_does_not_count_as_certified(train):
    train(f"--kind svm {NETWORK} --target 0", rare(600, 0, (0.4, 0.3, 0.3)))
    assert all(
        own["certified_accuracy"] <= own["clean_accuracy"] for own in exported()["chosen"]["per_class"]
    )


def test_training_follows_a_threat_file(train, workspace):
    (workspace / "threat.toml").write_text("[default]\nbudget = 0\n[features.f0]\nbudget = 20")
    x, y = rare(1000, 0, (0.9, 0.1))
    train("--kind svm --threat threat.toml", (x + np.outer(y, [0, 2, 0]), y))
    assert all(own["certified_accuracy"] > 0.7 for own in exported()["chosen"]["per_class"])


@pytest.mark.parametrize(
    ("cell", "init", "message"),
    [
        ("red", None, "cannot be read as a number"),
        (np.nan, None, "missing"),
        (np.nan, SimpleImputer(), "has no imputer"),
        ("red", make_column_transformer((OneHotEncoder(), ["f0"]), remainder="passthrough"), "encodes"),
    ],
)
def test_text_and_gaps_are_refused(train, cell, init, message):
    x, y = rare(200, 0, (0.5, 0.5))
    table = pd.DataFrame(x)
    table[0] = table[0].where(y == 0) if cell is np.nan else cell
    if init:
        joblib.dump(make_pipeline(init, LogisticRegression()).fit(table.add_prefix("f"), y), "init.joblib")
    assert message in train("--init init.joblib" if init else "--kind svm", (table, y), status=2)


@pytest.mark.parametrize(
    ("sizes", "held"), [((45, 4, 1), (9, 1, 0)), ((50_000, 500), (MOST_VALIDATION - 100, 100))]
)
def test_each_class_gives_its_own_share_of_the_validation_rows(sizes, held):
    y = np.repeat(np.arange(len(sizes)), sizes)
    rows, validation = split(dataset(np.arange(len(y))[:, None], y), 0, by_class=True)
    assert np.array_equal(np.sort(np.r_[rows, validation.stored[:, 0]]), np.arange(len(y)))
    assert tuple(validation.y.bincount(minlength=len(sizes))) == held


def test_the_shift_is_the_best_for_the_worse_class_among_those_that_tie():
    x, y = rare(400, 0, (0.9, 0.1))
    start, threat = from_model(mlp([[[1, 0.5, 0]]], [np.array([-4.0])])), Threat("inf", 0.25, 3)
    net = level_classes(start, dataset(x, y), torch.arange(400), threat, ())

    def shares(bias):
        robust = (2 * y - 1) * (x @ [1, 0.5, 0] + bias) > 0.25 * 1.5
        return robust[y == 0].mean(), robust[y == 1].mean()

    grid = np.array([shares(bias) for bias in np.linspace(-4, 2, 3000)])
    best = grid[grid.mean(1).argmax()]
    tied = grid.mean(1) >= best.mean() - np.sqrt((best * (1 - best) / np.bincount(y)).sum())
    assert min(shares(float(net.biases[0]))) == grid[tied].min(1).max()


def test_only_two_unequal_classes_are_shifted():
    assert has_rare_class(torch.tensor([0, 0, 0, 1]), 2)
    assert not any(
        has_rare_class(torch.tensor(y), k) for y, k in [([0, 0, 1], 2), ([0, 0], 2), ([0] * 9 + [1], 3)]
    )
