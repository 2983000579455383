import csv
import json
import os
import pickle
from collections import Counter
from dataclasses import FrozenInstanceError
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from scipy.stats import binomtest
from sklearn.svm import LinearSVC

import advaudit
from tests.cli import svm
from tests.cli.svm import BOUND, DATA, MODEL, report_of, words


def test_counts_and_interval_match_an_independent_calculation(run):
    report = report_of(run(*BOUND, "--eps", "1/5", "--delta", 0.1, "--json", "-"))
    expected = Counter(svm.verdicts(0.2))
    assert report["samples"] == {"undecided": 0, **expected}
    limits = binomtest(600 - expected["certified"], 600).proportion_ci(0.9, "exact")
    assert report["adversarial_risk"] == pytest.approx({"lower": limits.low, "upper": limits.high})
    assert report["gate"] is None


def test_the_tables_by_class_and_by_method_add_up(run):
    report = report_of(run(*BOUND, "--eps", 0.2, "--json", "-"))
    verdicts, y = svm.verdicts(0.2), svm.load()[2]
    for row in report["per_class"]:
        assert row["n"] == (y == row["label"]).sum()
        assert row["certified"] == (verdicts[y == row["label"]] == "certified").sum()
    for verdict in ("misclassified", "attacked", "certified"):
        decided = sum(row["count"] for row in report["methods"] if row["verdict"] == verdict)
        assert decided == report["samples"][verdict]


def test_samples_of_a_subsample_keep_their_rows_in_the_file(run):
    result = run(*BOUND, "--eps", 0.2, "--limit", 50, "--seed", 3, "--samples", "-")
    rows = list(csv.DictReader(result.stdout.splitlines()))
    model, x, y = svm.load()
    at = [int(row["row"]) for row in rows]
    assert len(set(at)) == 50 and max(at) > 50
    assert [row["verdict"] for row in rows] == svm.verdicts(0.2)[at].tolist()
    assert [int(row["label"]) for row in rows] == y[at].tolist()
    assert [int(row["prediction"]) for row in rows] == model.predict(x[at]).tolist()


@pytest.mark.parametrize("limit, subsampled", [(1, True), (599, True), (600, False), (601, False)])
def test_a_limit_that_leaves_nothing_out_is_no_subsample(workspace, limit, subsampled):
    assert advaudit.audit(MODEL, DATA, 0.1, limit=limit).data.subsampled is subsampled


def test_adversarial_examples_fool_the_original_in_the_datas_shape_and_the_units_of_eps(run):
    model, x, y = svm.load()
    np.savez("images.npz", x=x.reshape(-1, 8, 8) * 16, y=y)
    assert (
        run("bound", MODEL, "images.npz", "--scale", 16, "--eps", 0.2, "--adversarial", "a.npz").exit_code
        == 0
    )
    with np.load("a.npz") as found:
        rows, examples = found["row"], found["x"]
    assert rows.tolist() == np.flatnonzero(svm.verdicts(0.2) == "attacked").tolist()
    assert examples.shape == (len(rows), 8, 8)
    flat = examples.reshape(-1, 64).astype(float)
    assert (np.linalg.norm(flat - x[rows], axis=1) <= 0.2).all()
    assert (model.predict(flat) != y[rows]).all()


def test_the_terminal_report_gives_the_answer_first_and_fits_80_columns(run):
    result = run(*BOUND, "--eps", 0.2, "--max-risk", 0.5, "--verbose")
    order = ["With 95% confidence", "certified", "Gate passed", "Uniform bound", "Theorem 1", "Vacuous, as"]
    order += ["Layers", "Next step"]
    places = [result.stdout.index(part) for part in order]
    assert places == sorted(places)
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert "\x1b" not in result.stdout and not result.stderr
    assert "shift risk" in words(result.stdout)


def test_an_export_on_standard_output_sends_the_report_to_standard_error(run):
    result = run(*BOUND, "--eps", 0.1, "--json", "-")
    assert json.loads(result.stdout)["schema_version"] == 1
    assert "With 95% confidence" in result.stderr


def test_training_data_gets_no_held_out_claim(run):
    result = run(*BOUND, "--eps", 0.1, "--training-data", "--json", "-")
    report = report_of(result)
    assert report["adversarial_risk"] is report["shift_risk"] is None
    assert not report["data"]["held_out"]
    assert "That is the uniform bound" in words(result.stderr)


def test_accuracy_near_chance_is_a_warning(run):
    _, x, y = svm.load()
    np.savez("shuffled.npz", x=x, y=np.random.default_rng(0).permutation(y))
    assert "labels are probably wrong" in words(run("bound", MODEL, "shuffled.npz", "--eps", 0.1).stdout)
    assert "probably wrong" not in words(run(*BOUND, "--eps", 0.1).stdout)


