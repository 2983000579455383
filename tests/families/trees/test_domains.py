"""Trees behind a step that has no value for some cells, against the pipeline's own `predict`."""

import joblib
import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer, PowerTransformer

import advaudit
from tests.families.trees.test_search import verdicts

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
EPS = 0.3
LOG, BOX_COX = FunctionTransformer(np.log), PowerTransformer("box-cox")
FOREST, BOOSTING = RandomForestClassifier(5, random_state=0), GradientBoostingClassifier(n_estimators=5)
BINS = KBinsDiscretizer(8, encode="ordinal", strategy="uniform")
# The steps, and whether they raise an error below zero. The others take such a cell as missing.
PIPELINES = {
    "Box-Cox": ((BOX_COX, FOREST), True),
    "Box-Cox, imputed": ((BOX_COX, SimpleImputer(), FOREST), True),
    "logarithm, boosting": ((LOG, BOOSTING), True),
    "imputed, logarithm, boosting": ((SimpleImputer(), LOG, BOOSTING), True),
    "logarithm, bins": ((LOG, BINS, FOREST), True),
    "logarithm, forest": ((LOG, FOREST), False),
    "logarithm, imputed": ((LOG, SimpleImputer(strategy="constant", fill_value=3), BOOSTING), False),
    "root, indicator": ((FunctionTransformer(np.sqrt), SimpleImputer(add_indicator=True), FOREST), False),
}


def fitted(name, folder):
    random, (steps, raises) = np.random.default_rng(0), PIPELINES[name]
    x = np.exp(random.normal(-0.5, 1, (240, 1)))
    y = (x[:, 0] > 1).astype(int)
    if "indicator" in name:
        x[40:60], y[40:60] = np.nan, 1
    pipeline = make_pipeline(*steps).fit(x[40:], y[40:])
    joblib.dump(pipeline, folder / "model.joblib")
    return pipeline, folder / "model.joblib", x[:40], y[:40], raises


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", PIPELINES)
def test_verdicts_beside_the_end_of_a_domain(name, dtype, tmp_path):
    pipeline, path, x, y, raises = fitted(name, tmp_path)
    x = x.astype(dtype)
    points = x + np.linspace(-EPS, EPS, 601)
    fails = raises & (points <= 0)
    labels = pipeline.predict(np.where(fails, x, points).reshape(-1, 1)).reshape(points.shape)
    cases = [pipeline.predict(x) != y, (labels != y[:, None]).any(1), fails.any(1)]
    truth = "".join(np.select(cases, ["m", "a", "u"], "c"))
    assert {"a", "c"} <= set(truth)
    assert ("u" in truth) == raises
    for model in (path, pipeline):
        report = advaudit.audit(model, (x, y), EPS, norm="inf", keep_examples=True)
        assert verdicts(report) == truth
        witnesses = report.evidence.witnesses
        assert (pipeline.predict(witnesses.x) != witnesses.label).all()
    assert "u" not in verdicts(advaudit.audit(path, (x, y), EPS, norm="inf", clip=(1e-3, 100)))


@pytest.mark.parametrize("shift", [0, 5])
def test_a_radius_ends_with_the_domain(shift, tmp_path):
    pipeline, path, x, y, _ = fitted("Box-Cox", tmp_path)
    normalisation = {"mean": shift, "std": 1} if shift else {}
    radii = advaudit.risk_curve(path, (x + shift, y), [0.1, 2], norm="2", **normalisation).radii
    low = (x[:, 0] < 0.4) & (pipeline.predict(x) == y)
    assert low.any()
    assert (radii.proven <= x[:, 0] + 1e-12).all()
    np.testing.assert_allclose(radii.proven[low], x[low, 0], 1e-6)
    np.testing.assert_allclose(radii.attacked[low], 1 - x[low, 0], atol=0.05)


def test_a_row_outside_the_domain_is_refused(tmp_path):
    _, path, x, y, _ = fitted("Box-Cox", tmp_path)
    x[3] = -1
    with pytest.raises(advaudit.InputError, match="row 3"):
        advaudit.audit(path, (x, y), EPS)


def test_an_imputer_does_not_hide_that_box_cox_fails_before_a_linear_model():
    x = np.exp(np.random.default_rng(0).normal(-0.5, 1, (100, 1)))
    y = (x[:, 0] > 0.4).astype(int)
    pipeline = make_pipeline(BOX_COX, SimpleImputer(), LogisticRegression()).fit(x, y)
    witnesses = advaudit.audit(pipeline, (x, y), 1, norm="inf", keep_examples=True).evidence.witnesses
    assert (pipeline.predict(witnesses.x) != witnesses.label).all()
    assert (witnesses.label == 1).any()
