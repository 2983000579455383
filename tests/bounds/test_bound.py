"""The `Bound` interface: a bound can be skipped, and a new one needs only its registration."""

from dataclasses import make_dataclass

import jsonschema
import pytest

import advaudit
from advaudit.bounds.bound import Bound
from advaudit.bounds.registry import BOUNDS
from advaudit.compare import compare
from advaudit.engine.family import Family
from advaudit.families.network.model import Network
from advaudit.families.registry import FAMILIES
from advaudit.report import html, markdown
from advaudit.results.report import Report
from advaudit.results.section import Row, Section
from advaudit.workflows import audit
from tests.conftest import ROOT
from tests.report.test_schema import SCHEMA, closed

MODEL, DATA = ROOT / "sample_models/mlp.onnx", ROOT / "sample_models/digits.npz"
REASON = "Nothing is known of this model's slopes."


class Unanalysed(Family):
    why_no_lipschitz = REASON

    def stages(self, plan):
        return iter(())


def shape(node):
    return {name: shape(child) for name, child in node.items()} if isinstance(node, dict) else None


def test_skipped_bounds_keep_their_shape_and_pass_no_gate(monkeypatch):
    usual = advaudit.audit(MODEL, DATA, 0.1, effort="theory")
    monkeypatch.setitem(FAMILIES, Network, Unanalysed)
    report = advaudit.audit(MODEL, DATA, 0.1, effort="theory", max_bound=1e300)
    content = report.to_dict()

    jsonschema.validate(content, closed(SCHEMA))
    for name in ("theorem1", "lipschitz"):
        assert shape(content[name]) == shape(usual.to_dict()[name])
        assert content[name]["reason"] == REASON
    assert report.theorem1.vacuous and report.model.layers == ()
    assert report.adversarial_risk.upper == 1
    assert not any("Theorem 1" in sentence for sentence in report.assumptions)
    (check,) = report.gate.checks
    assert (check.passed, check.failure) == (False, "missing") and REASON in check.explanation
    assert [section.skipped for section in report.sections] == [None, REASON]
    assert all("Nothing is known" in renderer.render(report) for renderer in (html, markdown))
    assert compare(usual, report).changes["theorem1.total"].new is None


def test_every_command_shows_why_the_norms_were_skipped(monkeypatch, run):
    monkeypatch.setitem(FAMILIES, Network, Unanalysed)
    for command in (["inspect", MODEL], ["bound", MODEL, DATA, "--eps", "0.1"]):
        assert "Nothing is known" in run(*map(str, command)).stdout
    curve = advaudit.risk_curve(MODEL, DATA, [0.1]).to_dict()
    jsonschema.validate(curve, SCHEMA)
    assert curve["lipschitz"]["reason"] == REASON


class Uncertified(Bound):
    name, title, fields, needs_verdicts = "uncertified", "Uncertified", ("uncertified",), True

    def evaluate(self, inputs, known, outcome):
        return {"uncertified": 1 - known["samples"].certified / len(inputs.data)}

    def why_missing(self, report):
        return None

    def section(self, report):
        return Section("A new bound", terms=(Row("U", "open share", "1 − c/n", report.uncertified, 1.0),))

    def assumptions(self, report):
        return ("A new assumption.",)


def test_a_new_bound_reaches_the_json_and_the_renderers(monkeypatch):
    wider = make_dataclass("Wider", [("uncertified", float, 0.0)], bases=(Report,), frozen=True)
    monkeypatch.setattr(audit, "Report", wider)
    monkeypatch.setattr(audit, "BOUNDS", (*BOUNDS, Uncertified()))
    report = advaudit.audit(MODEL, DATA, 0.1, effort="theory")

    assert report.to_dict()["uncertified"] == pytest.approx(1 - report.samples.certified / report.data.n)
    for renderer in (html, markdown):
        assert all(words in renderer.render(report) for words in ("A new bound", "open share", "A new assum"))
