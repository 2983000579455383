"""Verdicts on pipelines against a dense search with scikit-learn's own predict."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    PowerTransformer,
    QuantileTransformer,
    StandardScaler,
)
from sklearn.svm import SVC, LinearSVC

import advaudit
from advaudit.compare import compare

pytestmark = pytest.mark.filterwarnings("ignore")
NUMBERS, ROWS, EPS = ["a", "b"], 24, 0.6
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"a": RANDOM.uniform(1, 6, 200), "b": RANDOM.uniform(1, 6, 200), "town": RANDOM.choice(list("xyz"), 200)}
)
SIGNAL = np.log(TABLE.a) * 3 - TABLE.b + (TABLE.town == "x") + RANDOM.normal(size=200) / 2
TABLE.loc[::9, "b"] = np.nan
STEPS = {
    "affine": StandardScaler,
    "pca": lambda: PCA(whiten=True),
    "log": lambda: FunctionTransformer(np.log),
    "twice": lambda: make_union(PowerTransformer(), StandardScaler()),
    "quantile": lambda: QuantileTransformer(n_quantiles=9, output_distribution="normal"),
    "bins": lambda: KBinsDiscretizer(7),
}
MODELS = {
    "linear": LogisticRegression,
    "mlp": lambda: MLPClassifier((6,), solver="lbfgs", max_iter=30, random_state=0, alpha=0.3),
    "rbf": lambda: SVC(gamma=0.3),
    "votes": lambda: SVC(kernel="linear"),
}


def pipeline(step, model):
    numbers = make_pipeline(SimpleImputer(), STEPS[step]())
    return make_pipeline(make_column_transformer((numbers, NUMBERS), (OneHotEncoder(), ["town"])), model)


def errs_somewhere(model, table, y, moves):
    tried = table.loc[table.index.repeat(len(moves))].reset_index(drop=True)
    tried[NUMBERS] += np.tile(moves, (len(table), 1))
    return (model.predict(tried).reshape(len(table), -1) != np.asarray(y)[:, None]).any(1)


def audited(model, source, table, y, eps, norm, moves, **options):
    """The verdicts, once each has been held against the library."""
    report = advaudit.audit(source, table.assign(label=y), eps, norm=norm, keep_examples=True, **options)
    found, witnesses = report.evidence.verdicts, report.evidence.witnesses
    verdicts = np.array(found.verdict_names)[found.verdict]
    moves = moves[np.linalg.norm(moves, float(norm), axis=1) <= eps]
    assert not (errs_somewhere(model, table, y, moves) & (verdicts == "certified")).any()
    attacked = table.iloc[witnesses.row].copy()
    change = np.nan_to_num(np.asarray(witnesses.x[:, :2], float) - attacked[NUMBERS].to_numpy())
    assert (np.linalg.norm(change, float(norm), axis=1) <= eps).all()
    attacked[NUMBERS] = np.asarray(witnesses.x[:, :2], float)
    assert (model.predict(attacked) != np.asarray(y)[witnesses.row]).all()
    assert {"attacked", "certified"} <= set(verdicts)
    return verdicts


def grid(values):
    return np.stack(np.meshgrid(values, values), -1).reshape(-1, 2)


@pytest.mark.parametrize(
    ("step", "kind", "norm"),
    [
        ("affine", "linear", "2"),
        ("affine", "mlp", "1"),
        ("affine", "rbf", "2"),
        ("pca", "votes", "inf"),
        ("log", "linear", "1"),
        ("log", "mlp", "2"),
        ("log", "rbf", "inf"),
        ("twice", "linear", "inf"),
        ("quantile", "linear", "2"),
        ("quantile", "mlp", "inf"),
        ("bins", "linear", "inf"),
        ("bins", "linear", "2"),
        ("bins", "mlp", "1"),
        ("bins", "rbf", "inf"),
    ],
)
def test_every_sample_is_decided_as_the_library_runs(step, kind, norm, tmp_path):
    y = np.digitize(SIGNAL, [-1, 1] if kind == "votes" else [0])
    model = pipeline(step, MODELS[kind]()).fit(TABLE, y)
    joblib.dump(model, path := tmp_path / "model.joblib")
    verdicts = audited(model, path, TABLE[:ROWS], y[:ROWS], EPS, norm, grid(np.linspace(-EPS, EPS, 31)))
    assert "undecided" not in verdicts


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_calibrated_folds_with_their_own_preprocessing(method):
    y = np.digitize(SIGNAL, [0])
    model = CalibratedClassifierCV(pipeline("log", LinearSVC()), method=method, cv=3).fit(TABLE, y)
    verdicts = audited(model, model, TABLE[:ROWS], y[:ROWS], EPS, "inf", grid(np.linspace(-EPS, EPS, 21)))
    assert "undecided" not in verdicts


@pytest.mark.parametrize(("step", "norm"), [("quantile", "inf"), ("bins", "1"), ("log", "2")])
def test_whole_numbers_agree_with_enumeration(step, norm):
    table, y = TABLE.round({"a": 0, "b": 0}), np.digitize(SIGNAL, [0])
    table[NUMBERS] += 3
    model, moves = pipeline(step, LogisticRegression()).fit(table, y), grid([-1.0, 0.0, 1.0])
    threat = {"features": {name: {"integer": True} for name in NUMBERS}}
    verdicts = audited(model, model, table[:ROWS], y[:ROWS], 1.2, norm, moves, threat=threat)
    truth = errs_somewhere(
        model, table[:ROWS], y[:ROWS], moves[np.linalg.norm(moves, float(norm), axis=1) <= 1.2]
    )
    assert ((verdicts == "certified") == ~truth).all() and "undecided" not in verdicts


def test_a_sample_that_may_leave_a_steps_domain_is_not_certified():
    x = np.linspace(0, 9, 40)[:, None]
    model = make_pipeline(FunctionTransformer(np.sqrt), LogisticRegression()).fit(x, x[:, 0] > 6)
    data = x[:2], np.zeros(2, bool)
    assert advaudit.audit(model, data, 0.1).samples.undecided == 1
    assert advaudit.audit(model, data, 0.1, clip=(0, 9)).samples.certified == 2


def test_an_imputer_keeps_theorem_1_until_a_cell_is_missing():
    x, y = TABLE[NUMBERS].to_numpy(), np.digitize(SIGNAL, [0])
    model = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression()).fit(x, y)
    whole = ~np.isnan(x).any(1)
    complete, gaps = (advaudit.audit(model, (x[rows], y[rows]), EPS) for rows in (whole, slice(None)))
    assert complete.lipschitz.upper and gaps.lipschitz.reason
    assert (gaps.evidence.verdicts.verdict[whole] == complete.evidence.verdicts.verdict).all()


def test_proofs_on_float32_data_cover_steps_in_float32():
    x = np.array([[0.0], [0.1], [0.2], [0.3]])
    model = make_pipeline(KBinsDiscretizer(3, strategy="uniform"), LogisticRegression(C=99)).fit(
        x, x[:, 0] > 0.15
    )
    edge = model[0].bin_edges_[0][2]
    # Just short of the edge in float64, where the nearest float32 is past it.
    eps, data = edge - 0.125 - 1e-10, np.float32([[0.125]])
    assert model.predict(np.float32([[0.125 + eps]])) != model.predict([[0.125 + eps]])
    assert advaudit.audit(model, (data.astype(float), [False]), eps).samples.certified == 1
    assert advaudit.audit(model, (data, [False]), eps).samples.certified == 0


def test_a_logarithm_is_attacked_at_the_end_of_its_domain():
    x = np.linspace(0, 9, 40)[:, None]
    model = make_pipeline(FunctionTransformer(np.log1p), LogisticRegression()).fit(x, x[:, 0] > 6)
    model[1].intercept_[:] = 20 * model[1].coef_[0]  # it changes its answer only within e⁻²⁰ of −1
    assert advaudit.audit(model, (x[:3], [True] * 3), 2).samples.attacked == 3


def test_mean_and_std_come_before_the_steps():
    x, y = TABLE[NUMBERS].fillna(3).to_numpy(), np.digitize(SIGNAL, [0])
    model = make_pipeline(PowerTransformer(), LogisticRegression()).fit(x, y)
    plain = advaudit.audit(model, (x, y), EPS, norm="inf")
    assert advaudit.audit(model, (4 * x + 1, y), 4 * EPS, norm="inf", mean=1, std=4).samples == plain.samples


def test_tied_quantiles_at_exactly_the_budget_are_reached():
    x = RANDOM.integers(0, 6, (200, 2)).astype(float)
    model = make_pipeline(QuantileTransformer(n_quantiles=50), LogisticRegression(C=99)).fit(x, x[:, 0] > 2)
    verdicts = advaudit.audit(model, (x[:40], x[:40, 0] > 2), 1, norm=2).samples
    assert verdicts.undecided == 0 and verdicts.attacked == np.isin(x[:40, 0], [2, 3]).sum()


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int16, np.int8])
def test_one_narrow_column_is_enough_for_proofs_to_cover_its_type(dtype, tmp_path):
    table = pd.DataFrame({"a": np.arange(2, 40).astype(dtype), "b": np.linspace(0, 1, 38)})
    steps = make_column_transformer((FunctionTransformer(np.log), ["a"]), remainder="passthrough")
    model = make_pipeline(steps, LogisticRegression()).fit(table, table.a > 20)
    narrow, wide = np.log(table.a).to_numpy(float), np.log(table.a.to_numpy(float))
    row = int((wide - narrow).argmax())
    model[-1].coef_[:], model[-1].intercept_[:] = [1, 0], -(narrow[row] + wide[row]) / 2
    assert not model.predict(table)[row]
    assert model.predict(table.astype(float))[row]
    joblib.dump(model, path := tmp_path / "model.joblib")
    threat = {"default": {"budget": 0}, "features": {"b": {}}}
    assert (
        advaudit.audit(path, table[row : row + 1].assign(label=True), 0.1, threat=threat).samples.certified
        == 0
    )


@pytest.mark.parametrize("dtype", [bool, np.int8])
def test_a_short_integer_beside_a_logarithm_costs_no_certificate(dtype, tmp_path):
    table = pd.DataFrame({"a": np.linspace(900, 1100, 200), "flag": np.arange(200) % 2})
    logarithm = make_pipeline(FunctionTransformer(np.log), StandardScaler())
    steps = make_column_transformer((logarithm, ["a"]), remainder="passthrough")
    model = make_pipeline(steps, LogisticRegression()).fit(table, table.a > 1000)
    joblib.dump(model, path := tmp_path / "model.joblib")
    threat = {"default": {"budget": 0}, "features": {"a": {}}}
    wide, short = (
        advaudit.audit(path, (rows, table.a > 1000), 5, threat=threat).samples
        for rows in (table, table.astype({"flag": dtype}))
    )
    assert short == wide and not wide.undecided


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("calibrated", [False, True])
def test_trees_that_reject_nan_have_no_verdict_outside_a_step_s_domain(calibrated, live, tmp_path):
    x = np.linspace(0, 10, 60)[:, None]
    y = (x[:, 0] > 5).astype(int)
    model = make_pipeline(FunctionTransformer(np.sqrt), GradientBoostingClassifier(n_estimators=3))
    model = (CalibratedClassifierCV(model, cv=3) if calibrated else model).fit(x, y)
    joblib.dump(model, path := tmp_path / "model.joblib")
    source, data = model if live else path, (np.array([[0.5], [2.0], [9.0]]), np.array([0, 0, 1]))
    assert tuple(advaudit.audit(source, data, 1, effort="fast").samples) == (0, 0, 2, 1)
    assert advaudit.audit(source, data, 1, clip=(0, 10)).samples.certified == 3


@pytest.mark.parametrize("live", [False, True])
def test_none_passes_an_imputer_that_serves_text_and_codes(live, tmp_path):
    table = TABLE[["a"]].assign(town=TABLE.town.astype(object), zone=np.arange(200) % 3)
    table.loc[::4, "town"] = None
    y = (table.town.isna() | (table.a > 5)).to_numpy()
    encode = make_pipeline(
        SimpleImputer(strategy="constant", fill_value="missing"), OneHotEncoder(handle_unknown="ignore")
    )
    steps = make_column_transformer((encode, ["town", "zone"]), remainder="passthrough")
    model = make_pipeline(steps, LogisticRegression(C=100)).fit(table, y)
    joblib.dump(model, path := tmp_path / "model.joblib")
    report = advaudit.audit(model if live else path, table.assign(label=y), 0.1)
    assert (report.evidence.verdicts.prediction == model.predict(table)).all()


def test_compare_notes_another_transformer(tmp_path):
    x, y = TABLE[["a"]].to_numpy(), (SIGNAL > 0).to_numpy()
    model, reports = LogisticRegression().fit(StandardScaler().fit_transform(x), y), []
    for rows in (200, 100):
        joblib.dump(StandardScaler().fit(x[:rows]), path := tmp_path / "scaler.joblib")
        reports.append(advaudit.audit(model, (x, y), 0.1, preprocess=path))
    assert any("--preprocess was" in note for note in compare(*reports).notes)
    assert not any("--preprocess" in note for note in compare(reports[0], reports[0]).notes)


def test_a_pipeline_that_is_only_attacked_may_drop_an_identifier():
    table, y = TABLE.assign(id=[f"u{row}" for row in range(200)]), (SIGNAL > 0).to_numpy()
    model = pipeline("affine", KNeighborsClassifier()).fit(table, y)
    report = advaudit.audit(model, table.assign(label=y)[:ROWS], 0.1, effort="fast")
    assert (report.evidence.verdicts.prediction == model.predict(table[:ROWS])).all()


def test_a_linear_program_is_no_complete_search_of_whole_numbers():
    random = np.random.default_rng(1)
    x = random.integers(0, 5, (60, 12)).astype(float)
    y = (x @ random.normal(size=(12, 3))).argmax(1)
    threat = {"default": {"integer": True}}
    report = advaudit.audit(
        LogisticRegression().fit(x, y), (x, y), 1.9, threat=threat, target=[0], effort="theory"
    )
    assert report.samples.undecided
    assert report.attack_risk is None
