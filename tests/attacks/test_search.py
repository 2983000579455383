import numpy as np
import pytest
import torch

from advaudit.attacks.gradients import GradientModel
from advaudit.attacks.model import AttackModel
from advaudit.attacks.search import PASSES, search
from advaudit.threats.threat import Threat
from tests.engine.cases import classifier, mlp, normal


class Targeted(Threat):
    def is_error(self, prediction, y):
        return (prediction == 2) & (y != 2)


def broken_samples(model, threat, x, y):
    gradients = GradientModel(model.function)
    attacked = AttackModel(gradients, model.rule, threat, torch.float64, "cpu", 1e-14, lambda: None)
    region = threat.region(x, x.new_full((len(x),), threat.eps), torch.float64)
    predictions = {}

    def report(samples, perturbations):
        scores = model.function.forward(attacked.perturb(x[samples], perturbations))
        predictions.update(zip(samples.tolist(), scores.argmax(1).tolist(), strict=True))

    search(attacked, x, y, region, PASSES, torch.Generator().manual_seed(0), 256, report)
    return predictions


@pytest.mark.parametrize(("norm", "dual"), [("2", 2), ("inf", 1), ("1", np.inf)])
def test_the_search_breaks_what_the_closed_form_of_a_linear_model_does(norm, dual):
    rng = np.random.default_rng(0)
    model, x, scale = classifier(mlp(rng, [5, 4])), normal(rng, 40, 5), normal(rng, 5).abs()
    scores, weight = model.function.forward(x), model.function.layers[0].terms[0].op.matrix()
    y = scores.argmax(1)
    drops = 0.3 * np.linalg.norm(((weight[y, None] - weight) * scale).numpy(), dual, -1)
    expected = np.flatnonzero(((scores.amax(1, keepdim=True) - scores).numpy() < drops).any(1))
    assert 0 < len(expected) < len(x)
    assert sorted(broken_samples(model, Threat(norm, 0.3, 5, None, scale), x, y)) == expected.tolist()


def test_the_search_follows_the_threats_idea_of_an_error():
    rng = np.random.default_rng(0)
    model, x = classifier(mlp(rng, [5, 4])), normal(rng, 40, 5)
    y = model.function.forward(x).argmax(1)
    x, y = x[y != 2], y[y != 2]
    assert set(broken_samples(model, Threat("2", 1.0, 5), x, y).values()) > {2}
    assert set(broken_samples(model, Targeted("2", 1.0, 5), x, y).values()) == {2}
