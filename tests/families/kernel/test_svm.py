"""Certificates for support vector machines: their votes, and their rounding."""

import numpy as np
import pytest
import torch
from skl2onnx import to_onnx
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

import advaudit
from advaudit.core.linear_maps import Dense
from advaudit.core.verdicts import ATTACKED, CERTIFIED
from advaudit.core.votes import Votes
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.kernel.prover import KernelProver
from advaudit.families.network.builder import Builder
from advaudit.readers.onnx import read_onnx
from advaudit.readers.sklearn.ties import VotesThenScores
from advaudit.threats.input_map import InputMap
from advaudit.threats.threat import Threat
from tests.engine.cases import classifier, distance, mlp, normal, samples, verdicts
from tests.readers.onnx.graphs import run

pytestmark = pytest.mark.filterwarnings("ignore")


def bounds(machine, x, eps):
    """The prover's lower and upper bounds on the first score."""
    threat = Threat("inf", eps, x.shape[1])
    region = threat.region(x, torch.full((len(x),), eps).double(), torch.float64)
    first = torch.eye(machine.out_size, dtype=torch.float64)[0]
    rows = torch.stack([first, -first]).expand(len(x), -1, -1)
    lower, upper = KernelProver.of(machine, InputMap(), "cpu").minimise(x, region, rows)[0].T
    return lower.numpy(), -upper.numpy()


def exported(kernel, scaled, offset):
    """A three-class SVC on noisy labels, so that its terms cancel, and points to run it on."""
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(500, 6)) + offset).astype(np.float32)
    steps = [MinMaxScaler()] * scaled + [SVC(kernel=kernel, C=30, decision_function_shape="ovo")]
    fitted = make_pipeline(*steps).fit(x[:100], rng.integers(3, size=100))
    return to_onnx(fitted, x[:1], options={"zipmap": False}), x[100:]


@pytest.mark.parametrize(("scaled", "offset"), [(False, 0), (False, 1e3), (True, 0), (True, 1e4)])
def test_rbf_bounds_hold_onnxruntimes_scores(scaled, offset):
    proto, x = exported("rbf", scaled, offset)
    machine, theirs = read_onnx(proto, name="svm.onnx").function, run(proto, x)[1]
    points = torch.from_numpy(x).double()
    lower, upper = bounds(machine, points, 0.0)
    assert (lower <= theirs[:, 0]).all() and (theirs[:, 0] <= upper).all()
    assert np.median(upper - lower) < (0.02 if offset < 1e4 else 2)
    gap = np.abs(machine.forward(points).numpy() - theirs)
    assert (gap <= machine.score_error(points, torch.zeros_like(points)).numpy()).all()
    elsewhere = machine.score_error(points + 3, torch.full_like(points, 3))
    assert (gap <= elsewhere.numpy()).all()


def test_rbf_bounds_cover_the_provers_own_cancellation():
    rng, builder = np.random.default_rng(0), Builder(3)
    vectors = normal(rng, 20, 3) + 1e6 * (torch.arange(20) % 2)[:, None]  # two clusters, far apart
    front = builder.finish(builder.input).without_rounding()
    machine = KernelMachine(front, vectors, Dense(normal(rng, 1, 20)), normal(rng, 1), 0.5)
    x = vectors + normal(rng, 20, 3) / 2
    exact = machine.scores((-0.5 * (x[:, None] - vectors).square().sum(-1)).exp())[:, 0].numpy()
    assert np.abs(machine.forward(x)[:, 0].numpy() - exact).max() > 1e-6
    lower, upper = bounds(machine, x, 0.0)
    assert (lower <= exact).all() and (exact <= upper).all()


def test_a_linear_svc_carries_the_error_of_its_sum_over_support_vectors():
    proto, x = exported("linear", False, 100)
    network, points = read_onnx(proto, name="svm.onnx").function, torch.from_numpy(x).double()
    gap = np.abs(network.forward(points).numpy() - run(proto, x)[1])
    assert gap.max() > 0.01  # far more than one product with the merged weights could be off
    assert (gap <= network.rounding_error(points).numpy()).all()


def test_no_sample_is_certified_at_the_edge_of_an_rbf_svm(tmp_path):
    proto, x = exported("rbf", True, 100)
    (tmp_path / "svm.onnx").write_bytes(proto.SerializeToString())
    model = read_onnx(proto, name="svm.onnx")

    def labels(points):
        return model.rule.predict(model.function.forward(torch.from_numpy(points).double())).numpy()

    inside, outside = x[:200], x[200:]
    differ = labels(inside) != labels(outside)
    inside, outside = inside[differ], outside[differ]
    for _ in range(30):
        middle = (inside + outside) / 2
        same = (labels(middle) == labels(inside))[:, None]
        inside, outside = np.where(same, middle, inside), np.where(same, outside, middle)
    report = advaudit.audit(tmp_path / "svm.onnx", (inside, labels(inside)), eps=1e-9, effort="theory")
    assert report.to_dict()["samples"]["certified"] == 0


@pytest.mark.parametrize("seed", range(4))
def test_branching_on_duels_agrees_with_brute_force(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    model = classifier(mlp(rng, [2, 10]), votes=5)
    data, threat = samples(rng, model, 40), Threat("inf", 0.2, 2, (0.0, 1.0))
    decided = verdicts(model, data, threat, "standard").verdict
    # Without witnesses, a sample that can lose its election reaches the branching too.
    monkeypatch.setattr("advaudit.engine.batch.Batch.offer", lambda *_, **__: None)
    outcome = verdicts(model, data, threat, "standard")
    grid = torch.cartesian_prod(*[torch.linspace(0, 1, 121, dtype=torch.float64)] * 2)
    wrong = (model.rule.predict(model.function.forward(grid)) != data.y[:, None]).numpy()
    broken = ((distance(data.take(slice(None))[:, None], grid, threat) <= threat.eps) & wrong).any(1)
    assert broken.any() and ATTACKED not in outcome.verdict
    assert CERTIFIED not in outcome.verdict[broken]
    assert np.array_equal(outcome.verdict == CERTIFIED, decided != ATTACKED)


@pytest.mark.parametrize("kind", [Votes, VotesThenScores])
def test_a_sure_loss_is_one_for_all_scores_between_the_bounds(kind):
    rng, rule = np.random.default_rng(0), kind((0, 1, 2, 3))
    scores, y = normal(rng, 2000, 6), torch.from_numpy(rng.integers(4, size=2000))
    assert torch.equal(rule.loses(scores, scores, y), rule.predict(scores) != y)
    lost = rule.loses(scores - 0.2, scores + 0.2, y)
    for _ in range(50):
        assert (rule.predict(scores + 0.2 * normal(rng, 2000, 6).sign()) != y)[lost].all()
