import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

import advaudit
from advaudit.core.verdicts import Control
from advaudit.engine.cascade import attacks_only
from advaudit.engine.stage import StagePlan
from advaudit.families.registry import family_of
from advaudit.threats.threat import Threat
from tests.engine.cases import classifier, mlp

MODELS = {
    "linear": LogisticRegression(),
    "network": MLPClassifier((6,), solver="lbfgs", alpha=1, max_iter=2000, random_state=0),
    "kernel": SVC(),
    "forest": RandomForestClassifier(5, max_depth=3, random_state=0),
}


def fitted(name):
    x = np.random.default_rng(0).normal(size=(130, 3))
    y = (x[:, 0] + x[:, 1] * x[:, 2] > 0).astype(int)
    return MODELS[name].fit(x[30:], y[30:]), (x[:30], y[:30])


@pytest.mark.parametrize("name", MODELS)
def test_it_finds_the_witnesses_of_a_whole_audit_and_proves_nothing(name):
    model, data = fitted(name)
    whole = advaudit.audit(model, data, eps=0.25, norm="inf")
    report = advaudit.audit(model, data, eps=0.25, norm="inf", effort="attack")
    assert whole.samples.undecided == 0
    assert report.samples.attacked == whole.samples.attacked > 0
    assert report.samples.certified == 0
    assert report.lipschitz.upper is None
    assert report.attack_risk == whole.attack_risk is not None


def test_an_attack_that_is_cut_short_says_so_and_gives_no_attack_risk():
    report = advaudit.audit(*fitted("network"), eps=0.25, effort="attack", timeout=1e-6)
    assert report.attack_risk is None
    assert any("cut short" in sentence for sentence in report.run.skipped)


def test_the_budget_does_not_shrink_with_the_model():
    def budget(work):
        family = family_of(classifier(mlp(np.random.default_rng(0), [3, 4, 2])))
        context = family.context(Threat("2", 0.1, 3), Control())
        context.work = work
        stages = list(attacks_only(StagePlan(context, lambda: 1)))
        return stages[0].run.keywords, stages[-1].run.keywords

    assert budget(10**12) == budget(10)
