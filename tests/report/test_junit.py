from dataclasses import replace
from xml.etree import ElementTree

import pytest

from advaudit.report import junit
from tests.report.cases import NAMES, digits_report, renamed


def suite_of(report):
    return ElementTree.fromstring(junit.render(report).encode()).find("testsuite")


def test_each_check_is_a_case_and_a_failure_says_its_kind():
    report = digits_report(max_risk=0.05, require=("samples.undecided<=0",))
    suite = suite_of(report)
    failed, passed = suite.findall("testcase")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["2", "1", "0"]
    assert failed.find("failure").get("type") == "refuted"
    assert report.gate.checks[0].explanation in failed.find("failure").get("message")
    assert "samples.undecided<=0" in passed.get("name")
    assert passed.find("failure") is None
    upper = suite.find("properties/property[@name='adversarial_risk.upper']").get("value")
    assert float(upper) == report.adversarial_risk.upper


def test_an_audit_without_a_gate_is_green_unless_interrupted():
    report = digits_report()
    assert [suite_of(report).get(key) for key in ("tests", "failures", "errors")] == ["1", "0", "0"]
    cut = replace(report, run=replace(report.run, interrupted=True, stopped="interrupted"))
    assert suite_of(cut).get("errors") == "1"


@pytest.mark.parametrize("name", NAMES)
def test_names_leave_it_well_formed(name):
    suite = suite_of(renamed(digits_report(), name))
    assert [node.tag for node in suite.iter()] == [node.tag for node in suite_of(digits_report()).iter()]
    assert suite.find("testcase").get("classname").startswith(name[:4])


def test_each_audit_of_a_model_has_a_name_of_its_own_which_a_rerun_keeps():
    def name(report):
        return suite_of(report).find("testcase").get("name")

    settings = [{}, {"eps": 0.300001}, {"clip": (0, 1)}, {"limit": 50}, {"limit": 60}, {"delta": 0.1}]
    settings += [{"effort": "theory"}, {"scale": 2}, {"mean": 0.1}, {"training_data": True}, {"timeout": 99}]
    assert len({name(digits_report(**options)) for options in settings}) == len(settings)
    report = digits_report()
    later = replace(report, model=replace(report.model, sha256="0"), run=replace(report.run, date="2030"))
    assert name(later) == name(report)
