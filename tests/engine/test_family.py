"""A made-up family with neither a gradient nor a Lipschitz bound goes through the engine unchanged."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from rich.console import Console

from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset
from advaudit.core.function import ScoreFunction
from advaudit.core.rules import OneScore
from advaudit.core.verdicts import ATTACKED, CERTIFIED, MISCLASSIFIED, UNDECIDED, Control
from advaudit.engine.clean import evaluate_clean
from advaudit.engine.decide import decide
from advaudit.engine.family import Family
from advaudit.engine.radii import bracket
from advaudit.engine.stage import Stage
from advaudit.errors import InputError, SoundnessError
from advaudit.families.registry import FAMILIES
from advaudit.report.terminal import inspection_view
from advaudit.threats.threat import Threat
from advaudit.workflows import inspect

X = np.array([[-3.0, 1], [-0.25, 2], [0.5, 3], [2.0, 4], [1.0, 5]])
Y = torch.tensor([0, 0, 1, 1, 0])
DISTANCES = np.abs(X[:4, 0])  # to the threshold; the last sample is misclassified


@dataclass(frozen=True)
class Stump(ScoreFunction):
    """The second class if the first feature is positive."""

    in_size, out_size, cost, kind = 2, 1, 1, "stump"

    def forward(self, x):
        return (x[:, :1] > 0).to(x.dtype) * 2 - 1

    def score_error(self, x):
        return torch.zeros_like(x[:, :1])


def solve(batch):
    samples = batch.open
    points = batch.x[samples].clone()
    distance = points[:, 0].abs()
    points[:, 0] = (1 - batch.y[samples]).double() * 1e-12
    batch.certify_radii(samples, distance, "threshold")
    batch.offer_points(samples, points, "crossing", distance * (1 + 1e-9))


class StumpFamily(Family):
    def __init__(self, run=solve, function=None):
        super().__init__(Classifier(function or Stump(), OneScore((0, 1)), (2,), np.dtype("float64"), "test"))
        self.run = run

    def stages(self, plan):
        if plan.effort == "theory":
            plan.skipped.append("The threshold was not examined.")
        else:
            yield Stage("exact", self.run, size=2, exhaustive=True)


def prepared(family, x=X):
    data, threat = Dataset(x, Y, np.arange(len(x))), Threat("inf", 1.0, 2)
    return family, data, threat, evaluate_clean(family, data, threat)


def test_verdicts_and_radii_at_one_eps():
    outcome = decide(*prepared(StumpFamily()), Control(), keep=None)
    assert outcome.verdict.tolist() == [CERTIFIED, ATTACKED, ATTACKED, CERTIFIED, MISCLASSIFIED]
    methods = [outcome.methods[number] for number in outcome.method]
    assert methods == ["threshold", "crossing", "crossing", "threshold", "clean"]
    assert outcome.radius.tolist() == [*DISTANCES, 0]
    assert outcome.examples.tolist() == [[1e-12, 2], [0, 3]]


def test_a_family_says_what_it_skips():
    outcome = decide(*prepared(StumpFamily()), Control("theory"))
    assert outcome.verdict.tolist() == [UNDECIDED] * 4 + [MISCLASSIFIED]
    assert outcome.skipped == ("The threshold was not examined.",) and not outcome.searched


@pytest.mark.parametrize("points", [[0.1, 1.0, 2.5], None])
def test_a_curve_takes_exact_radii_from_one_pass(points):
    seen = []

    def counted(batch):
        seen.append(len(batch.x))
        solve(batch)

    radii = bracket(*prepared(StumpFamily(counted)), Control(), points)
    assert radii.lower.tolist() == [*DISTANCES, 0] and sum(seen) == 4
    assert radii.upper == pytest.approx([*DISTANCES, 0], rel=1e-8)
    assert radii.counts(1.0) == (1, 2, 2, 0)


def test_points_that_are_no_witnesses_give_no_verdict():
    def boast(batch):
        batch.offer_points(batch.open, batch.x[batch.open], "unmoved")
        batch.offer_points(batch.open, -9 * batch.x[batch.open], "too far")

    assert decide(*prepared(StumpFamily(boast)), Control()).counts == (1, 0, 0, 4)


def test_a_radius_beyond_a_witness_is_an_error():
    def overstate(batch):
        solve(batch)
        batch.certify_radii(torch.arange(1), torch.tensor([9.0]), "threshold")

    with pytest.raises(SoundnessError):
        decide(*prepared(StumpFamily(overstate)), Control())


def test_no_error_is_certain_without_a_runtime_or_a_bound_on_rounding():
    class Unbounded(Stump):
        score_error = ScoreFunction.score_error

    assert decide(*prepared(StumpFamily(function=Unbounded())), Control("theory")).counts == (0, 0, 0, 5)


def test_the_clean_pass_leaves_missing_cells_out():
    clean = prepared(StumpFamily(), np.where(X == 5, np.nan, X))[-1]
    assert (clean.low, clean.high, float(clean.length[-1])) == (-3, 4, 1)


def test_the_defaults_claim_nothing():
    family = StumpFamily()
    assert family.lipschitz is None and family.gradients is None
    with pytest.raises(InputError, match="--mean and --std"):
        family.normalised(torch.zeros(2), torch.ones(2))


def test_inspect_shows_the_familys_facts(monkeypatch):
    class Described(StumpFamily):
        def facts(self):
            return {"Thresholds": 17}

    monkeypatch.setitem(FAMILIES, Stump, lambda model: Described())
    monkeypatch.setattr(inspect, "read_model", lambda model, **_: model)
    console = Console(record=True)
    console.print(inspection_view(inspect.run_inspection(Described().model, None, False, print)))
    assert "Thresholds 17" in " ".join(console.export_text().split())
