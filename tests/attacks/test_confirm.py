from dataclasses import replace

import numpy as np
import pytest
import torch

from advaudit.attacks.confirm import confirm, confirm_points
from advaudit.threats.threat import Threat
from tests.engine.cases import Runtime, classifier, mlp

THRESHOLD = 0.625
PAST = float(np.nextafter(np.float32(THRESHOLD), np.float32(1)))


@pytest.fixture
def stump():
    """A model that only its runtime can evaluate: class 1 if the first feature is above a threshold."""
    model = classifier(mlp(np.random.default_rng(0), [2, 2]))
    return replace(model, function=None, runtime=Runtime(lambda x: x[:, 0].float() > THRESHOLD))


@pytest.mark.parametrize(
    ("point", "eps", "is_witness"),
    [
        ([PAST, 0.5], 0.2, True),
        ([THRESHOLD, 0.5], 0.2, False),
        ([THRESHOLD + 1e-12, 0.5], 0.2, False),  # the runtime rounds it back to the threshold
        ([PAST, 0.5], 0.125, False),
        ([PAST, 0.75], 0.2, False),
        ([PAST, np.nan], 0.2, False),
    ],
)
def test_an_exact_point_is_kept_as_it_is_or_rejected(stump, point, eps, is_witness):
    x, point, eps = (torch.tensor([part], dtype=torch.float64) for part in ([0.5, 0.5], point, eps))
    result = confirm_points(stump, Threat("2", 1, 2), x, torch.tensor([0]), eps, point)
    assert result.found.tolist() == [is_witness] and result.predictions.tolist() == [int(is_witness)]
    assert torch.equal(result.examples, point if is_witness else x)


def test_a_perturbation_is_shortened_and_judged_by_the_runtime_alone(stump):
    x, eps = torch.full((2, 2), 0.5).double(), torch.tensor([0.2, 0.1]).double()
    perturbations = torch.tensor([[9.0, 0.0], [9.0, 0.0]])
    result = confirm(
        stump, Threat("1", 1, 2), x, torch.tensor([0, 0]), eps, perturbations, find_unprovable=False
    )
    assert result.found.tolist() == [True, False]
    assert THRESHOLD < result.examples[0, 0] <= 0.5 + eps[0] and torch.equal(result.examples[1], x[1])
