import itertools
import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import beta

from advaudit.bounds.holdout.confidence import interval
from advaudit.gates import conditions as gates
from advaudit.results.counts import Counts
from advaudit.results.document import document
from tests.cli.svm import BOUND, DATA, report_of, words

NETWORK = ("bound", "sample_models/mlp.pkl", DATA)


def check_of(result):
    (check,) = report_of(result)["gate"]["checks"]
    assert result.exit_code == (0 if check["passed"] else 1)
    return check


def extremes(counts):
    return [counts, counts.all_decided("attacked"), counts.all_decided("certified")]


def upper_limit(errors, n):
    return beta.ppf(0.975, errors + 1, n - errors)


@pytest.mark.parametrize(
    "option, section, name",
    [("--max-risk", "adversarial_risk", "upper"), ("--max-bound", "theorem1", "rigorous_total")],
)
def test_gates_compare_unrounded_values(run, option, section, name):
    arguments = *BOUND, "--eps", 0.1, "--json", "-"
    value = report_of(run(*arguments))[section][name]
    assert check_of(run(*arguments, option, value))["passed"]
    assert not check_of(run(*arguments, option, math.nextafter(value, 0)))["passed"]


def test_a_refuted_gate_still_writes_its_exports(run):
    result = run(*BOUND, "--eps", 0.4, "--max-risk", 0.1, "--json", "r.json")
    report = json.loads(Path("r.json").read_text())
    assert result.exit_code == 1 and report["adversarial_risk"]["lower"] > 0.1
    assert report["gate"]["checks"][0]["failure"] == "refuted"
    assert result.stdout.endswith("Gate failed: refuted.\n")


def test_an_unproven_gate_says_how_many_proofs_it_lacks(run):
    result = run(*NETWORK, "--eps", 0.3, "--effort", "theory", "--max-risk", 0.1, "--json", "-")
    check, errors = check_of(result), 600 - report_of(result)["samples"]["certified"]
    assert check["failure"] == "unproven" and "--effort standard" in check["explanation"]
    enough = int(re.search(r"certifying (\d+)", check["explanation"])[1])
    assert upper_limit(errors - enough, 600) <= 0.1 < upper_limit(errors - enough + 1, 600)


def test_a_gate_with_too_little_data_says_how_much_it_needs(run):
    result = run(*BOUND, "--eps", 0.1, "--max-risk", 0.075, "--json", "-")
    check, share = check_of(result), 1 - report_of(result)["samples"]["certified"] / 600
    assert check["failure"] == "too little data"
    n = int(re.search(r"about ([\d,]+) samples", check["explanation"])[1].replace(",", ""))
    assert upper_limit(share * n, n) <= 0.075 < upper_limit(share * (n - 1), n - 1)


@pytest.mark.parametrize(
    "gate",
    [
        "--training-data --max-risk 1",
        "--require model.layers[5].spectral_norm>=0",
        "--require threat.clip.0>=-9",
    ],
)
def test_a_gate_without_its_number_never_passes(run, gate):
    check = check_of(run(*BOUND, "--eps", 0.1, "--json", "-", *gate.split()))
    assert (check["passed"], check["value"], check["failure"]) == (False, None, "missing")


@pytest.mark.parametrize(
    "condition, passed",
    [
        ("samples.attacked<=0", False),
        ("adversarial_risk.lower<=0.1", False),
        ("per_class[8].attacked<=1", False),
        ("methods[0].count<=100", False),
        ("samples.attacked<=600", True),
        ("samples.misclassified<=100", True),
        ("samples.undecided>=1", True),
    ],
)
@pytest.mark.parametrize("cut", ["--timeout=1e-6", "--effort=theory", "--effort=theory --stop-early"])
def test_no_gate_passes_that_the_skipped_attacks_could_fail(run, condition, passed, cut):
    check = check_of(run(*NETWORK, "--eps", 0.4, *cut.split(), "--require", condition, "--json", "-"))
    assert check["failure"] == (None if passed else "unproven")