def test_one_wrong_sample_is_no_sign_of_wrong_labels(run):
    model, x, _ = svm.load()
    np.savez("one.npz", x=x[:1], y=(model.predict(x[:1]) + 1) % 10)
    shown = run("bound", MODEL, "one.npz", "--eps", 0.1, "--training-data").stdout
    assert "Warning" not in shown and shown.endswith("errors on 1 of 1 training sample.\n")


def test_always_answering_with_the_commonest_class_is_near_chance():
    x = np.random.default_rng(0).normal(size=(200, 2))
    y = x[:, 0] > 1
    (warning,) = advaudit.audit(LinearSVC().fit(x, y), (x - 50, y), eps=0.1).warnings
    assert "50.0% averaged over the classes" in warning


def test_a_timeout_leaves_a_valid_report_with_open_samples(run):
    arguments = "bound", "sample_models/mlp.pkl", DATA, "--eps", 0.3, "--json", "-"
    report = report_of(run(*arguments, "--effort", "thorough", "--timeout", 1e-3))
    assert report["run"]["stopped"] == "timeout"
    assert report["samples"]["undecided"] > 0 and sum(report["samples"].values()) == 600


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        ("--eps -1", "at least 0"),
        ("--eps nan", "at least 0"),
        ("--eps 1/0", "at least 0"),
        ("--eps 1 --delta 1", "between 0 and 1"),
        ("--eps 1 --max-risk 5", "0.05 for 5%"),
        ("--eps 1 --clip 1 0", "lowest valid value"),
        ("--eps 1 --limit 2.5", "whole number"),
        ("--eps 1 --std 1,0", "above 0"),
        ("--eps 1 --stop-early", "needs a gate"),
        ("--eps 1 --device abacus", "--device abacus"),
        ("--eps 1 --require samples.undecidd<=0", "Did you mean 'samples.undecided'"),
        ("--eps 1 --require model.path<=0", "no number"),
        ("--eps 1 --require samples.undecided<3", "PATH<=V"),
        ("--eps 1 --require samples.undecided<=inf", "not a number"),
        ("--eps 1 --json nowhere/a.json", "no folder nowhere"),
        ("--eps 1 --json sample_models", "a folder"),
        ("--eps 1 --json a --html ./a", "overwrite the output of --json"),
        ("--eps 1 --json - --samples -", "share standard output"),
        ("--eps 1 --labels y.npy --samples y.npy", "overwrite the input"),
        ("", "Missing option '--eps'"),
    ],
)
def test_a_bad_option_is_refused_before_any_file_is_read(run, arguments, complaint):
    result = run("bound", "absent.onnx", "absent.npz", *arguments.split())
    assert result.exit_code == 2 and complaint in result.stderr


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_export_cannot_reach_an_input_through_a_link(run, link):
    before = Path(DATA).read_bytes()
    link(DATA, "alias.npz")
    assert run(*BOUND, "--eps", 0.1, "--adversarial", "alias.npz").exit_code == 2
    assert Path(DATA).read_bytes() == before


def test_an_export_cannot_replace_a_models_external_weights(run):
    model = onnx.load("sample_models/mlp.onnx")
    for tensor in model.graph.initializer:  # only raw data is ever saved apart
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights")
    result = run("inspect", "m.onnx", "--json", "weights")
    assert result.exit_code == 2 and "overwrite the input weights" in result.stderr


def test_bad_input_leaves_an_earlier_export_alone(run):
    Path("report.json").write_text("earlier")
    result = run("bound", MODEL, "absent.npz", "--eps", 0.1, "--json", "report.json")
    assert result.exit_code == 2 and "absent.npz" in result.stderr and "Traceback" not in result.stderr
    assert Path("report.json").read_text() == "earlier"


def test_users_text_stays_text(run):
    model, x, y = svm.load()
    names = ["=1+1", "[red]x[/]", "\x1b[2Jy", "-3", "-2+A1", "@a", ":smile:", "a,b", "+1.5e3", "two\nlines"]
    model.classes_ = np.array(names)
    path = "[bold]m\x1b[0m.pkl"
    Path(path).write_bytes(pickle.dumps(model))
    np.savez("named.npz", x=x, y=model.classes_[y])
    shown = (
        run("bound", path, "named.npz", "--eps", 0.1, "--samples", "s.csv").stdout
        + run("inspect", path).stdout
    )
    assert "\x1b" not in shown
    assert all(text in shown for text in (r"[bold]m\x1b[0m.pkl", "[red]x[/]", ":smile:"))
    with open("s.csv", newline="") as file:
        labels = {row["label"] for row in csv.DictReader(file)}
    assert labels >= {"'=1+1", "-3", "'-2+A1", "'@a", "a,b", "+1.5e3", r"two\nlines"}
    assert "\x1b" not in run("inspect", "\x1b[2J.onnx").stderr


