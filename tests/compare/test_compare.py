import copy
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import LinearSVC

import advaudit
from advaudit.compare import compare
from advaudit.errors import InputError
from tests.report.cases import DIGITS, NAMES, SVM, digits_report, linear_case
from tests.report.test_markdown import structure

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


def test_arrays_are_compared_by_their_content():
    model, (x, y), _ = linear_case()

    def audited(x, y, **options):
        return advaudit.audit(model, (x, y), 0.1, effort="theory", **options)

    old = audited(x, y)
    assert compare(old, audited(np.asfortranarray(x), y.astype(bool))).gate.passed
    moved, swapped = x.copy(), y.copy()
    moved[200, 1] += 1e-9
    swapped[[y.argmin(), y.argmax()]] = 1, 0
    for new, cause in [((moved, y), "features"), ((x, swapped), "labels"), ((x, 1 - y), "labels")]:
        with pytest.raises(InputError, match=f"differ in the {cause}"):
            compare(old, audited(*new))


def test_arrays_can_be_compared_with_their_file():
    with np.load(DIGITS) as digits:
        new = advaudit.audit(SVM, (digits["x"], digits["y"]), 0.3, effort="fast")
    assert compare(edited(), new).gate.passed


def test_a_model_may_order_its_classes_and_columns_differently(tmp_path):
    _, (x, y), _ = linear_case()
    table = pd.DataFrame(x, columns=list("abc"))
    table.assign(label=np.array(["no", "yes"])[y]).to_csv(path := tmp_path / "d.csv", index=False)
    old, new = (
        advaudit.audit(LinearSVC().fit(table[list(columns)], labels), path, 0.1, classes=classes)
        for columns, labels, classes in [("abc", y, "no,yes"), ("cab", 1 - y, "yes,no")]
    )
    assert old.samples == new.samples and compare(old, new).gate.passed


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


def test_another_normalisation_is_shown_as_a_change_of_the_model():
    new = edited(mean=0.5, std=2, layout="chw")
    assert (new["model"]["mean"], new["model"]["std"], new["data"]["layout"]) == ([0.5], [2], "chw")
    notes = " ".join(compare(edited(), new).notes)
    assert "--mean was not given and is [0.5]" in notes and "--std" in notes and "--layout" in notes


def test_a_baseline_that_nothing_can_fail_is_pointed_out():
    assert "tighter baseline" in " ".join(compare(edited({UPPER: 1.0}), edited()).notes)


def loose(clean, attacked, effort="fast", stopped=None, attack_risk=None):
    """A report that certifies nothing, so that its upper limit cannot rise."""
    counts = {
        "misclassified": clean,
        "attacked": attacked,
        "certified": 0,
        "undecided": 600 - clean - attacked,
    }
    run = {"run.effort": effort, "run.stopped": stopped}
    return edited({UPPER: 1.0, "samples": counts, "attack_risk": attack_risk, **run})


CUT_AFTER_THE_ATTACK = "thorough", "timeout", {"lower": 0.0, "upper": 0.1}


@pytest.mark.parametrize(
    ("old", "new", "failure"),
    [
        ((2, 0), (600, 0), "regressed"),
        ((2, 10), (2, 17), "regressed"),
        ((2, 10), (2, 16), None),  # exactly the tolerance
        ((2, 100), (50, 10), None),  # more clean errors, but fewer errors
        ((2, 0, "theory"), (2, 500), None),
        ((2, 10, "fast", "timeout"), (2, 500), None),
        ((2, 10, "fast", "settled"), (2, 500), None),
        ((2, 0, "theory"), (30, 0, "thorough"), "regressed"),  # effort finds no clean errors
        ((2, 0, "theory"), (30, 0, "theory"), "regressed"),
        ((2, 10, "standard"), (2, 50), "regressed"),
        ((2, 10), (2, 0, "theory"), "unproven"),
        ((2, 10), (2, 5, "fast", "timeout"), "unproven"),
        ((2, 0, "theory"), (2, 0, "theory"), None),
        ((2, 10, "standard"), (2, 10, "fast"), "unproven"),
        ((2, 10, "thorough"), (2, 10, "attack"), None),
        ((2, 10, "standard", "timeout"), (2, 0, "standard", "timeout"), "unproven"),
        ((2, 10, "standard"), (2, 10, *CUT_AFTER_THE_ATTACK), None),
        ((2, 10, *CUT_AFTER_THE_ATTACK), (2, 500, *CUT_AFTER_THE_ATTACK), "regressed"),
    ],
)
def test_errors_that_were_found_may_not_rise_unless_effort_explains_it(run, old, new, failure):
    result = run("compare", *save(loose(*old), loose(*new)), "--tolerance", 0.01, "--json", "-")
    (check,) = json.loads(result.stdout)["gate"]["checks"]
    assert (result.exit_code, check["failure"]) == (int(failure is not None), failure)


def test_a_report_of_the_first_release_still_compares():
    stored = Path(__file__).parents[1] / "report/report_v1.json"
    found = compare(stored, digits_report(eps=0.1, clip=(0, 1)), 1e-9)
    assert found.gate.passed and "Audit that model again" in found.notes[-1]
    assert compare(stored, stored).gate.passed


def test_no_effort_is_suggested_for_a_model_without_proofs():
    opaque = loose(2, 10, "standard")
    opaque["model"]["why_no_proofs"] = "It is only attacked."
    for check in compare(edited(), opaque).gate.checks:
        assert check.failure == "regressed" or "It is only attacked." in check.explanation
    assert compare(edited(), opaque).gate.checks[0].failure == "unproven"
