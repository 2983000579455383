"""The Taylor bound on RBF support vector machines, against brute force and the real runtimes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from skl2onnx import to_onnx
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import advaudit
from advaudit.core.linear_maps import Dense
from advaudit.families.kernel import quadratic
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.kernel.prover import KernelProver
from advaudit.families.kernel.tangents import tangent_bound
from advaudit.families.network.builder import Builder
from advaudit.readers.onnx import read_onnx
from advaudit.threats.input_map import InputMap
from advaudit.threats.threat import Threat
from tests.engine.cases import normal
from tests.families.kernel.test_svm import exported
from tests.readers.onnx.graphs import run

pytestmark = pytest.mark.filterwarnings("ignore")


def taylor_bounds(prover, x, region, row):
    """The bounds of first and of second order on one row, each on its own."""
    rows = row.expand(len(x), 1, -1)
    ball = prover.ball(x, region)
    expansion = prover.expand(ball, rows, prover.machine.coefficients.backward(rows))
    orders = (prover.series.first_order, prover.series.second_order)
    return torch.stack([order(ball, expansion)[0].flatten().nan_to_num(-torch.inf) for order in orders])


def random_machine(rng, dim, vectors):
    builder = Builder(dim)
    front = builder.finish(builder.linear(builder.input, Dense(normal(rng, dim, dim)), normal(rng, dim)))
    coefficients = Dense(normal(rng, 2, vectors))
    return KernelMachine(front, normal(rng, vectors, dim), coefficients, normal(rng, 2), rng.uniform(0.05, 1))


@pytest.mark.parametrize("norm", ["inf", "2", "1"])
@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("seed", range(4))
def test_no_point_of_a_grid_beats_either_order(norm, dim, seed, monkeypatch):
    rng = np.random.default_rng([seed, dim])
    if seed == 3:  # as behind a projection from many features
        monkeypatch.setattr(quadratic, "LARGEST_MATRIX", 0)
    # With one support vector, Cauchy-Schwarz is close to an equality.
    machine, x = random_machine(rng, dim, [1, 2, 12, 6][seed]), normal(rng, 24, dim) / 2
    scale = torch.from_numpy(rng.uniform(0.3, 2, dim)) * (torch.arange(dim) < 2 + seed % 2)
    threat = Threat(norm, 1.0, dim, None, scale)
    region = threat.region(x, torch.logspace(-3, 0.3, len(x)).double(), torch.float64)
    # Every other region is a part of its ball, as in input splitting.
    cuts = torch.from_numpy(np.sort(rng.random((2, len(x), 1, dim)), 0))
    cuts[:, ::2] = torch.tensor([0.0, 1.0]).double().view(2, 1, 1, 1)
    low, high = region.low + cuts * (region.high - region.low)
    region = replace(region, low=low, high=high)
    grid = torch.cartesian_prod(*[torch.linspace(0, 1, 41 if dim == 2 else 13).double()] * dim)
    steps = low + grid * (high - low)
    allowed = (region.norm(steps) <= region.eps)[..., 0]
    scores = machine.forward(x[:, None] + steps * scale)
    prover = KernelProver.of(machine, threat.input_map, "cpu")
    for row in torch.tensor([[1, 0], [-1, 0], [1, -1], [-1, 1]]).double():
        least = (scores @ row).where(allowed, torch.inf).amin(1)
        bounds = taylor_bounds(prover, x, region, row)
        assert (bounds <= least).all()
        assert (least - bounds)[:, 0].max() < 1e-3
        assert (prover.minimise(x, region, row.expand(len(x), 1, -1))[0][:, 0] <= least).all()


@pytest.mark.parametrize(("scaled", "offset"), [(False, 0), (False, 1e3), (True, 0), (True, 1e4)])
@pytest.mark.parametrize("eps", [0, 0.01, 0.2])
def test_onnxruntime_stays_above_either_order(scaled, offset, eps):
    proto, points = exported("rbf", scaled, offset)
    machine, rng = read_onnx(proto, name="svm.onnx").function, np.random.default_rng(0)
    x = torch.from_numpy(points + eps * rng.choice([-1.0, 1.0], points.shape))  # the points are corners
    region = Threat("inf", eps, 6).region(x, x.new_full((len(x),), eps * (1 + 1e-9)), torch.float64)
    prover, theirs = KernelProver.of(machine, InputMap(), "cpu"), torch.from_numpy(run(proto, points)[1])
    for row in (torch.eye(3).double()[0], -torch.eye(3).double()[0]):
        assert (taylor_bounds(prover, x, region, row) <= theirs.double() @ row).all()


def test_taylor_beats_the_tangents_where_terms_cancel():
    proto, points = exported("rbf", False, 0)
    machine, x = read_onnx(proto, name="svm.onnx").function, torch.from_numpy(points).double()
    region = Threat("2", 0.2, 6).region(x, x.new_full((len(x),), 0.2), torch.float64)
    prover, rows = KernelProver.of(machine, InputMap(), "cpu"), torch.eye(3).double()[:1].expand(len(x), 1, 3)
    first, second = taylor_bounds(prover, x, region, rows[0, 0])
    tangents = tangent_bound(machine, prover.ball(x, region), rows, machine.coefficients.backward(rows), 1)[0]
    assert tangents.median() < first.median() < second.median()


@pytest.mark.parametrize("norm", ["inf", "2", "1"])
@pytest.mark.parametrize(
    ("svm", "target"), [(SVC(C=30), None), (SVC(C=30), 2), (OneVsRestClassifier(SVC()), 2)]
)
def test_counts_agree_with_scikit_learn_on_a_grid(norm, svm, target):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(180, 2)) * [1, 2]
    y = (x + rng.normal(size=x.shape) > 0) @ [1, 2]
    model = make_pipeline(StandardScaler(), svm).fit(x[30:], y[30:])
    x = x[:30][model.predict(x[:30]) != target]
    y = model.predict(x)
    steps = np.stack(np.meshgrid(*[np.linspace(-0.3, 0.3, 21)] * 2), -1).reshape(-1, 2)
    steps = steps[np.linalg.norm(steps, float(norm), 1) <= 0.3 + 1e-12]
    seen = model.predict((x[:, None] + steps).reshape(-1, 2)).reshape(len(x), -1)
    broken = ((seen != y[:, None]) & (target is None or seen == target)).any(1)
    options = {"eps": 0.3, "norm": norm, "target": target}
    assert advaudit.audit(model, (x[broken], y[broken]), **options).to_dict()["samples"]["certified"] == 0
    rest = advaudit.audit(model, (x[~broken], y[~broken]), **options).to_dict()["samples"]
    assert rest["undecided"] == 0 and rest["certified"] >= (~broken).sum() - 1


@pytest.mark.parametrize("steps", [[], [PCA(10)]])
def test_a_default_svc_on_ordinary_data_is_decided(steps):
    x, y = load_breast_cancer(return_X_y=True)
    x = StandardScaler().fit_transform(x)
    model = make_pipeline(*steps, SVC()).fit(x[::2], y[::2])
    counts = advaudit.audit(model, (x[1::2], y[1::2]), eps=1.0).to_dict()["samples"]
    assert counts["undecided"] <= 5 and counts["certified"] > 200


def test_the_report_names_rounding_when_only_that_is_in_the_way(tmp_path):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(300, 2)) + 1e5).astype(np.float32)  # the scaler loses two digits of each step
    model = make_pipeline(StandardScaler(), SVC()).fit(x[:100], rng.integers(2, size=100))
    path = tmp_path / "svm.onnx"
    path.write_bytes(to_onnx(model, x[:1], options={"zipmap": False}).SerializeToString())
    report = advaudit.audit(path, (x[100:], model.predict(x[100:])), eps=0.05, norm="inf").to_dict()
    assert report["open_by"]["rounding"] >= 0.9 * report["samples"]["undecided"] > 0