def test_a_passed_limit_on_attacks_says_what_it_leaves_out(run):
    arguments = *NETWORK, "--eps", 0.4, "--effort", "fast", "--limit", 200, "--json", "-"
    attacked = report_of(run(*arguments))["samples"]["attacked"]
    result = run(*arguments, f"--require=samples.attacked<={attacked}")
    check, undecided = check_of(result), report_of(result)["samples"]["undecided"]
    assert check["passed"] and f"leaves out {undecided} undecided" in check["explanation"]


@pytest.mark.parametrize(
    "condition, failure",
    [
        ("data.n>=1000", "too little data"),
        ("per_class[0].undecided<=0", "unproven"),
        ("per_class[0].certified>=600", "refuted"),
        ("samples.misclassified>=100", "refuted"),
        ("shift_risk.upper<=0.01", "refuted"),
        ("shift_risk.upper<=0.5", "unproven"),
    ],
)
def test_a_failed_requirement_says_whether_more_work_could_help(run, condition, failure):
    result = run(*NETWORK, "--eps", 0.6, "--effort", "theory", "--require", condition, "--json", "-")
    assert check_of(result)["failure"] == failure


def test_the_next_step_follows_the_gates_failure(run):
    def next_step(*arguments):
        return words(run(*arguments, "--verbose").stdout).partition("Next step")[2]

    risk = report_of(run(*BOUND, "--eps", 0.4, "--json", "-"))["adversarial_risk"]["upper"]
    assert "more held-out data" in next_step(*BOUND, "--eps", 0.4, "--max-risk", risk - 0.01)
    assert "more robust" in next_step(*BOUND, "--eps", 0.4, "--max-risk", 0.1)
    assert "more accurate" in next_step(*BOUND, "--eps", 0, "--max-risk", 0.01)


def test_every_condition_must_hold(run):
    conditions = ["data.n >= 600", "model.layers.0.spectral_norm<=100", "per_class[3].certified>=600"]
    result = run(*BOUND, "--eps", 0.1, "--json", "-", *(f"--require={condition}" for condition in conditions))
    assert [check["passed"] for check in report_of(result)["gate"]["checks"]] == [True, True, False]
    assert result.exit_code == 1


@pytest.mark.parametrize("limit, passed", [(1, True), (0.01, False)])
def test_stop_early_ends_once_the_gate_is_certain(run, limit, passed):
    gates = "--max-risk", limit, "--max-class-risk", 1
    report = report_of(run(*NETWORK, "--eps", 0.3, *gates, "--stop-early", "--json", "-"))
    assert report["run"]["stopped"] == "settled" and report["samples"]["undecided"] > 0
    assert report["gate"]["passed"] is passed


def test_a_settled_gate_has_one_outcome_however_the_open_samples_fall():
    def partial(counts):
        return document(samples=counts, adversarial_risk=interval(counts, 0.05))

    rng, settled = np.random.default_rng(0), 0
    paths = [f"samples.{name}" for name in Counts._fields] + [
        "adversarial_risk.lower",
        "adversarial_risk.upper",
    ]
    for _ in range(200):
        counts = Counts(*rng.integers(1, 5, 4).tolist())
        gate = [
            gates.parse(
                f"{path}{rng.choice(['<=', '>='])}{rng.random() if 'risk' in path else rng.integers(8)}"
            )
            for path in rng.choice(paths, 2)
        ]
        if gates.settled(gate, [partial(end) for end in extremes(counts)]):
            settled += 1
            moves = (move for move in itertools.product(range(5), repeat=2) if sum(move) <= counts.undecided)
            futures = (partial(Counts(*np.add(counts, [0, *move, -sum(move)]).tolist())) for move in moves)
            assert len({all(condition.holds(future) for condition in gate) for future in futures}) == 1
    assert 50 < settled < 200


def test_a_number_that_only_the_finished_audit_gives_is_never_settled():
    ends = [document(samples=end) for end in extremes(Counts(0, 0, 5, 5))]
    assert not gates.settled([gates.parse("shift_risk.upper<=1")], ends)
    assert not gates.settled(
        [gates.parse("samples.certified>=1"), gates.parse("per_class.0.attacked<=0")], ends
    )
