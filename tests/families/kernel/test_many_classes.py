"""One-vs-one machines with many classes, whose coefficients and duels are never written out in full."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from skl2onnx import to_onnx
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import advaudit
from advaudit.core.linear_maps import Dense
from advaudit.core.norms import norms
from advaudit.core.pairwise import Pairwise
from advaudit.core.votes import Votes
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.kernel.taylor import TaylorSeries
from advaudit.families.network.builder import Builder
from advaudit.readers.sklearn.ties import VotesThenScores
from tests.engine.cases import normal

pytestmark = pytest.mark.filterwarnings("ignore")


def test_packed_coefficients_act_as_their_matrix():
    rng, counts = np.random.default_rng(0), (3, 0, 1, 5, 2)
    packed, builder = Pairwise(normal(rng, 4, 11), counts), Builder(3)
    matrix, x, rows = packed.matrix(), normal(rng, 2, 3, 11), normal(rng, 2, 3, 10)
    torch.testing.assert_close(packed.forward(x), x @ matrix.T)
    torch.testing.assert_close(packed.backward(rows), rows @ matrix)
    assert packed.longest_row == matrix.count_nonzero(1).max()
    assert 1 <= norms(packed).spectral / torch.linalg.matrix_norm(matrix, 2) <= 2**0.5 + 1e-9
    vectors = normal(rng, 11, 3)
    exact = (matrix @ (-0.5 * torch.cdist(vectors, vectors).square()).exp() @ matrix.T).diagonal().sqrt()
    machine = KernelMachine(builder.finish(builder.input), vectors, packed, normal(rng, 10), 0.5)
    for one in (machine, replace(machine, coefficients=Dense(matrix))):
        assert (one.hilbert.of_scores >= exact).all()
        torch.testing.assert_close(one.hilbert.of_scores, exact)


@pytest.mark.parametrize("kind", [Votes, VotesThenScores])
@pytest.mark.parametrize("targets", [None, (3,), (0, 7)])
def test_going_class_by_class_proves_what_all_duels_at_once_do(kind, targets):
    rng, rule = np.random.default_rng(0), kind(tuple(range(12)), targets=targets)
    first, second = torch.triu_indices(12, 12, 1)
    strength = normal(rng, 600, 12)
    scores = strength[:, first] - strength[:, second] + normal(rng, 600, 66)
    y, slack = rule.predict(scores), torch.from_numpy(rng.uniform(0, 0.8, (600, 1)))
    kept = ~torch.isin(y, torch.tensor(targets or (), dtype=torch.long))
    scores, y, slack = scores[kept], y[kept], slack[kept]
    margins = rule.margins(scores, y) - slack
    proven = rule.proves(lambda at, rows: (rows @ scores[at, :, None])[..., 0] - slack[at], margins, y)
    safe = rule.is_safe(scores - slack, scores + slack, y)
    assert safe[proven].all()
    # A tie that the scores break against a target can take more duels than the votes do.
    assert (safe & ~proven).sum() <= (15 if targets and kind is VotesThenScores else 0)
    assert (proven & (margins <= 0).any(1)).sum() > 20 and not proven.all()


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("as_onnx", [False, True])
def test_twenty_classes_agree_with_scikit_learn_on_a_grid(kernel, as_onnx, tmp_path):
    rng = np.random.default_rng(0)
    y = np.arange(230) % 20
    x = (np.stack([y % 5, y // 5], 1) + rng.normal(size=(230, 2)) / 4).astype(np.float32)
    model = source = make_pipeline(StandardScaler(), SVC(kernel=kernel, C=10)).fit(x[30:], y[30:])
    if as_onnx:
        source = tmp_path / "svm.onnx"
        model[-1].decision_function_shape = "ovo"
        source.write_bytes(to_onnx(model, x[:1], options={"zipmap": False}).SerializeToString())
    x, y = x[:30], model.predict(x[:30])
    steps = np.stack(np.meshgrid(*[np.linspace(-0.15, 0.15, 11)] * 2), -1).reshape(-1, 2)
    broken = (model.predict((x[:, None] + steps).reshape(-1, 2)).reshape(30, -1) != y[:, None]).any(1)
    for rows, verdict in ((broken, "attacked"), (~broken, "certified")):
        counts = advaudit.audit(source, (x[rows], y[rows]), eps=0.15, norm="inf").to_dict()["samples"]
        assert counts[verdict] == rows.sum()


def test_second_moments_of_sparse_rows_are_the_full_sums():
    generator = torch.Generator().manual_seed(0)
    vectors = torch.randn(60, 5, dtype=torch.float64, generator=generator)
    terms = torch.randn(7, 60, dtype=torch.float64, generator=generator)
    terms *= torch.rand(7, 60, generator=generator) < 0.1
    terms[0] = 0
    expected = torch.einsum("rk,ki,kj->rij", terms, vectors, vectors)
    assert torch.allclose(TaylorSeries(vectors, 0.5)._second_moments(terms), expected, atol=1e-13)
