import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from scipy.optimize import LinearConstraint, NonlinearConstraint, minimize
from sklearn.datasets import load_breast_cancer
from sklearn.utils.class_weight import compute_sample_weight

from advaudit.core.dataset import Dataset
from advaudit.core.votes import Votes
from advaudit.errors import InputError
from advaudit.families.network.activations import activation
from advaudit.families.network.builder import Builder
from advaudit.families.network.model import MaxPool
from advaudit.readers.models import read_model
from advaudit.threats.threat import Threat
from advaudit.train import descent, svm
from advaudit.train.export import to_onnx
from advaudit.train.features import measure_features
from advaudit.train.mlp import from_model, random_mlp
from advaudit.train.objective import Objective
from advaudit.train.search import ETAS, Candidate, search
from advaudit.train.settings import TrainingSettings, Trial
from advaudit.train.validation import split
from tests.bounds.minimax.models import audit, classifier, mlp, random_weights, tensor


def dataset(x, y):
    return Dataset(np.array(x), torch.as_tensor(y), np.arange(len(y)))


def convex_optimum(x, signs, price, relabelling, shares):
    """min shares·slack + price·t over (w, b, t, slack), as a smooth constrained programme for SLSQP."""
    (n, d), scale = x.shape, x.std(0)
    margins = signs[:, None] * np.column_stack([(x - x.mean(0)) / scale, np.ones(n)])
    cost = np.r_[np.zeros(d + 1), price, shares]
    constraints = [
        LinearConstraint(np.column_stack([margins, np.zeros(n), np.eye(n)]), lb=1),
        NonlinearConstraint(lambda v: v[d + 1] - np.linalg.norm(v[:d] / scale), 0, np.inf),
    ]
    if relabelling:
        constraints.append(
            LinearConstraint(np.column_stack([-2 * margins, np.ones(n), np.zeros((n, n))]), lb=0)
        )
    bounds = [(None, None)] * (d + 1) + [(0, None)] * (n + 1)
    found = minimize(
        lambda v: cost @ v,
        np.full(len(cost), 0.1),
        method="SLSQP",
        jac=lambda _: cost,
        bounds=bounds,
        constraints=constraints,
        options={"maxiter": 500, "ftol": 1e-9},
    )
    assert found.success
    return found.fun


@pytest.mark.parametrize(("raw", "balanced"), [(False, False), (True, False), (False, True)])
@pytest.mark.parametrize(("eta", "penalty"), [(0.01, "corollary"), (0.3, "corollary"), (0.3, "norm")])
def test_svm_reaches_the_optimum_of_an_independent_solver(raw, balanced, eta, penalty):
    x, y = load_breast_cancer(return_X_y=True)
    x, y = x[::9, :6], y[::9]
    x = x if raw else x / x.max(0)
    data, threat = dataset(x, y), Threat("2", 0.1, 6)
    features, objective = measure_features(data, threat), Objective(threat, eta, 1.0, penalty, balanced)
    net = svm.solve(
        random_mlp((), (0, 1), (6,), features.unit, 0), data, torch.arange(len(y)), features, objective
    )

    w, signs = net.weights[0][0].numpy(), 2.0 * y - 1
    margin = signs * (x @ w + float(net.biases[0]))
    slope = max(np.linalg.norm(w), 2 * margin.max() * (penalty == "corollary"))
    shares = compute_sample_weight("balanced" if balanced else None, y) / len(y)
    reached = shares @ np.maximum(0, 1 - margin) + eta * 0.1 * slope
    assert objective.exact(net, data) == pytest.approx(reached)
    assert reached == pytest.approx(
        convex_optimum(x, signs, eta * 0.1, penalty == "corollary", shares), rel=2e-3
    )


@pytest.mark.parametrize(("sizes", "spec"), [((3, 1), "relu"), ((3, 4), "relu"), ((3, 5, 4, 3), "sigmoid")])
@pytest.mark.parametrize("spread", [0.01, 30])
def test_the_penalty_is_the_audits_corollary_bound(sizes, spec, spread):
    rng = np.random.default_rng(0)
    model = mlp(random_weights(rng, *sizes), None, activation(spec))
    x, y = rng.normal(size=(20, 3)) * spread, rng.integers(2, size=20)
    threat, net = Threat("inf", 0.1, 3), from_model(model)
    plain, penalised = (
        Objective(threat, eta, 2.0, "corollary").exact(net, dataset(x, y)) for eta in (0, 0.5)
    )
    corollary = audit(model, x, y, gamma=2.0).lambda_plus.corollary
    assert penalised - plain == pytest.approx(0.5 * corollary * 0.1 * np.sqrt(3))


def test_the_norm_penalty_counts_each_feature_by_its_budget():
    threat, net = Threat("2", 0.1, 3, None, tensor([3, 4, 0])), from_model(mlp([[[1, 1, 50]]]))
    assert Objective(threat, 1, 1, "norm").exact(net, dataset([[5.0, 0, 0]], [1])) == pytest.approx(0.1 * 5)


