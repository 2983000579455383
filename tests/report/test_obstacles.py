"""When the runtime's arithmetic leaves samples open, the advice is not to try harder."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import advaudit
from advaudit.bounds.holdout.confidence import interval
from advaudit.gates import conditions as gates
from advaudit.gates.judging import judge
from advaudit.report.warnings import left_open
from advaudit.report.wording.next_step import next_step
from advaudit.results.counts import Counts, Obstacles
from tests.report.cases import digits_report


@pytest.mark.parametrize(
    "open_by, remedy, other",
    [
        (Obstacles(200, 0), "float32", "Export the scores"),
        (Obstacles(0, 200), "Export the scores", "float32"),
    ],
)
def test_the_warning_the_gate_and_the_next_step_name_the_remedy(open_by, remedy, other):
    counts = Counts(5, 5, 390, 200)
    report = replace(
        digits_report(), samples=counts, adversarial_risk=interval(counts, 0.05), open_by=open_by
    )
    gate = judge([gates.parse("adversarial_risk.upper<=0.1"), gates.parse("samples.undecided<=0")], report)
    assert [check.failure for check in gate.checks] == ["unproven"] * 2
    advice = [
        left_open(open_by),
        next_step(report),
        *(c.explanation for c in gate.checks),
    ]
    assert all(remedy in words and other not in words and "--effort" not in words for words in advice)


def test_no_obstacle_is_no_warning():
    report = digits_report()
    assert (report.open_by, report.warnings) == (Obstacles(0, 0), ())


def test_an_audit_of_a_saturating_head_names_it_and_the_remedy_works():
    scores = torch.nn.Linear(3, 3, bias=False)
    scores.weight.data = torch.eye(3)
    x = np.array([[40, 30, 0], [30, 40, 0], [13.5, 14.5, 0]], np.float32)  # both probabilities are about 1
    data = x, x.argmax(1)
    report = advaudit.audit(torch.nn.Sequential(scores, torch.nn.Sigmoid()), data, 0.01)
    assert report.samples.misclassified == 1 and report.open_by.saturation >= 1
    assert any("saturates" in warning and "Export the scores" in warning for warning in report.warnings)
    report = advaudit.audit(scores, data, 0.01)
    assert (report.samples.certified, report.warnings) == (3, ())
