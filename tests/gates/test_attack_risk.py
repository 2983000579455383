import pytest
from scipy.stats import binomtest
from sklearn.neighbors import KNeighborsClassifier

import advaudit
from advaudit.report import markdown
from tests.report.cases import DIGITS, SVM, linear_case


def network(**options):
    return advaudit.audit(SVM.with_name("mlp.pkl"), DIGITS, 0.3, limit=60, **options)


def test_the_attack_risk_counts_only_the_errors_that_were_found():
    report = network(effort="attack", max_attack_risk=0.9, max_risk=0.9)
    exact = binomtest(report.samples.misclassified + report.samples.attacked, 60).proportion_ci(0.95, "exact")
    assert report.attack_risk == pytest.approx(tuple(exact)) and report.adversarial_risk.upper == 1
    proof, evidence = report.gate.checks
    assert proof.failure == "unproven" and "--effort standard" in proof.explanation
    assert evidence.passed and "no proof" in evidence.explanation


@pytest.mark.parametrize("options", [{"effort": "theory"}, {"training_data": True}, {"timeout": 1e-9}])
def test_without_the_full_attack_on_held_out_data_there_is_none(options):
    report = network(max_attack_risk=1, **options)
    assert report.attack_risk is None and report.gate.checks[0].failure == "missing"


def test_a_model_without_proofs_never_passes_max_risk():
    _, (x, y), _ = linear_case(140)
    model = KNeighborsClassifier().fit(x[20:], y[20:])
    report = advaudit.audit(model, (x[:20], y[:20]), 0.01, max_risk=1, max_class_risk=1, effort="fast")
    assert [check.failure for check in report.gate.checks] == ["unproven", "unproven"]
    assert "--max-attack-risk" in report.gate.checks[0].explanation
    page = markdown.render(report).replace("\\", "")
    assert report.model.why_no_proofs in page
    assert "advaudit train" not in page and "--effort thorough" not in page
