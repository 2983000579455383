import json
import re
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from sklearn.svm import SVC, LinearSVC

import advaudit
from advaudit.gates.conditions import SCHEMA_FILE, numeric_paths
from advaudit.results.document import document, to_json
from tests.conftest import ROOT
from tests.report.make_schema import schema_text

SCHEMA = json.loads(SCHEMA_FILE.read_bytes())
STORED = json.loads(Path(__file__).with_name("report_v1.json").read_bytes())


def leaves(node, path=""):
    """The kind of value at each path of a report, through the first entry of a list."""
    if isinstance(node, list):
        return leaves(node[0], f"{path}.0") if node else {}
    if isinstance(node, dict):
        return {key: kind for name in node for key, kind in leaves(node[name], f"{path}.{name}").items()}
    return {path[1:]: "number" if type(node) in (int, float) else type(node).__name__}


def closed(node):
    """The schema, refusing fields that it does not describe."""
    if not isinstance(node, dict):
        return node
    inner = {key: closed(value) for key, value in node.items()}
    return {"additionalProperties": False} | inner if "properties" in node else inner


def two_classes(estimator):
    x = np.random.default_rng(0).normal(size=(80, 3))
    y = np.where(x[:, 0] > 0, "yes", "no")
    return estimator.fit(x[:40], y[:40]), (x[40:], y[40:])


@pytest.mark.parametrize("estimator", [LinearSVC(), SVC()])
@pytest.mark.parametrize(
    "options",
    [
        {"eps": 0},
        {"eps": 0.2, "norm": 1, "clip": (-9, 9), "feature_scale": "std", "max_risk": 0.01, "max_bound": 1},
        {"eps": 1e6, "norm": "inf", "training_data": True, "radius": 50, "limit": 1, "max_risk": 1},
    ],
)
def test_reports_are_strict_json_that_the_schema_describes_in_full(estimator, options):
    report = advaudit.audit(*two_classes(estimator), effort="fast", **options)
    assert json.loads(to_json(report.to_dict())) == report.to_dict()
    jsonschema.validate(report.to_dict(), closed(SCHEMA))


def test_an_inspection_is_valid_but_an_audit_that_lacks_a_section_is_not(run):
    found = json.loads(run("inspect", "sample_models/mlp.onnx", "--json", "-").stdout)
    jsonschema.validate(found, closed(SCHEMA))
    validator = jsonschema.Draft202012Validator(SCHEMA)
    assert not any(validator.is_valid({k: v for k, v in STORED.items() if k != name}) for name in STORED)


def test_the_shipped_schema_is_the_generated_one():
    assert SCHEMA_FILE.read_text("utf-8") == schema_text(), "Run python -m tests.report.make_schema"


def test_a_condition_can_name_every_number_of_version_1():
    numbers = {path for path, kind in leaves(STORED).items() if kind == "number"}
    stages = {
        f"run.seconds.{name}" for name in ("load", "lipschitz", "screen", "theorem1", "decide", "total")
    }
    promised = {path for path in numbers if not path.startswith(("gate.", "run.seconds."))} | stages
    assert promised <= set(numeric_paths())


def test_numbers_that_are_not_finite_become_null():
    assert document(values=(np.inf, np.float32("nan"), np.int64(1)))["values"] == [None, None, 1]


def test_a_report_of_version_1_stays_valid():
    jsonschema.validate(STORED, SCHEMA)


def test_every_field_of_version_1_is_still_written():
    data = ROOT / "sample_models/digits.npz"
    now = advaudit.audit(ROOT / "sample_models/svm.pkl", data, 0.1, clip=(0, 1), max_risk=0.01).to_dict()
    stages = ("run.seconds.", "run.versions.")  # these name whatever ran
    promised = {path: kind for path, kind in leaves(STORED).items() if not path.startswith(stages)}
    assert promised.items() <= leaves(now).items()
    assert now["samples"] == STORED["samples"]
    assert now["adversarial_risk"] == pytest.approx(STORED["adversarial_risk"])


def test_the_reference_names_every_field():
    def names(node):
        for name, child in node.get("items", node).get("properties", {}).items():
            yield from (name, *names(child))

    reference = (ROOT / "docs/json.md").read_text("utf-8")
    assert [name for name in names(SCHEMA) if not re.search(rf"[`.]{name}[`.]", reference)] == []
