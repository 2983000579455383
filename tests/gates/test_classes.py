"""Risk by class, on a linear model whose distances to an error are known in closed form."""

import math

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

import advaudit
from advaudit.compare import compare
from advaudit.errors import InputError
from advaudit.report import html, junit, markdown

EPS = 0.25
_rng = np.random.default_rng(0)
RARE = np.arange(4000) % 40 == 0
X = _rng.normal(size=(4000, 2)) + 4 * RARE[:, None] * [1, 0]
Y = np.where(RARE, "fraud", "legit")


def cut_at(position, classes=("fraud", "legit")):
    """Answers "fraud" where the first feature is above `position`."""
    model = LogisticRegression().fit(X[:2], Y[:2])
    model.coef_, model.intercept_ = np.array([[-1.0, 0]]), np.array([float(position)])
    if len(classes) == 3:  # the third class is never the answer
        model.coef_, model.intercept_ = np.array([[1.0, 0], [0, 0], [0, 0]]), np.array([-position, 0, -99.0])
    model.classes_ = np.array(classes)
    return model


def distances(position):
    return np.maximum(0, np.where(RARE, X[:, 0] - position, position - X[:, 0]))


def limits(errors, n):
    return tuple(binomtest(int(errors), int(n)).proportion_ci(0.95, "exact"))


USEFUL, CONSTANT = 2.6, 50


def audit(position=USEFUL, data=(X, Y), **options):
    return advaudit.audit(cut_at(position), data, EPS, **options)


def failures(result):
    return [check.failure for check in result.gate.checks]


def test_each_class_has_the_exact_interval_of_its_own_rows():
    broken = distances(USEFUL) <= EPS
    for row, rows in zip(audit().per_class, (RARE, ~RARE), strict=True):
        assert row.risk == pytest.approx(limits(broken[rows].sum(), rows.sum()))
    assert [row.risk for row in audit(training_data=True).per_class] == [None, None]


def test_copies_do_not_narrow_a_class():
    once, often = audit(), audit(data=(np.tile(X, (5, 1)), np.tile(Y, 5)))
    assert often.per_class[0].n == 500
    assert often.per_class[0].risk == pytest.approx(once.per_class[0].risk)


@pytest.mark.parametrize("stop_early", [False, True])
def test_the_class_gate_turns_at_the_worst_upper_limit(stop_early):
    upper = audit().per_class[0].risk.upper
    assert audit(max_class_risk=upper, stop_early=stop_early).gate.passed
    (check,) = audit(max_class_risk=math.nextafter(upper, 0), stop_early=stop_early).gate.checks
    assert not check.passed and check.path == "per_class.0.risk.upper" and "class fraud" in check.explanation


def test_a_class_without_samples_fails_the_gate_unless_it_is_left_out():
    model = cut_at(USEFUL, ("fraud", "legit", "other"))
    (check,) = advaudit.audit(model, (X, Y), EPS, max_class_risk=0.9).gate.checks
    assert check.failure == "too little data" and "no samples" in check.explanation
    assert advaudit.audit(model, (X, Y), EPS, max_class_risk=0.9, source="fraud,legit").gate.passed
    assert failures(audit(max_class_risk=1, training_data=True)) == ["missing"]


@pytest.mark.parametrize(
    ("position", "options", "expected"),
    [
        (CONSTANT, {}, ["uninformative"]),
        (4.3, {}, ["uninformative"]),  # most of the class is lost only under attack
        (4.3, {"stop_early": True}, ["uninformative"]),
        (USEFUL, {}, [None]),
        (CONSTANT, {"max_class_risk": 1}, [None, None]),
        (CONSTANT, {"require": "per_class[1].risk.upper<=0.5"}, [None, None]),
        (CONSTANT, {"require": "per_class[0].n>=5"}, ["uninformative", None]),
        (CONSTANT, {"source": "legit"}, [None]),
        (CONSTANT, {"source": "legit,fraud"}, ["uninformative"]),
        (CONSTANT, {"target": "fraud"}, [None]),
        (4.3, {"max_risk": 0.029}, [None]),  # the constant answer's upper limit is 3.03%
    ],
)
def test_a_limit_that_the_constant_answer_meets_is_uninformative(position, options, expected):
    assert failures(audit(position, **{"max_risk": 0.05} | options)) == expected


def test_every_format_names_the_worst_class_before_its_tables():
    report = audit(CONSTANT)
    for page in (markdown.render(report), html.render(report), junit.render(report), report._repr_html_()):
        assert "Class fraud is much worse" in page.partition("<table")[0].partition("| Verdict")[0]
    assert "much worse" not in markdown.render(audit(2))