def test_descent_does_not_depend_on_the_units_of_the_data():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(120, 2)), np.zeros(120)])
    y, found = (x[:, 0] * x[:, 1] > 0).astype(np.int64), []
    for scale, offset in ((1, 0), (4096, 1e6)):
        data, threat = dataset(x * scale + offset, y), Threat("2", 0.1 * scale, 3)
        features = measure_features(data, threat)
        start = random_mlp((16,), (0, 1), (3,), features.unit, 0).shifted(-features.centre)
        objective, schedule = (
            Objective(threat, 0.05, 1, "norm"),
            descent.TrainingSchedule(150, seed=0, rate=0.03),
        )
        net = descent.descend(start, data, torch.arange(120), features, objective, schedule)
        assert objective.exact(net, data) < 0.5 * objective.exact(start, data)
        assert not net.weights[0][:, 2].any()  # nothing in the data speaks for a constant feature
        found.append(objective.exact(net, data))
    assert found[0] == pytest.approx(found[1], rel=0.05)


@pytest.mark.parametrize(
    "spec",
    [
        ("relu",),
        ("leaky_relu", 0.25),
        ("elu", 2.0),
        ("clip", 0.0, 6.0),
        ("sigmoid",),
        ("tanh",),
        ("softplus",),
        ("gelu",),
        ("gelu_tanh",),
        ("silu",),
    ],
    ids=str,
)
def test_onnxruntime_and_the_audit_read_back_the_same_function(spec, tmp_path):
    rng = np.random.default_rng(0)
    model = mlp(random_weights(rng, 4, 5, 3), [rng.normal(size=5), rng.normal(size=3)], activation(*spec))
    content, x = to_onnx(from_model(model), ["a", "b", "c", "d"]), rng.normal(size=(9, 4)).astype(np.float32)
    expected = pytest.approx(model.function.forward(tensor(x)).numpy(), abs=1e-4)
    onnx.checker.check_model(content, full_check=True)
    session = onnxruntime.InferenceSession(content)
    assert session.run(None, {"x": x})[0] == expected
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == [0, 1, 2]
    (tmp_path / "m.onnx").write_bytes(content)
    assert read_model(tmp_path / "m.onnx").function.forward(tensor(x)).numpy() == expected


@pytest.mark.parametrize(("weight", "rule"), [([[1, 2], [0, -1]], None), ([[1, 2]], Votes((0, 1)))])
def test_a_two_class_linear_model_becomes_one_score_with_the_same_margins(weight, rule):
    model, x, y = mlp([weight], [np.ones(len(weight))], rule=rule), tensor([[1, 2], [-3, 0]]), torch.arange(2)
    net = from_model(model)
    assert net.uses_hinge
    assert torch.equal(net.rule.margin(net.scores(x), y), model.rule.margin(model.function.forward(x), y))


def test_models_that_cannot_be_fine_tuned():
    builder = Builder(4)
    pooled = builder.finish(builder.apply(builder.input, MaxPool(torch.arange(4).view(2, 2))))
    with pytest.raises(InputError, match="max-pooling"):
        from_model(classifier(pooled))
    with pytest.raises(InputError, match="one-vs-one"):
        from_model(mlp([np.eye(3)], rule=Votes((0, 1, 2))))


def test_the_split_is_disjoint_and_keeps_every_class_in_training():
    y = np.r_[np.zeros(45, np.int64), np.arange(1, 6)]
    for seed in range(10):
        rows, validation = split(dataset(np.arange(50.0)[:, None], y), seed, by_class=False)
        assert sorted([*rows.tolist(), *validation.stored[:, 0]]) == list(range(50))
        assert (len(validation), set(y[rows])) == (10, set(range(6)))


def searched(has_gamma=True, eps=0.1, **fixed):
    """The settings that the search tries, best first, if η = 0.2, γ = 100 and "norm" certify most."""

    def attempt(objective, share):
        assert 0 <= share < 1
        merit = -abs(objective.eta - 0.2) + objective.gamma / 1e4 + (objective.penalty == "norm") / 1e3
        return Candidate(objective, None, Trial(0, 0, "", 0, merit, 0, 0, 0, 0, merit, ()))

    found = search(
        TrainingSettings(None, **fixed), Objective(Threat("2", eps, 1), 0, 1, ""), has_gamma, attempt
    )
    found.sort(key=lambda candidate: candidate.ranking, reverse=True)
    return [(c.objective.eta, c.objective.gamma, c.objective.penalty) for c in found]


def test_the_search_covers_the_grid_and_refines_it():
    tried = searched()
    assert tried[0] == (0.17, 100, "norm")
    assert {(eta, 10, "corollary") for eta in ETAS} <= set(tried)
    assert {gamma for eta, gamma, _ in tried if eta == 0} == {1, 10, 100}


def test_options_fix_what_is_searched():
    assert searched(eta=0.5, gamma=2) == [(0.5, 2, "corollary")]
    assert searched(has_gamma=False, eta=0, penalty="norm") == [(0, 1, "norm")]
    assert {gamma for _, gamma, _ in searched(gamma=3)} == {3}
    assert {eta for eta, _, _ in searched(eps=0)} == {0}
