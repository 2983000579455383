"""The terminal report is short, keeps what a reader must know, and says only what applies."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import advaudit
from advaudit.cli.output import show
from advaudit.report import html, markdown
from advaudit.report.curve_view import curve_view
from advaudit.report.terminal import inspection_view, report_view
from advaudit.report.warnings import near_chance
from advaudit.report.wording.next_step import next_step
from advaudit.results.formatting import bracket
from advaudit.workflows.inspect import run_inspection
from tests.report.cases import digits_report, linear_case

MLP = ("bound", "sample_models/mlp.onnx", "sample_models/digits.npz", "--eps", 0.1, "--max-risk", 0.15)
MOST_LINES = 68
FINE_PRINT = ["By class", "Lemma 1", "Frobenius", "independent draws", "shift risk", "by lipschitz"]


def words(output):
    return " ".join(output.split())


@pytest.fixture
def shown(capsys):
    def as_printed(view):
        show(view)
        return capsys.readouterr().out

    return as_printed


def neighbours():
    """A model that can only be attacked, and data for it."""
    _, (x, y), _ = linear_case(60)
    return KNeighborsClassifier().fit(x[30:], y[30:]), (x[:30], y[:30])


def test_the_report_of_a_small_mlp_is_short_and_has_every_term(run):
    output = run(*MLP, "--json", "audit.json").stdout
    report = json.loads(Path("audit.json").read_text())
    assert len(output.splitlines()) <= 52
    assert max(map(len, output.splitlines())) <= 80
    needed = [
        "T1",
        "T2",
        "T3",
        "T4",
        "T5",
        "Uniform bound",
        "class selection",
        "rigorous total",
        "λ⁺ is",
        "Gate passed",
    ]
    needed += [f"{layer['spectral_norm']:.4g}" for layer in report["model"]["layers"]]
    needed += ["Class 8 is much worse", "Clean accuracy", "Features run from 0 to 1", "--verbose"]
    assert [part for part in needed if part not in words(output)] == []
    assert [part for part in FINE_PRINT if part in words(output)] == []
    assert output.splitlines()[-1].startswith("Result: ")


def test_verbose_comes_from_the_flag_or_the_configuration(run):
    Path("loud.toml").write_text("verbose = true")
    quick = (*MLP, "--effort", "theory")
    for flags in (["--verbose"], ["--config", "loud.toml"]):
        output = words(run(*quick, *flags).stdout)
        assert [part for part in FINE_PRINT if part not in output] == []
    assert "Lemma 1" not in run(*quick, "--config", "loud.toml", "--no-verbose").stdout
    curve = ("curve", "sample_models/svm.pkl", "sample_models/digits.npz", "--eps", 0.1, "--limit", 20)
    assert "independent draws" in words(run(*curve, "-v").stdout)
    assert "independent draws" not in words(run(*curve).stdout)


def test_the_exports_keep_the_fine_print():
    for page in (markdown.render(digits_report()), html.render(digits_report())):
        assert [part for part in FINE_PRINT if part not in words(page)] == []


def test_a_table_with_a_failed_gate_and_examples_fits(shown):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(18, 80, 900), "hours": rng.integers(1, 60, 900)})
    y = table.age + table.hours + rng.normal(0, 8, 900) > 110
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(table[600:], y[600:])
    output = shown(report_view(advaudit.audit(model, (table[:600], y[:600]), 3, max_risk=0.01, limit=500)))
    assert len(output.splitlines()) <= MOST_LINES
    needed = ["threshold 0.5", "Gate failed", "is taken for", "advaudit threat", "Risk by class", "500"]
    assert [part for part in needed if part not in words(output)] == []


def test_a_deep_network_is_no_longer_than_a_shallow_one_by_more_than_two_lines(shown):
    _, data, _ = linear_case(20)
    torch.manual_seed(0)
    lengths = []
    for depth in (1, 14):
        hidden = [layer for _ in range(depth) for layer in (torch.nn.Linear(3, 3), torch.nn.ReLU())]
        report = advaudit.audit(
            torch.nn.Sequential(*hidden, torch.nn.Linear(3, 2)), data, 0.1, effort="theory"
        )
        section = shown(report_view(report)).partition("Theorem 1")[2].partition("\n\n")[0]
        lengths.append(len(section.splitlines()))
    assert lengths[1] - lengths[0] <= 2


def test_fixed_columns_and_the_reason_for_no_theorem_are_given_once(shown):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"job": rng.choice(["cook", "vet"], 200), "pay": rng.normal(size=200)})
    steps = make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough")
    model = make_pipeline(steps, LogisticRegression()).fit(table[100:], table.pay[100:] > 0)
    report = advaudit.audit(model, (table[:100], table.pay[:100] > 0), 0.3)
    for page in (shown(report_view(report)), shown(report_view(report, verbose=True)), html.render(report)):
        assert words(page).count("These columns stay fixed: job") == 1
        assert words(page).count(report.theorem1.reason) == 1


def test_copied_rows_and_a_withheld_claim_stay_in_view(shown):
    model, (x, y), _ = linear_case(50)
    copied = advaudit.audit(model, (np.tile(x, (4, 1)), np.tile(y, 4)), 0.1)
    for report in (copied, advaudit.audit(model, (x, y), 0.1, training_data=True)):
        assert report.data.notes
        assert all(note in words(shown(report_view(report))) for note in report.data.notes)


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        ({"target": "8"}, "leads to a target class", "proven correct"),
        ({"self_label": True}, "keep its answer", "proven correct"),
        ({"effort": "attack"}, "no proof was tried", "neither a proof"),
        ({"effort": "theory"}, "runs no search", "neither a proof"),
    ],
)
def test_the_verdicts_are_explained_by_what_was_asked(shown, options, said, unsaid):
    report = digits_report(limit=20, **options)
    for page in (shown(report_view(report)), markdown.render(report), html.render(report)):
        assert said in words(page) and unsaid not in words(page)


def test_a_refuted_attack_gate_asks_for_another_model_and_not_for_more_data():
    advice = next_step(digits_report(effort="attack", limit=20, eps=0.5, max_attack_risk=0.01))
    assert "real" in advice and "--limit" not in advice


def test_a_model_without_proofs_gets_no_band_to_read(shown):
    curve = advaudit.risk_curve(*neighbours(), [0.2], effort="fast")
    output, last = words(shown(curve_view(curve))), curve.points[-1]
    assert f"errors were found on {last.attacked + last.misclassified} of 30 samples" in output
    assert "stays under the band" not in output and "--max-risk" not in output


def test_inspect_says_what_keeps_proofs_away(shown):
    found = run_inspection(neighbours()[0], None, False, lambda _: None)
    assert found.model.why_no_proofs in words(shown(inspection_view(found)))


def test_advice_on_low_accuracy_fits_the_data():
    of_tables, of_images = (near_chance([50, 50], [25, 25], images) for images in (False, True))
    assert "--preprocess" in of_tables and "--layout" not in of_tables
    assert "--layout" in of_images and "--preprocess" not in of_images


def test_equal_bounds_are_one_number():
    assert (bracket(0, 0), bracket(1, 2)) == ("0", "between 1 and 2")


def test_only_a_sum_is_said_to_be_vacuous_by_one_term():
    page = html.render(digits_report())
    assert page.count("On a logarithmic scale") == 2 and page.count("vacuous on its own") == 1


def test_what_keeps_proofs_away_is_said_once(shown):
    report = advaudit.audit(*neighbours(), 0.2, effort="fast")
    assert words(shown(report_view(report))).count(report.model.why_no_proofs) == 1
