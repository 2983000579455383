"""A guess at CROWN's result only chooses where to spend work."""

import numpy as np
import pytest

from advaudit.core.verdicts import CERTIFIED
from advaudit.families.network import stages
from advaudit.families.network.crown.layer_bounds import LayerBounds
from advaudit.threats.threat import Threat
from tests.engine.cases import classifier, mlp, samples, verdicts


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    model = classifier(mlp(rng, [20, 48, 48, 48, 3]))
    case = model, samples(rng, model, 150), Threat("inf", 0.04, 20, (0.0, 1.0))
    return case, verdicts(*case, "fast").verdict == CERTIFIED


def test_a_guess_spares_work_and_loses_no_certificate(case, monkeypatch):
    (case, certified), kept, choose = case, [], stages._without_far_misses
    monkeypatch.setattr(stages, "_can_guess", lambda bounds: True)

    def counted(bounds, attack_steps):
        left = choose(bounds, attack_steps)
        kept.append(len(bounds) - len(left))
        return left

    monkeypatch.setattr(stages, "_without_far_misses", counted)
    assert ((verdicts(*case, "fast").verdict == CERTIFIED) == certified).all()
    assert certified.sum() >= 10 and sum(kept) >= 10


def test_a_guess_that_is_too_hopeful_certifies_nothing(case, monkeypatch):
    def at_the_sample(self, schedule):
        hopeful = LayerBounds.around(
            self.graph, self.values[0][:, 0].double(), self.region.cropped(lambda end: 0 * end, slice(None))
        )
        hopeful.propagate()
        return hopeful

    monkeypatch.setattr(LayerBounds, "guessed", at_the_sample)
    monkeypatch.setattr(stages, "_can_guess", lambda bounds: True)
    monkeypatch.setattr(stages, "_FAR", -1)
    monkeypatch.setattr(stages, "_while_it_pays", lambda *_, **__: None)
    outcome = verdicts(*case[0], "fast")
    assert not (outcome.verdict == CERTIFIED).any()
