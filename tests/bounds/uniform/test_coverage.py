"""The uniform bound against risks that are known, and its ingredients against direct computation."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.special import ndtr, rel_entr
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import advaudit
from advaudit.bounds.uniform import margin
from advaudit.bounds.uniform.code import Code, entries_bits, integer_bits
from advaudit.bounds.uniform.features import KernelMap, LinearMap
from advaudit.bounds.uniform.kl import integer_price, samples_needed, upper_limit
from advaudit.bounds.uniform.posterior import Geometry
from advaudit.families.registry import family_of
from advaudit.options import DataOptions
from advaudit.readers.inputs import load
from advaudit.readers.threat import make_threat
from advaudit.results.uniform import KlTerms

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def gaussians(seed, n, dim, gap, classes=2):
    """Unit Gaussians. Two classes lie at ±gap on the first axis, and more at gap on an axis each."""
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=n)
    means = np.outer([-1, 1], np.eye(dim)[0]) if classes == 2 else np.eye(dim)[:classes]
    return rng.normal(size=(n, dim)) + gap * means[y], y


def uniform(model, x, y, eps, **options):
    return advaudit.audit(
        model, (x, y), eps, training_data=True, **{"effort": "theory"} | options
    ).uniform_bound


def linear_risk(model, gap, eps, dual):
    w, b = model.coef_.ravel(), model.intercept_[0]
    reach = eps * np.linalg.norm(w, dual)
    return sum(ndtr((reach - gap * w[0] - sign * b) / np.linalg.norm(w)) for sign in (-1, 1)) / 2


@pytest.mark.parametrize(
    ("n", "dim", "gap", "eps", "norm", "ceiling"),
    [
        (60, 50, 3, 0.1, "2", 1),
        (200, 150, 2, 0, "2", 1),
        (300, 10, 3, 0.3, "inf", 0.7),
        (5000, 2, 2, 1, "2", 0.4),
    ],
)
def test_covers_the_exact_risk_of_linear_models(n, dim, gap, eps, norm, ceiling):
    for seed in range(8):
        x, y = gaussians(seed, n, dim, gap)
        model = RidgeClassifier(1e-6).fit(x, y)  # it interpolates when it can
        bound = uniform(model, x, y, eps, norm=norm, delta=0.5)
        assert linear_risk(model, gap, eps, 2 if norm == "2" else 1) <= bound.upper <= ceiling


def test_covers_the_best_of_many_models_on_labels_that_are_noise():
    for seed in range(5):
        x, y = gaussians(seed, 40, 3, 0)
        model = RidgeClassifier().fit(x, y)
        tried = np.random.default_rng(seed).normal(size=(5000, 3))
        model.coef_ = tried[((x @ tried.T > 0) == y[:, None]).sum(0).argmax()].reshape(model.coef_.shape)
        assert uniform(model, x, y, 0, delta=0.5).upper >= 0.5


@pytest.mark.parametrize(
    "model",
    [
        RidgeClassifier(1e-9),
        SVC(C=1e6, gamma=5.0),
        make_pipeline(StandardScaler(), SVC(C=1e6)),
        DecisionTreeClassifier(random_state=0),
        MLPClassifier((16,), solver="lbfgs", random_state=0),
    ],
    ids=["linear", "rbf", "scaled rbf", "tree", "mlp"],
)
@pytest.mark.parametrize("copies", [1, 30])
def test_memorised_random_labels_get_no_bound_below_a_half(model, copies):
    x, y = gaussians(0, 60, 80, 0)
    assert model.fit(x, y).score(x, y) == 1
    bound = uniform(model, np.tile(x, (copies, 1)), np.tile(y, copies), 1e-6, delta=0.5)
    assert bound.upper >= 0.5
    assert bound.occam.n == 60


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (SVC(C=2, gamma=0.3), 2),
        (make_pipeline(StandardScaler(), SVC()), 2),
        (SVC(), 3),
        (SVC(kernel="linear"), 3),
        (LogisticRegression(), 4),
    ],
    ids=["rbf", "scaled rbf", "rbf votes", "linear votes", "arg-max"],
)
def test_covers_an_attack_on_fresh_samples(model, classes):
    x, y = gaussians(0, 2000, 4, 2.5 if classes == 2 else 4.5, classes)
    fresh, labels = gaussians(1, 4000, 4, 2.5 if classes == 2 else 4.5, classes)
    bound, errors = uniform(model.fit(x, y), x, y, 0.1), np.zeros(len(labels), bool)
    for step in 0.1 * np.r_[np.eye(4), -np.eye(4)]:
        errors |= model.predict(fresh + step) != labels
    assert errors.mean() < bound.margin.upper < 0.8


def test_occam_covers_a_stump_whose_risk_is_known():
    x, y = gaussians(0, 20000, 2, 1.5)
    model = DecisionTreeClassifier(max_depth=1).fit(x, y)
    cut, bound = model.tree_.threshold[0], uniform(model, x, y, 0.2, norm="inf", effort="fast")
    risk = (ndtr(cut + 0.2 - 1.5) + ndtr(-cut + 0.2 - 1.5)) / 2
    assert bound.method == "occam"
    assert risk < bound.upper < risk + 0.15


def _read(model, x, y, eps):
    classifier, data = load(model, (x, y), DataOptions())
    return family_of(classifier), make_threat(data, "2", eps)


@pytest.mark.parametrize("scaled", [False, True])
def test_the_kernel_norm_is_that_of_the_model_in_the_rounded_kernel(scaled):
    x, y = gaussians(0, 100, 3, 1)
    x *= [1, 3, 0.5]
    svm = SVC(gamma=0.4)
    model = (make_pipeline(StandardScaler(), svm) if scaled else svm).fit(x, y)
    family, threat = _read(model, x, y, 0.1)
    mapping = KernelMap(family.model.function, family.lipschitz, family.model.rule, threat, x.copy())
    mapping.choose_bias(0.1)
    square = (svm.dual_coef_ @ rbf_kernel(svm.support_vectors_, gamma=0.4) @ svm.dual_coef_.T).item()
    widest = 0.4 / x.var(0).min() if scaled else 0.4
    assert mapping.fall == pytest.approx(math.sqrt(square * (2 - 2 * math.exp(-widest * 0.01))), rel=1e-6)
    assert square <= mapping.weight_square <= 1.14 * square
    # No function with these values on the rows has a smaller norm than their interpolant.
    scores, gram = model.decision_function(x), mapping.gram(100)
    total = mapping.weight_square + scores[: mapping.centre_rows].mean() ** 2 / mapping.bias_square
    assert 0.8 * total < scores @ np.linalg.solve(gram + 1e-9 * np.eye(100), scores) <= total
    assert mapping.squares(x.copy()) == pytest.approx(gram.diagonal())


@pytest.mark.parametrize(("dim", "classes", "spread"), [(5, 2, 2), (5, 3, 100), (70, 2, 3)])
@pytest.mark.parametrize("power", [0.0, 0.7])
def test_the_whitened_norm_and_the_prior_match_explicit_features(dim, classes, spread, power, monkeypatch):
    monkeypatch.setattr("advaudit.bounds.uniform.features._POWERS", np.array([power]))
    x, y = gaussians(0, 150, dim, 2, classes)
    x = x * np.geomspace(1, spread, dim) + 3
    model = LogisticRegression().fit(x, y)
    family, threat = _read(model, x, y, 0.1)
    rule, scores = family.model.rule, family.model.function.forward(torch.from_numpy(x)).numpy()
    mapping = LinearMap(family.model.function, rule, threat, x.copy(), x)
    geometry = margin._geometry(mapping, rule, scores, torch.from_numpy(y), 0, 0)
    scores, gram = scores - scores.mean(1, keepdims=True) * (classes > 2), mapping.gram(150)
    values, vectors = np.linalg.eigh(gram)
    features = vectors[:, -dim - 1 :] * np.sqrt(values[-dim - 1 :])
    theta = np.linalg.lstsq(features, scores, rcond=None)[0]
    prior = features.T @ margin.prior_coefficients(gram, rule.rows(torch.from_numpy(y)).sum(1).numpy())
    assert mapping.squares(x.copy()) == pytest.approx(gram.diagonal())
    assert geometry.square == pytest.approx(np.square(theta).sum(), rel=1e-6)
    assert geometry.along == pytest.approx((theta * prior).sum() / np.linalg.norm(prior), rel=1e-2)


def test_the_expected_loss_is_that_of_a_sampled_posterior():
    theta, features = np.array([1.0, -2.0]), np.array([[0.5, -0.1], [2.0, 0.3], [-1.0, 0.0], [0.3, 0.0]])
    posterior = Geometry(5.0, 2.0, 1.0, 0.3).posteriors(np.asarray(2.0), np.asarray(0.5))
    lengths = np.linalg.norm(features, axis=1)
    drawn = 2 * theta + np.random.default_rng(0).normal(size=(200_000, 2))
    sampled = (drawn @ features.T <= posterior.threshold + 0.5 * lengths).mean(0)
    losses = posterior.losses((features @ theta)[:, None], lengths)
    assert losses == pytest.approx(sampled, abs=0.005)
    assert losses[3] >= ndtr(0.5)  # its margin is exactly what the adversary can take
    assert posterior.divergence == pytest.approx((2 * 2 - 4) ** 2 / 2 + 2**2 * (5 - 2**2) / 2, rel=1e-3)


@pytest.mark.parametrize(("p", "nats"), [(0, 5), (0.1, 30), (0.6, 200)])
def test_the_inverse_of_kl(p, nats):
    root = brentq(lambda q: rel_entr(p, q) + rel_entr(1 - p, 1 - q) - nats / 100, p + 1e-9, 1 - 1e-12)
    assert root <= upper_limit(KlTerms(p, nats), 100) < root + 1e-9
    assert samples_needed([KlTerms(p, nats)], root) == pytest.approx(100)


def test_prices_and_lengths_obey_krafts_inequality():
    numbers = range(-3000, 3000)
    assert sum(math.exp(-integer_price(j)) for j in numbers) <= 1
    assert sum(2.0 ** -integer_bits(j) for j in numbers) <= 1
    assert sum(2.0 ** -entries_bits(np.array(row) - 2) for row in np.ndindex(5, 5, 5, 5)) <= 1
    values = [
        None,
        True,
        False,
        *range(-99, 99),
        *(j / 10 for j in range(-99, 99)),
        "",
        "1",
        "relu",
        (),
        (None,),
    ]
    assert sum(2.0 ** -Code().length(value) for value in values) <= 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_weights_cost_all_their_bits_once(dtype):
    weights, code = np.random.default_rng(0).normal(size=1000).astype(dtype).astype(np.float64), Code()
    assert 0 < code.length(weights) - 8000 * np.dtype(dtype).itemsize < 50
    assert code.length(weights.copy()) < 10
    assert code.length(np.r_[weights[:-1], 0.0]) > 30000