@pytest.mark.skipif(np.__version__ < "2", reason="the sample holds a random generator of NumPy 2")
def test_inspect_gives_the_norms_of_the_weights(run):
    found = report_of(run("inspect", "sample_models/mlp.pkl", "--json", "-"))
    weights = pickle.loads(Path("sample_models/mlp.pkl").read_bytes()).coefs_
    spectral = [np.linalg.norm(weight.astype(float), 2) for weight in weights]
    assert list(found) == ["schema_version", "model", "lipschitz", "facts"]
    assert [layer["spectral_norm"] for layer in found["model"]["layers"]] == pytest.approx(spectral)
    assert found["lipschitz"]["product"] == pytest.approx(np.prod(spectral))


def test_inspect_takes_the_shape_that_a_model_leaves_open(run):
    torch.save(
        torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()),
        "c.pt",
    )
    assert run("inspect", "c.pt", "--input-shape", "1,0").exit_code == 2
    found = report_of(run("inspect", "c.pt", "--input-shape", "1x6x6", "--json", "-"))
    assert found["model"]["input_shape"] == [1, 6, 6]


def test_the_python_function_takes_arrays_of_any_shape_as_options(workspace):
    report = advaudit.audit(MODEL, DATA, 0.1, norm=2.0, mean=np.array(0.0), std=torch.ones(64, 1, 1))
    assert (report.model.mean, report.model.std) == ((0,), (1,) * 64)
    assert report.samples.certified == (svm.verdicts(0.1) == "certified").sum()


def test_the_python_function_gives_the_commands_report(run):
    model, x, y = svm.load()
    report = advaudit.audit(model, (x, y), eps="1/50", norm=np.inf, clip=(0, 1), max_risk=0.5)
    printed = report_of(
        run(*BOUND, "--eps", 0.02, "--norm", "inf", "--clip", 0, 1, "--max-risk", 0.5, "--json", "-")
    )
    for section in ("threat", "samples", "adversarial_risk", "gate", "theorem1"):
        assert report.to_dict()[section] == printed[section]
    for example in report.evidence.examples:
        assert np.array_equal(example.original, x[example.row])
        assert model.predict([example.adversarial])[0] == example.prediction != example.label
    assert report.evidence.examples
    with pytest.raises(FrozenInstanceError):
        report.delta = 0.5


@pytest.mark.parametrize(
    "options",
    [{"eps": -1}, {"eps": None}, {"max_rsk": 0.1}, {"norm": 3}, {"trust_pickle": "false"}, {"config": "a"}],
)
def test_the_python_function_checks_its_options(workspace, options):
    with pytest.raises(advaudit.InputError):
        advaudit.audit(MODEL, DATA, **{"eps": 1} | options)


@pytest.mark.parametrize("suffix, held_out", [("", True), ("_train", False)])
def test_progress_gives_a_risk_interval_for_held_out_data_only(run, monkeypatch, suffix, held_out):
    monkeypatch.setattr("advaudit.cli.progress.LOG_SECONDS", 0)
    _, x, y = svm.load()
    np.savez("rows.npz", **{f"x{suffix}": x, f"y{suffix}": y})
    result = run("bound", MODEL, "rows.npz", "--eps", 0.2, "--clip", 0, 1, "--json", "-")
    assert report_of(result)["data"]["held_out"] is held_out
    lines = [line for line in result.stderr.splitlines() if line.endswith(" open")]
    assert {"risk" in line for line in lines} == {held_out}


def test_a_draw_of_the_first_rows_is_a_subsample_too(workspace):
    model, x, y = svm.load()
    reports = [advaudit.audit(model, (x[:3], y[:3]), 0.1, limit=2, seed=seed) for seed in range(8)]
    assert [0, 1] in [report.evidence.verdicts.row.tolist() for report in reports]
    assert all(report.data.subsampled for report in reports)


def test_the_report_lists_the_feature_scales_of_the_whole_file(workspace):
    _, x, _ = svm.load()
    threat = advaudit.audit(MODEL, DATA, 0.1, feature_scale="std", limit=20).to_dict()["threat"]
    assert threat["feature_scale_factors"] == pytest.approx(x.astype(float).std(0).ravel().tolist())
