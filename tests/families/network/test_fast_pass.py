from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import advaudit
from advaudit.attacks import model as attack_model
from advaudit.core.verdicts import Control
from advaudit.engine import context
from advaudit.families.network import gradients
from advaudit.families.network.fast_pass import FastPass
from advaudit.families.network.lipschitz import constants
from advaudit.families.registry import family_of
from advaudit.readers.models import read_model
from advaudit.threats.threat import Threat

SHAPE = (2, 9, 10)


class Mixed(nn.Module):
    """It has a residual sum, strides that skip inputs, groups, uneven padding and both kinds of pooling."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(2, 8, 3, padding=1)
        self.branch = nn.Sequential(nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, 1, 2, 2, groups=2))
        self.rest = nn.Sequential(
            *(nn.Tanh(), nn.Conv2d(8, 6, (3, 2), 2, (1, 0)), nn.ReLU(), nn.MaxPool2d(2, 1)),
            *(nn.ZeroPad2d((1, 0, 0, 1)), nn.Conv2d(6, 4, 2), nn.SiLU(), nn.AvgPool2d(2)),
            *(nn.Flatten(), nn.Linear(16, 3, bias=False)),
        )

    def forward(self, x):
        x = self.first(x)
        return self.rest(x + self.branch(x))


@pytest.fixture(scope="module")
def case():
    torch.manual_seed(0)
    module, x = Mixed().eval(), torch.rand(16, *SHAPE)
    for parameter in module.parameters():
        parameter.data *= 2
    return module, read_model(module, sample_shape=SHAPE), x


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(gradients, "_FAST_PASS_WORK", 0)
    monkeypatch.setattr(context, "_LEAST_BFLOAT16_WORK", 0)
    monkeypatch.setattr(attack_model, "has_bfloat16", lambda: True)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.1)])
def test_scores_and_gradients_are_those_of_autograd(case, dtype, tolerance):
    module, model, x = case
    x, rows = x.clone().requires_grad_(), torch.randn(len(x), 3)
    expected = module(x)
    slopes = torch.autograd.grad(expected, x, rows)[0].flatten(1)
    scores, pullback = FastPass(model.function, dtype).linearise(x.detach().flatten(1))
    assert (scores - expected).norm() <= tolerance * expected.norm()
    errors = (pullback(rows) - slopes).norm(dim=1) / slopes.norm(dim=1)
    assert errors.quantile(1 if dtype == torch.float32 else 0.5) <= tolerance  # rounding may switch a neuron


def test_bfloat16_loses_no_witness(case, request):
    module, _, x = case
    data = x, module(x).argmax(1)
    exact = advaudit.audit(module, data, eps=0.03, norm="inf", effort="attack").samples
    request.getfixturevalue("as_if_large")
    assert 0 < exact.attacked < len(x)
    assert advaudit.audit(module, data, eps=0.03, norm="inf", effort="attack").samples == exact


def test_bfloat16_is_dropped_where_it_spoils_the_gradient(case, as_if_large, monkeypatch):
    _, model, x = case
    attacked = family_of(model).context(Threat("2", 0.1, x[0].numel()), Control()).attack_model
    x, y = x.flatten(1), torch.zeros(len(x), dtype=torch.long)
    assert attacked.fastest(x, y) is not attacked
    monkeypatch.setattr(gradients.NetworkGradients, "accelerated", lambda self: self.smoothed())
    monkeypatch.setattr(gradients, "_smoothed", reversed_slope)
    attacked = replace(attacked)
    assert attacked.fastest(x, y) is attacked


def reversed_slope(function):
    is_tanh = function is not None and function.name == "tanh"
    return replace(function, derivative=lambda z: -function.derivative(z)) if is_tanh else function


def test_quick_norms_are_upper_bounds_and_only_an_audit_settles_for_them(case, monkeypatch):
    module, _, x = case
    monkeypatch.setattr(constants, "TIGHT_WORK", 0)
    data = x, module(x).argmax(1)
    quick, tight = (advaudit.audit(module, data, eps=0.01, effort=effort) for effort in ("fast", "theory"))
    norms = np.array([[layer.spectral_norm for layer in one.model.layers] for one in (quick, tight)])
    assert (norms[0] >= norms[1]).all()
    assert quick.lipschitz.upper > tight.lipschitz.upper
    assert ["quick upper bounds" in " ".join(one.model.notes) for one in (quick, tight)] == [True, False]
