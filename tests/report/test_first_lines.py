import io
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import advaudit
from advaudit.cli.progress import time_left
from advaudit.engine.examples import across_classes
from advaudit.report import examples, markdown, samples
from advaudit.report.wording.answer_text import first_lines
from tests.report.cases import DIGITS, SVM, digits_report, linear_case


def test_accuracy_is_one_line_and_agrees_with_the_closed_form():
    model, data, distance = linear_case(1000)
    line = f"Clean accuracy {model.score(*data):.1%}; robust accuracy {np.mean(distance > 0.2):.1%}"
    assert any(one.startswith(line) for one in first_lines(advaudit.audit(model, data, 0.2)))


def test_a_fraction_is_shown_as_typed(run):
    assert "ε = 2/255 can get" in " ".join(run("bound", SVM, DIGITS, "--eps", "2/255").stdout.split())
    assert " 3/255 " in run("curve", SVM, DIGITS, "--eps", "0.001,3/255", "--limit", 20).stdout


@pytest.mark.parametrize(
    ("norm", "eps", "warned"), [("inf", 8, True), ("inf", 0.99, False), ("2", 7.9, False), ("2", 8.1, True)]
)
def test_a_ball_that_covers_the_valid_range_is_pointed_out(norm, eps, warned):
    report = digits_report(norm=norm, eps=eps, clip=(0, 1), limit=10)  # 64 features, so the diagonal is 8
    assert any(f"--eps {eps}/255" in warning for warning in report.warnings) == warned


def test_examples_come_from_several_classes_of_a_sorted_file():
    assert across_classes(np.array([5, 5, 5, 2, 2, 7]), 4).tolist() == [0, 1, 3, 5]
    stored = np.load(DIGITS)
    x, y = (stored[key] for key in sorted(stored, key=lambda key: -stored[key].ndim))
    report = advaudit.audit(SVM, (x[y.argsort()], np.sort(y)), 1)
    assert len({example.label for example in report.evidence.examples}) == 6


def test_the_export_has_each_examples_prediction_and_distance():
    model, (x, y), _ = linear_case()
    found = np.load(io.BytesIO(samples.render_npz(advaudit.audit(model, (x, y), 0.3, keep_examples=True))))
    assert len(found["row"]) and (found["prediction"] == model.predict(found["x"])).all()
    assert (found["label"] == y[found["row"]]).all()
    assert found["distance"] == pytest.approx(np.linalg.norm(found["x"] - x[found["row"]], axis=1))


def test_an_example_is_a_record_with_text_and_gaps():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"job": rng.choice(["cook", "vet"], 200), "pay": rng.normal(size=200), "age": np.nan}
    )
    table.loc[100:, "age"], y = 1.0, table.pay > 0
    steps = make_column_transformer((OneHotEncoder(), ["job"]), (SimpleImputer(), ["age", "pay"]))
    model = make_pipeline(steps, LogisticRegression()).fit(table[100:], y[100:])
    report = advaudit.audit(model, (table[:100], y[:100]), 0.3, effort="fast")
    shown = examples.show(report)[0]
    cells, row = {cell.name: cell for cell in shown.cells}, table.iloc[shown.example.row]
    assert cells["job"][1:] == (row.job, row.job, "") and cells["age"].before == "missing"
    assert float(cells["pay"].before) == pytest.approx(row.pay, rel=1e-3) and cells["pay"].change
    page = markdown.render(report)
    assert "These columns stay fixed: job" in page and "threshold" in page and "advaudit train" not in page


def test_a_notebook_gets_a_short_repr_and_escaped_html():
    report, curve = digits_report(), advaudit.risk_curve(SVM, DIGITS, [0.1], limit=20)
    for result in (report, curve):
        assert len(repr(result)) < 140
        page = pickle.loads(pickle.dumps(replace(result, warnings=("<b>",))))._repr_html_()
        assert "<table>" in page and "&lt;b&gt;" in page and "<b>" not in page


def test_only_an_effort_that_adds_work_is_advised():
    assert digits_report().run.next_effort is None
    assert (
        advaudit.audit(SVM.with_name("mlp.pkl"), DIGITS, 0.3, effort="theory").run.next_effort == "standard"
    )


def test_the_time_left_follows_the_pace():
    assert "about 30 s left" in time_left(10, 0.25) and "about 15 min left" in time_left(100, 0.1)
    assert time_left(1, 0.5) == time_left(10, 0) == ""
