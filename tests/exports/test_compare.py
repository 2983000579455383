import copy
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import advaudit
from advaudit.compare import compare
from advaudit.errors import InputError
from tests.exports.cases import DIGITS, NAMES, SVM, digits_report, linear_case
from tests.exports.test_markdown import structure

UPPER = "adversarial_risk.upper"


def edited(changes=(), **options):
    content = copy.deepcopy(digits_report(**options).to_dict())
    for path, value in dict(changes).items():
        *parents, last = (int(step) if step.isdigit() else step for step in path.split("."))
        node = content
        for step in parents:
            node = node[step]
        node[last] = value
    return content


def save(old, new):
    Path("old.json").write_text(json.dumps(old))
    Path("new.json").write_text(json.dumps(new))
    return "old.json", "new.json"


def test_a_worse_model_fails_and_the_way_back_passes(run):
    worse = advaudit.audit(SVM.with_name("mlp.pkl"), DIGITS, 0.3, effort="fast")
    old, new = save(edited(), worse.to_dict())
    result = run("compare", old, new, "--json", "-", "--markdown", "out.md")
    found = json.loads(result.stdout)
    assert result.exit_code == 1
    assert found["gate"]["checks"][0]["failure"] == "regressed"
    assert (
        found["changes"][UPPER]["change"]
        == worse.adversarial_risk.upper - digits_report().adversarial_risk.upper
    )
    assert [layer["old_name"] is None for layer in found["layers"]] == [False, True]
    for shown in (result.stderr, Path("out.md").read_text("utf-8")):
        assert all(word in shown for word in ("regressed", "T3 complexity", "certified", "Spectral norms"))
    assert run("compare", new, old).exit_code == 0
    assert run("compare", old, new, "--tolerance", 0.9).exit_code == 0


@pytest.mark.parametrize(
    ("upper", "tolerance", "passed"),
    [(0.25, 0, True), (0.25 + 1e-12, 0, False), (0.375, 0.125, True), (0.375 + 1e-12, 0.125, False)],
)
def test_the_gate_compares_unrounded_numbers(upper, tolerance, passed):
    assert compare(edited({UPPER: 0.25}), edited({UPPER: upper}), tolerance).gate.passed is passed


def test_less_proof_is_not_called_a_regression():
    counts = digits_report().samples
    looser = {UPPER: 0.5, "samples.certified": counts.certified - 99, "samples.undecided": 99}
    found = compare(edited(), edited(looser | {"run.effort": "theory", "run.stopped": "timeout"}))
    assert found.gate.checks[0].failure == "unproven"
    assert "--timeout" in found.notes[-1]
    assert "theory" in found.notes[-2]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("changes", "failure"),
    [
        ({"adversarial_risk": None, "data.held_out": False}, "missing"),
        ({UPPER: None}, "missing"),
        ({"run.interrupted": True}, "interrupted"),
    ],
)
def test_a_missing_number_or_an_interrupt_never_passes(run, changes, failure, order):
    result = run("compare", *save(edited(), edited(changes))[::order], "--tolerance", 1)
    assert result.exit_code == 1
    assert f"Gate failed ({failure})" in result.output


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"eps": 0.2}, "--eps: 0.3, then 0.2"),
        ({"norm": "1"}, "--norm"),
        ({"clip": (0, 1)}, "--clip"),
        ({"feature_scale": "range"}, "--feature-scale"),
        ({"delta": 0.1}, "--delta"),
        ({"scale": 2}, "--scale"),
        ({"limit": 99}, "--limit"),
        ({"seed": 1}, "--seed"),
    ],
)
def test_another_question_is_refused(run, options, named):
    result = run("compare", *save(edited(limit=100), edited(**{"limit": 100} | options)))
    assert result.exit_code == 2
    assert named in result.stderr


def test_other_data_and_other_labels_are_refused(tmp_path):
    with pytest.raises(InputError, match="the data file"):
        compare(edited(), edited({"data.sha256": "0" * 64}))
    with np.load(DIGITS) as digits:
        np.savez(tmp_path / "two.npz", x=digits["x"], y=digits["y"], other=digits["y"] // 2)
    old, new = (
        advaudit.audit(SVM, tmp_path / "two.npz", 0.1, x_key="x", y_key=key, effort="theory").to_dict()
        for key in ("y", "other")
    )
    with pytest.raises(InputError, match="labels"):
        compare(old, new)


def test_data_without_a_hash_is_refused():
    report = advaudit.audit(*linear_case()[:2], 0.1, effort="theory").to_dict()
    report["data"]["sha256"] = None
    with pytest.raises(InputError, match="no hash"):
        compare(report, report)


def test_a_moved_file_and_another_seed_are_the_same_question():
    assert compare(edited(), edited({"data.path": "elsewhere.npz"}, seed=5)).gate.passed


@pytest.mark.parametrize(
    "changes",
    [{UPPER: value} for value in (float("nan"), -0.1, 2, "0.1", True, 10**400)]
    + [
        {"schema_version": 2},
        {"samples": None},
        {"samples.attacked": 1.5},
        {"data": []},
        {"model.layers": [1]},
    ],
    ids=lambda changes: str(changes)[:40],
)
def test_a_damaged_report_is_refused_by_name(run, changes):
    result = run("compare", *save(edited(), edited(changes)))
    assert result.exit_code == 2
    assert result.stderr.startswith("Error: new.json: ")


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b"null", b"\xff\x00\x80", b'{"schema_version": 1}'])
def test_a_file_that_is_no_report_is_refused_by_name(run, content):
    old, new = save(edited(), {})
    Path(new).write_bytes(content)
    result = run("compare", old, new)
    assert result.exit_code == 2
    assert result.stderr.startswith("Error: new.json: ")


@pytest.mark.parametrize("arguments", [("--tolerance", 5), ("--tolerance", -0.1), ("--json", "old.json")])
def test_bad_options_harm_nothing(run, arguments):
    assert run("compare", *save(edited(), edited()), *arguments).exit_code == 2
    assert json.loads(Path("old.json").read_text()) == edited()


def test_names_stay_text(run):
    def shown(name):
        named = edited({"model.path": name, "model.layers.0.name": name, "run.effort": name})
        return run("compare", *save(edited(), named), "--markdown", "-")

    ordinary = structure(shown("name").stdout)
    for name in NAMES:
        result = shown(name)
        assert structure(result.stdout) == ordinary
        assert name[:4] in result.stderr
        assert "\x1b" not in result.stderr


def test_it_runs_without_torch_or_numpy(workspace):
    script = (
        "import sys; from advaudit.cli.group import cli\n"
        "cli.main(sys.argv[1:], standalone_mode=False)\n"
        "print(sorted({'torch', 'numpy', 'matplotlib', 'jinja2'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, "compare", *save(edited(), edited()), "--markdown", "out.md"]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    assert b"Gate passed" in output
    assert output.splitlines()[-1] == b"[]"


def test_one_model_file_read_in_two_ways_is_pointed_out():
    assert "--mean" in compare(edited(), edited(mean=0.5), 1).notes[-1]
