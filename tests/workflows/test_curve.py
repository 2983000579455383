import csv
import io
import json
import math
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import numpy as np
import pytest
from matplotlib.image import imread
from rich.console import Console
from scipy.optimize import linprog

from advaudit import risk_curve
from advaudit.core.verdicts import Control
from advaudit.errors import InputError
from advaudit.gates.conditions import SCHEMA_FILE
from advaudit.options import Options
from advaudit.report import charts
from advaudit.report.curve_view import Drawing
from advaudit.report.samples import render_radii
from advaudit.workflows.curve import run_curve
from tests.report.cases import DIGITS, SVM, linear_case

SCHEMA = json.loads(SCHEMA_FILE.read_bytes())
MODEL, DATA, DISTANCE = linear_case()
N = len(DISTANCE)
TAU = math.sqrt(math.log(1 / 0.05) / (2 * N))


def drawing(curve, width=80):
    console = Console(file=io.StringIO(), width=width)
    console.print(Drawing(curve))
    return console.file.getvalue()


def test_the_points_of_a_linear_model_are_exact():
    curve = risk_curve(MODEL, DATA, [0.5, "1/10", 0, 0.5])
    assert [point.eps for point in curve.points] == [0, 0.1, 0.5]
    for point in curve.points:
        broken, wrong = np.sum(point.eps >= DISTANCE), np.sum(DISTANCE == 0)
        assert (point.misclassified, point.attacked, point.certified) == (wrong, broken - wrong, N - broken)
        assert point.risk_upper == pytest.approx(broken / N + TAU)
        bought = -linprog(-np.ones(N), [DISTANCE], [N * point.eps], bounds=(0, 1)).fun
        assert point.shift_risk_upper == pytest.approx(min(1, bought / N + TAU), abs=1e-6)
    assert np.all((curve.radii.proven <= DISTANCE + 1e-12) & (curve.radii.attacked >= DISTANCE - 1e-12))


@pytest.mark.parametrize("limit", [0.15, 0.3, 0.99])
def test_the_claim_is_the_last_eps_that_meets_the_limit(limit):
    curve = risk_curve(MODEL, DATA, max_risk=limit, max_class_risk=1)
    claim = curve.claim
    assert claim.eps == pytest.approx(np.sort(DISTANCE)[math.floor(N * (limit - TAU))], rel=1e-6)
    assert np.mean(claim.eps >= DISTANCE) + TAU <= limit
    assert claim.ceiling is None or claim.ceiling >= claim.eps
    assert curve.gate.passed
    assert len(curve.points) == 10


def test_a_limit_of_one_holds_for_every_eps():
    claim = risk_curve(MODEL, DATA, 0.1, max_risk=1).claim
    assert (claim.unbounded, claim.eps, claim.ceiling) == (True, 0.1, None)


@pytest.mark.parametrize(("limit", "failure"), [(0, "refuted"), (0.06, "too little data")])
def test_a_limit_that_no_eps_meets_says_why(limit, failure):
    curve = risk_curve(MODEL, DATA, 0.1, max_risk=limit)
    (check,) = curve.gate.checks
    assert (curve.claim.eps, curve.gate.passed, check.failure) == (None, False, failure)
    if limit:
        needed = math.ceil(math.log(20) / (2 * (limit - np.mean(DISTANCE == 0)) ** 2))
        assert f"{needed:,} samples" in check.explanation


def test_an_interrupted_curve_passes_no_gate():
    curve = run_curve(MODEL, DATA, [0.1], Options(max_risk=0.9), Control(interrupted=True))
    assert (curve.gate.passed, curve.gate.checks[0].failure) == (False, "interrupted")


@pytest.mark.parametrize("options", [{"eps": []}, {"eps": [0.1, -1]}, {"eps": [None]}, {"max_bound": 1}])
def test_the_function_refuses_what_it_would_ignore(options):
    with pytest.raises(InputError):
        risk_curve(MODEL, DATA, **options)


def test_the_exports_agree_with_each_other_and_with_the_audit(run):
    common = (SVM, DIGITS, "--norm", "inf", "--limit", 200, "--json", "-")
    result = run(
        "curve", *common, "--eps", "0.02,1/20", "--max-risk", 0.3, "--samples", "r.csv", "--plot", "c.PNG"
    )
    assert result.exit_code == 0, result.output
    found = json.loads(result.stdout)
    jsonschema.validate(found, SCHEMA)
    assert found["curve"][0].keys() == SCHEMA["then"]["properties"]["curve"]["items"]["properties"].keys()
    assert max(map(len, result.stderr.splitlines())) <= 80
    assert imread("c.PNG").shape[:2] == (800, 1200)
    rows = list(csv.DictReader(Path("r.csv").read_text().splitlines()))
    assert len(rows) == 200 < max(int(row["row"]) for row in rows)
    for point in found["curve"]:
        assert (
            json.loads(run("bound", *common, "--eps", point["eps"]).stdout)["samples"].items()
            <= point.items()
        )
        assert sum(float(row["proven_radius"]) > point["eps"] for row in rows) == point["certified"]
        broken = sum(float(row["attacked_radius"] or "inf") <= point["eps"] for row in rows)
        assert broken == point["attacked"] + point["misclassified"]


def test_training_data_gets_counts_and_no_claim(run):
    options = ("--training-data", "--eps", 0.1, "--max-risk", 1, "--json", "-", "--plot", "c.svg")
    result = run("curve", SVM, DIGITS, *options)
    found = json.loads(result.stdout)
    jsonschema.validate(found, SCHEMA)
    (point,) = found["curve"]
    assert result.exit_code == 1
    assert point["certified"] > 0
    assert point["risk_upper"] is point["shift_risk_upper"] is found["claim"]["eps"] is None
    for shown in (result.stderr, Path("c.svg").read_text("utf-8")):
        assert "band" not in shown
        assert "shift risk" not in shown


@pytest.mark.parametrize("arguments", [("--plot", "c.pdf"), ("--plot", "no/c.png"), ("--eps", "0.1,,2")])
def test_bad_options_are_refused_before_the_files_are_read(run, arguments):
    result = run("curve", "absent.onnx", "absent.npz", *arguments)
    assert result.exit_code == 2
    assert arguments[0] in result.stderr


def test_the_drawing_has_the_height_of_the_table():
    curve = risk_curve(MODEL, DATA, [0.5, 1])
    last = [line[77] for line in drawing(curve).splitlines()[:15]]
    assert last.count("█") == round(15 * np.mean(DISTANCE <= 1))
    assert last[0] == "•"


@pytest.mark.parametrize("points", [[0], [1e-9], [1e-4, 1e-2, 1], [0, 1e12]])
@pytest.mark.parametrize("width", [30, 80])
def test_any_points_can_be_drawn(points, width):
    lines = drawing(risk_curve(MODEL, DATA, points, max_risk=0.5), width).splitlines()
    assert len(lines[15]) == width - 2
    assert lines[15].count("┬") == len(lines[16].split()) > 0


def test_names_stay_text_in_the_plot_and_the_csv():
    curve = risk_curve(MODEL, DATA, [0.001, 0.01, 1])
    model = replace(curve.model, path="$\\frac$<b>模型\x00\uffff", classes=("=1+1", "a,\nb"))
    curve = replace(curve, model=model)
    words = "".join(ElementTree.fromstring(charts.risk_curve(curve, "svg")).itertext())
    assert "$\\frac$<b>模型\\x00\\uffff" in words
    assert "mathdefault" not in words
    assert {row["label"] for row in csv.DictReader(io.StringIO(render_radii(curve).decode()))} == {
        "'=1+1",
        "a,\\nb",
    }
