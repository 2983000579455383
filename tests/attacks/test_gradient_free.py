import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import advaudit
from advaudit.attacks.proposals import Image, Proposals
from advaudit.threats.threat import Threat

DUALS = {"inf": 1, "2": 2, "1": np.inf}


class LabelsOnly:
    def __init__(self, model):
        self.predict, self.classes_, self.n_features_in_ = model.predict, model.classes_, model.n_features_in_


class Probabilities(LabelsOnly):
    def __init__(self, model):
        super().__init__(model)
        self.predict_proba = model.predict_proba


def linear_case(features, norm, samples=20):
    """A linear model, its correct samples, and an ε in the widest gap between their middle distances."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, features))
    model = LogisticRegression().fit(x, x.sum(1) > 0)
    x = x[:samples]
    distances = np.abs(model.decision_function(x)) / np.linalg.norm(model.coef_[0], DUALS[norm])
    middle = np.sort(distances)[samples // 4 : -samples // 4]
    gap = np.diff(middle).argmax()
    eps = middle[gap : gap + 2].mean()
    return model, (x, model.predict(x)), eps, distances < eps


def attacked(report):
    verdicts = report.evidence.verdicts
    return verdicts.verdict == verdicts.verdict_names.index("attacked")


@pytest.mark.parametrize("norm", DUALS)
@pytest.mark.parametrize("hidden", [Probabilities, LabelsOnly])
def test_it_breaks_the_rows_that_a_linear_model_s_closed_form_does(norm, hidden):
    model, data, eps, breakable = linear_case(5, norm)
    report = advaudit.audit(hidden(model), data, eps=eps, norm=norm)
    assert attacked(report).tolist() == breakable.tolist()
    assert report.attack_risk is not None


class Masked(torch.nn.Module):
    """A linear model on 16 × 16 images whose gradient points the wrong way."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.linspace(-1, 1, 16).repeat(16)[None])

    def forward(self, x):
        score = (x.flatten(1) * self.weight).sum(1, keepdim=True)
        score = 2 * score.detach() - score + 0 * score.sin()  # the sine keeps it from being read as linear
        return torch.cat([-score, score], 1)


def test_it_takes_over_where_the_gradient_misleads():
    model, x = Masked().eval(), torch.rand(12, 1, 16, 16, generator=torch.Generator().manual_seed(0))
    scores = model(x).detach()
    distances = scores[:, 0].abs() / model.weight.detach().abs().sum()
    report = advaudit.audit(model, (x, scores.argmax(1)), eps=1.1 * float(distances.max()), norm="inf")
    assert report.samples.attacked == len(x)
    assert "gradient-free attack" in str(report.to_dict()["methods"])


class HalfMasked(Masked):
    """Its gradient is right on a quarter of the pixels, and zero on the others."""

    def forward(self, x):
        terms = x.flatten(1) * self.weight
        score = terms[:, :64].sum(1, keepdim=True) + terms[:, 64:].detach().sum(1, keepdim=True)
        score = score + 0 * score.sin()
        return torch.cat([-score, score], 1)


def test_it_takes_over_where_the_gradient_sees_only_a_part_of_the_input():
    model, x = HalfMasked().eval(), torch.rand(12, 1, 16, 16, generator=torch.Generator().manual_seed(0))
    scores = model(x).detach()
    distances = scores[:, 0].abs() / model.weight.detach().abs().sum()
    report = advaudit.audit(model, (x, scores.argmax(1)), eps=1.2 * float(distances.max()), norm="inf")
    assert report.samples.attacked == len(x)
    assert "gradient-free attack" in str(report.to_dict()["methods"])


@pytest.mark.parametrize("norm", DUALS)
@pytest.mark.parametrize("shape", [(7,), (3, 8, 9), (8, 9, 3)])
def test_proposals_stay_allowed(norm, shape):
    size, generator = int(np.prod(shape)), torch.Generator().manual_seed(0)
    x, eps = torch.rand(6, size, generator=generator).double(), torch.full((6,), 0.4).double()
    scale = (torch.arange(size) % 3).double()
    threat, proposals = Threat(norm, 0.4, size, (0, 1), scale), Proposals(Image.of(shape), generator)
    region = threat.region(x, eps, torch.float64)
    u = proposals.start(region)
    for progress in np.linspace(0, 1, 20):
        u = proposals.near(u, region, progress)
        points = threat.input_map.perturb(x, u[:, 0])
        assert (threat.distance(x, points) <= eps * 1.01).all()
        assert (points - points.clamp(0, 1)).abs().max() < 1e-12
        assert u.any()


@pytest.mark.parametrize(
    ("shape", "image"),
    [
        ((3, 32, 32), (3, 32, 32, False)),
        ((32, 30, 3), (3, 32, 30, True)),
        ((28, 28, 1), (1, 28, 28, False)),
        ((784,), (1, 28, 28, False)),
        ((3072,), (3, 32, 32, False)),
        ((64,), None),
        ((50, 4), None),
    ],
)
def test_images_are_told_from_rows_by_their_shape(shape, image):
    assert Image.of(shape) == image
