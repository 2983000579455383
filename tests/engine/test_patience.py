"""`standard` drops a stage that has stopped paying, at the same sample however many workers there are."""

from functools import partial

import numpy as np
import pytest
import torch

from advaudit.core.dataset import Dataset
from advaudit.core.verdicts import CERTIFIED, Method
from advaudit.engine.stage import Stage
from advaudit.families.network.family import NetworkFamily
from advaudit.threats.threat import Threat
from tests.engine.cases import classifier, mlp, screened, verdicts

THREAT = Threat("inf", 0.01, 4)


def certify_listed(batch, firsts):
    batch.certify(torch.isin(batch.x[:, 0], firsts).nonzero()[:, 0], Method.RELAXATION)


@pytest.fixture
def run(monkeypatch):
    """Run one stage on 200 samples. It proves those at the given ranks by margin, and may fail 10 times."""
    rng = np.random.default_rng(0)
    model = classifier(mlp(rng, [4, 8, 2]))
    x = rng.random((200, 4))
    data = Dataset(x, model.rule.predict(model.function.forward(torch.from_numpy(x))), np.arange(200))
    ranked = screened(model, data, THREAT).margin.argsort(descending=True)

    def run(provable, effort="standard", last_resort=True, **control):
        prove = partial(certify_listed, firsts=data.take(ranked[provable])[:, 0])
        stage = Stage("branching", prove, 2, last_resort=last_resort, sample_work=4 * 10**10)
        monkeypatch.setattr(NetworkFamily, "stages", lambda self, plan: iter([stage]))
        outcome = verdicts(model, data, THREAT, effort, **control)
        return np.flatnonzero(outcome.verdict[ranked] == CERTIFIED).tolist(), outcome.skipped

    return run


@pytest.mark.parametrize(("cores", "may_fork"), [(1, False), (2, False), (2, True)])
def test_a_stage_ends_after_a_run_of_failures(run, cores, may_fork):
    before = torch.get_num_threads()
    torch.set_num_threads(cores)
    try:
        certified, skipped = run([0, 9, 19, 30, 31, 150], may_fork=may_fork)
    finally:
        torch.set_num_threads(before)
    assert certified == [0, 9, 19]
    assert (
        len(skipped) == 1 and "170 least promising of its 200" in skipped[0] and "10 in a row" in skipped[0]
    )


def test_an_early_stage_must_fail_on_the_later_half_of_its_tries(run):
    assert run([0, 9, 19, 37, 70, 150], last_resort=False)[0] == [0, 9, 19, 37, 70]


@pytest.mark.parametrize("effort", ["fast", "thorough"])
def test_other_efforts_drop_nothing(run, effort):
    assert run([0, 199], effort) == ([0, 199], ())
