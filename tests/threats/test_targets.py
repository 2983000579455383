"""--target, against linear programs, listed grids and random points."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import linprog

from advaudit.core.dataset import Dataset
from advaudit.core.head import Head, HeadStep
from advaudit.core.linear_maps import Dense
from advaudit.core.verdicts import ATTACKED, CERTIFIED, MISCLASSIFIED, UNDECIDED, Control
from advaudit.engine.batch import Batch, Task
from advaudit.engine.clean import evaluate_clean
from advaudit.engine.decide import decide
from advaudit.engine.radii import bracket
from advaudit.families.network.activations import activation
from advaudit.families.network.builder import Builder
from advaudit.families.network.mixtures import branch_on_mixtures
from advaudit.families.registry import family_of
from advaudit.threats.threat import Threat
from tests.engine.cases import Runtime, allowed_points, classifier, kernel_machine, mlp, verdicts
from tests.threats.grids import grid_case, truly_attacked
from tests.threats.test_whole_numbers import NORMS, model_of


def aimed(model, threat, targets):
    threat = threat.targeting(targets, model.rule.classes)
    return threat.aimed(model), threat


def badly_labelled(rng, model, targets, count):
    """Random labels that are no targets, so that most clean predictions are wrong."""
    others = [number for number in model.rule.classes if number not in targets]
    x = rng.normal(size=(count, model.function.in_size))
    return Dataset(x, torch.from_numpy(rng.choice(others, count)), np.arange(count))


def answers(model, points):
    return model.rule.answer(model.function.forward(points))


def best_lead(model, x, target, eps):
    """The most by which the target can lead every other class under ℓ∞."""
    layer = model.function.layers[0]
    weight = layer.terms[0].op.matrix().numpy()
    scores = weight @ x + layer.bias.numpy()
    others = np.arange(len(scores)) != target
    rows = np.c_[weight[others] - weight[target], np.ones(others.sum())]
    bounds = [(-eps, eps)] * len(x) + [(None, None)]
    return -linprog(np.r_[0 * x, -1], rows, scores[target] - scores[others], bounds=bounds).fun


@pytest.mark.parametrize("targets", [(2,), (0, 4)])
def test_a_linear_model_is_decided_exactly(targets):
    rng = np.random.default_rng(0)
    model, threat = aimed(classifier(mlp(rng, (5, 7))), Threat("inf", 0.5, 5), targets)
    data = badly_labelled(rng, model, targets, 80)
    family = family_of(model)
    clean = evaluate_clean(family, data, threat)
    outcome = decide(family, data, threat, clean, Control("fast"), keep=None)
    reached = [max(best_lead(model, x, target, 0.5) for target in targets) > 0 for x in data.stored]
    at_once = np.isin(answers(model, data.take(slice(None))), targets)
    expected = np.select([at_once, reached], [MISCLASSIFIED, ATTACKED], CERTIFIED)
    assert outcome.verdict.tolist() == expected.tolist() and len(set(expected)) == 3
    radii = bracket(family, data, threat, clean, Control("fast"), [0.1, 0.5, 2.0])
    assert (radii.upper <= 0.5).tolist() == reached == (radii.lower <= 0.5).tolist()


def test_a_target_that_only_two_classes_together_keep_down():
    builder = Builder(1)
    weight, bias = torch.tensor([[1.0], [-1.0], [0.0]]).double(), torch.tensor([0, 0, -0.1]).double()
    model = classifier(builder.finish(builder.linear(builder.input, Dense(weight), bias)))
    model, threat = aimed(model, Threat("2", 5, 1), (2,))
    data = Dataset(np.array([[1.0]]), torch.tensor([0]), np.arange(1))
    assert verdicts(model, data, threat, "fast").verdict[0] == CERTIFIED


@pytest.mark.parametrize(("height", "safe"), [(-0.3, True), (0.01, False)])
def test_a_network_is_proven_by_a_mixture_of_classes(height, safe):
    """The scores are t, −t and a constant, for t = relu(Σx) − relu(−Σx). Only a constant above 0 can win."""
    builder = Builder(20)
    sums = builder.linear(builder.input, Dense(torch.tensor([[1.0] * 20, [-1.0] * 20]).double()))
    weight = torch.tensor([[1.0, -1.0], [-1.0, 1.0], [0.0, 0.0]]).double()
    bent = builder.apply(sums, activation("relu"))
    scores = builder.linear(bent, Dense(weight), torch.tensor([0, 0, height]).double())
    model, threat = aimed(classifier(builder.finish(scores)), Threat("inf", 0.1, 20), (2,))
    x, eps = torch.full((1, 20), 0.02).double(), torch.tensor([0.1]).double()
    batch = Batch(family_of(model).context(threat, Control()), Task(x, torch.tensor([0]), eps, seed=0))
    branch_on_mixtures(batch, budget=64)
    assert (batch.findings(True).verdict[0] == CERTIFIED) == safe


def any_model(kind, rng):
    if kind == "sigmoids":
        model = classifier(mlp(rng, (3, 8, 4)))
        head = Head((HeadStep("logistic", torch.float32),), 4)
        model = replace(model, rule=replace(model.rule, head=head))
        return replace(model, runtime=Runtime(lambda x: answers(model, x)))
    if kind.startswith("kernel"):
        return classifier(kernel_machine(rng, 3, 6), votes=4 * (kind == "kernel votes"))
    return classifier(mlp(rng, (3, 8, 4))) if kind == "network" else classifier(mlp(rng, (3, 6)), votes=4)


@pytest.mark.parametrize(
    ("kind", "norm"),
    [
        ("network", "inf"),
        ("network", "2"),
        ("sigmoids", "1"),
        ("votes", "2"),
        ("kernel", "2"),
        ("kernel votes", "inf"),
    ],
)
def test_no_certified_sample_can_reach_a_target(kind, norm):
    rng = np.random.default_rng(5)
    model = any_model(kind, rng)
    common = answers(model, torch.from_numpy(rng.normal(size=(500, 3)))).bincount().argsort()
    targets = (int(common[-2]),)
    model, threat = aimed(model, Threat(norm, 0.5, 3), targets)
    data = badly_labelled(rng, model, targets, 40)
    family, x = family_of(model), data.take(slice(None))
    outcome = decide(family, data, threat, evaluate_clean(family, data, threat), Control(), keep=None)
    points = allowed_points(rng, x, threat, 500).flatten(0, 1)
    reached = np.isin(answers(model, points), targets).reshape(len(x), -1).any(1)
    assert not reached[outcome.verdict == CERTIFIED].any()
    assert np.isin(answers(model, torch.from_numpy(outcome.examples).double()), targets).all()
    assert ((outcome.verdict == MISCLASSIFIED) == np.isin(answers(model, x), targets)).all()
    assert outcome.counts.attacked and outcome.counts.certified and (outcome.verdict == UNDECIDED).sum() <= 1


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", ["linear", "votes", "network"])
def test_targets_on_a_grid(kind, norm):
    rng = np.random.default_rng(1)
    model = model_of(kind, rng)
    data, threat = grid_case(rng, model, norm)
    data = data.select(np.flatnonzero(data.y != 1))
    model, threat = aimed(model, threat, (1,))
    truth = truly_attacked(model, data, norm, targets=(1,))
    assert (
        verdicts(model, data, threat, "fast").verdict.tolist()
        == np.where(truth, ATTACKED, CERTIFIED).tolist()
    )
