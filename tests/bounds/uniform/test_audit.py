"""The uniform bound in an audit: what it pays for, its gate, and its place in the report."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import advaudit
from advaudit.bounds.uniform.best import with_counts
from advaudit.compare import compare
from advaudit.report import html, junit, markdown
from advaudit.results.counts import Counts
from advaudit.results.formatting import percent
from tests.bounds.uniform.test_coverage import gaussians, uniform

X, Y = gaussians(0, 1000, 3, 2)
LINEAR = LogisticRegression().fit(X, Y)


def audit(model=LINEAR, eps=0.1, data=(X, Y), **options):
    return advaudit.audit(model, data, eps, training_data=True, **options)


def test_it_opens_the_report_on_training_data():
    report = audit()
    sentence = f"at most {percent(report.uniform_bound.upper, 'up')} of new inputs"
    assert report.adversarial_risk is None
    assert not report.uniform_bound.vacuous
    for renderer in (html, junit, markdown):
        assert sentence in re.sub(
            r"\\|</?(span|strong|em|b)\b[^>]*>", "", " ".join(str(renderer.render(report)).split())
        )


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize(("limit", "failure"), [(0.5, None), (0.1, "too little data"), (0.01, "refuted")])
def test_the_gate(limit, failure, stop_early):
    (check,) = audit(max_uniform_risk=limit, stop_early=stop_early).gate.checks
    assert (check.path, check.failure) == ("uniform_bound.upper", failure)


def test_a_gate_on_occam_waits_for_the_proofs():
    data = gaussians(0, 8000, 2, 2)
    model = make_pipeline(PCA(), SVC(C=1e3)).fit([[-2, 0], [2, 0.1], [-3, 1]], [0, 1, 0])
    early = audit(model, 0.5, data, max_uniform_risk=0.45, stop_early=True)
    assert early.gate.passed
    assert early.uniform_bound.method == "occam"
    assert "projection" in early.uniform_bound.reason
    limit = audit(model, 0.5, data).uniform_bound.upper
    assert audit(model, 0.5, data, max_uniform_risk=limit, stop_early=True).gate.passed
    assert (
        audit(model, 0.5, data, max_uniform_risk=limit, effort="theory").gate.checks[0].failure == "unproven"
    )


def test_a_vacuous_bound_says_when_it_would_not_be():
    x, y = gaussians(0, 40, 2, 5)
    model = DecisionTreeClassifier(max_depth=1).fit(x, y)
    bound = uniform(model, x, y, 0.01, effort="fast")
    assert (bound.upper, bound.vacuous, bound.occam.empirical) == (1, True, 0)
    for n, vacuous in ((bound.samples_needed * 9 // 10, True), (bound.samples_needed, False)):
        assert uniform(model, *gaussians(1, n, 2, 9), 0.01, effort="fast").vacuous == vacuous


def test_labels_from_the_model_skip_both_uniform_bounds():
    report = audit(self_label=True, max_uniform_risk=1, max_bound=1e300)
    assert [check.failure for check in report.gate.checks] == ["missing", "missing"]
    assert all("--self-label" in check.explanation for check in report.gate.checks)


@pytest.mark.parametrize(
    ("model", "effort"), [(KNeighborsClassifier().fit(X, Y), "fast"), (LINEAR, "attack")]
)
def test_without_proofs_it_is_one(model, effort):
    report = audit(model, effort=effort, limit=20, max_uniform_risk=0.99)
    assert (report.uniform_bound.upper, report.uniform_bound.method, report.gate.passed) == (1, None, False)


def test_occam_counts_all_that_the_classifier_and_the_threat_hold():
    def bits(model=LINEAR, **options):
        return uniform(model, X, Y, 0.1, **options).occam.bits

    plain = bits()
    assert plain > 4 * 64
    assert bits(mean=X.mean(0).tolist(), std=X.std(0).tolist()) > plain + 5 * 50
    assert bits(feature_scale="std") > plain + 3 * 50
    assert bits(threshold=0.4321987654321) > plain
    assert bits(make_pipeline(QuantileTransformer(n_quantiles=50), LogisticRegression()).fit(X, Y)) > 150 * 64


def test_the_margin_is_that_of_the_real_threshold():
    moved = audit(threshold=0.9999)
    assert moved.uniform_bound.margin.upper > moved.samples.errors / len(Y) > audit().uniform_bound.upper


def test_choosing_classes_has_a_price_and_a_limit_leaves_fewer_rows():
    x, y = gaussians(0, 900, 3, 4, 3)
    model = LogisticRegression().fit(x, y)
    for choice in ({"source": [0]}, {"target": [0]}):
        bound = uniform(model, x, y, 0.1, **choice)
        assert bound.margin.n + bound.margin.prior_rows == ((y == 0) == ("source" in choice)).sum()
        assert bound.upper < 0.7
    alone, chosen = uniform(model, x[y == 0], y[y == 0], 0.1), uniform(model, x, y, 0.1, source=[0])
    assert chosen.margin.upper > alone.margin.upper
    assert uniform(model, x, y, 0.1, limit=100).occam.n == 100


def test_rounding_that_swamps_the_margin_leaves_no_bound():
    def bound(dtype):
        model = torch.nn.Linear(3, 1).to(dtype)
        model.weight.data, model.bias.data = (
            torch.tensor(v, dtype=dtype) for v in ([[1.0, 0, 0]], [-(2.0**25)])
        )
        return uniform(model, X + 2.0**25, Y, 0.1)

    assert bound(torch.float64).upper < 0.4
    assert bound(torch.float32).margin.upper == 1


def test_it_is_never_below_the_errors_that_were_witnessed():
    bound = replace(audit().uniform_bound, occam=None)
    assert with_counts(bound, Counts(100, 700, 200, 0), None).upper == 0.8


@pytest.mark.parametrize("x", [np.ones((50, 3)), X[:50] * 1e150, X[:5], X[:50] * 1e-200])
def test_degenerate_rows_get_a_valid_answer(x):
    report = audit(data=(x, Y[: len(x)]), effort="theory")
    assert report.samples.errors / len(x) <= report.uniform_bound.upper <= 1


def test_a_report_without_the_field_still_compares():
    new = advaudit.audit(LINEAR, (X, Y), 0.1).to_dict()
    old = {name: value for name, value in new.items() if name != "uniform_bound"}
    change = compare(old, new).changes["uniform_bound.upper"]
    assert (change.old, change.new) == (None, new["uniform_bound"]["upper"])