def test_source_filters_before_the_limit_and_changes_neither_scales_nor_warnings():
    for position in (USEFUL, 4.3, CONSTANT):
        whole, part = (audit(position, feature_scale="std", source=source) for source in (None, "fraud"))
        assert (part.threat, part.warnings) == (whole.threat, whole.warnings)
        assert part.adversarial_risk == whole.per_class[0].risk and not part.data.subsampled
    limited = audit(source="fraud", limit=60)
    assert limited.data.n == 60 and limited.data.subsampled and RARE[limited.evidence.verdicts.row].all()
    assert audit(target="legit").samples == audit(source="fraud").samples


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "frad"}, "no class 'frad'.*Did you mean 'fraud'"),
        ({"source": "fraud", "target": "fraud"}, "none would remain"),
        ({"source": "fraud", "data": (X[~RARE], Y[~RARE])}, "no row is labelled fraud"),
    ],
)
def test_a_choice_of_classes_that_leaves_nothing_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        audit(**options)


def test_self_label_counts_the_answers_that_can_change():
    report = audit(data=X, self_label=True)
    near = abs(X[:, 0] - USEFUL) <= EPS
    assert report.samples == (0, near.sum(), (~near).sum(), 0)
    assert "a changed answer" in markdown.render(report)
    assert audit(data=X, self_label=True, source="fraud").data.n == (X[:, 0] > USEFUL).sum()
    assert compare(report, audit(3, X, self_label=True), 0.1).changes["samples.attacked"].change < 0


def test_a_curve_claims_nothing_for_the_constant_answer():
    curve = advaudit.risk_curve(cut_at(CONSTANT), (X, Y), max_risk=0.05)
    assert curve.claim.eps is None and failures(curve) == ["uninformative"]
    assert advaudit.risk_curve(cut_at(CONSTANT), (X, Y), max_risk=0.05, source="legit").gate.passed


def test_a_curve_ends_its_claim_where_a_class_is_lost():
    points = np.arange(1, 21) / 20
    claim = advaudit.risk_curve(cut_at(3.5), (X, Y), points, max_risk=0.2).claim
    lost = [limits((distances(3.5)[RARE] <= eps).sum(), 100)[0] > 0.5 for eps in points]
    first = lost.index(True)
    assert claim.limiting_class == "fraud" and points[first - 1] <= claim.eps < points[first]


def test_a_curve_holds_each_class_to_its_own_band():
    one_class = advaudit.risk_curve(cut_at(USEFUL), (X, Y), max_class_risk=0.5, source="fraud")
    assert one_class.to_dict()["gate"]["checks"][0]["name"] == "max-class-risk"
    claim = advaudit.risk_curve(cut_at(USEFUL), (X, Y), max_class_risk=0.5).claim
    allowed = math.floor(100 * (0.5 - math.sqrt(math.log(20) / 200)))
    assert claim.eps == pytest.approx(np.sort(distances(USEFUL)[RARE])[allowed], rel=1e-6)
    assert failures(advaudit.risk_curve(cut_at(CONSTANT), (X, Y), max_class_risk=0.5)) == ["refuted"]


def test_compare_fails_on_a_lost_class_although_the_whole_improved():
    old, new = audit(2), audit(CONSTANT)
    found = compare(old, new)
    assert new.adversarial_risk.upper < old.adversarial_risk.upper
    assert failures(found) == [None, "regressed"] and "Class fraud" in found.gate.checks[1].explanation
    assert compare(old, new, tolerance=1).gate.passed
    slightly = compare(old, audit(2.3))
    assert slightly.gate.passed and slightly.classes[0].errors_found.change > 0


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"source": "fraud"}, "--source"),
        ({"target": "fraud"}, "--target"),
        ({"self_label": True}, "--self-label"),
        ({"threat": {"features": {"0": {"direction": "up"}}}}, "--threat"),
    ],
)
def test_compare_refuses_another_threat(options, flag):
    with pytest.raises(InputError, match=flag) as refusal:
        compare(audit(), audit(**options))
    assert "--limit" not in str(refusal.value)


def test_a_changed_threshold_is_a_change_of_the_model():
    new = audit().to_dict()
    new["model"] |= {"threshold": 0.2, "threshold_on": "probability"}
    assert any("threshold was the default" in note for note in compare(audit(), new).notes)
