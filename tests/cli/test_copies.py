"""Copies of a row are one draw, however many there are of each."""

import numpy as np
import pytest
from pytest import approx
from scipy.stats import binomtest

import advaudit
from advaudit.report.curve_trace import trace_curve
from tests.report.cases import linear_case

MODEL, (X, Y), DISTANCE = linear_case(60)
EPS = 0.2
WRONG = DISTANCE <= EPS
UNEVEN = [np.where(WRONG, 2, 50), np.where(WRONG, 50, 2)]


def copied(times):
    return X.repeat(times, 0), Y.repeat(times)


def exact(errors, n):
    return binomtest(int(errors), n).proportion_ci()


def test_even_copies_give_the_bounds_of_the_rows_themselves():
    once, often = (advaudit.audit(MODEL, copied(times), EPS) for times in (1, 20))
    assert (often.data.n, often.data.independent) == (1200, 60)
    assert (once.distinct_samples, often.distinct_samples) == (None, once.samples)
    assert often.adversarial_risk == approx(exact(WRONG.sum(), 60))
    assert often.shift_risk.upper == approx(once.shift_risk.upper)
    once, often = (advaudit.risk_curve(MODEL, copied(times), EPS, max_risk=0.4) for times in (1, 20))
    assert often.band_width == approx(np.sqrt(np.log(20) / 120))
    assert (often.claim.eps, often.points[0].risk_upper) == approx(
        (once.claim.eps, once.points[0].risk_upper)
    )


@pytest.mark.parametrize("times", UNEVEN)
def test_uneven_copies_cover_both_the_rows_and_the_distinct_rows(times):
    share, plain = np.average(WRONG, weights=times), exact(WRONG.sum(), 60)
    report = advaudit.audit(MODEL, copied(times), EPS)
    lower, upper = report.adversarial_risk
    assert lower <= min(plain.low, share) + 1e-9 and upper >= max(plain.high, share) - 1e-9
    assert report.shift_risk.upper >= advaudit.audit(MODEL, (X, Y), EPS).shift_risk.upper - 1e-9
    curve = advaudit.risk_curve(MODEL, copied(times), EPS)
    band = min(1, max(share, WRONG.mean()) + np.sqrt(np.log(20) / 120))
    assert (curve.points[0].risk_upper, trace_curve(curve, 9).band[-1]) == approx((band, band))


@pytest.mark.parametrize("times", [20, *UNEVEN])
def test_stop_early_and_the_gate_agree(times):
    upper = advaudit.audit(MODEL, copied(times), EPS).adversarial_risk.upper
    for limit in (upper, upper * 0.99):
        report = advaudit.audit(MODEL, copied(times), EPS, max_risk=limit, stop_early=True)
        assert report.gate.passed is (limit == upper)


def test_the_advice_asks_for_distinct_rows():
    once, often = (advaudit.audit(MODEL, copied(t), EPS, max_risk=WRONG.mean() + 0.03) for t in (1, 20))
    assert often.gate.checks[0].failure == "too little data"
    assert often.gate.checks[0].explanation == once.gate.checks[0].explanation.replace(
        " samples,", " distinct samples,"
    )


def test_copies_do_not_shrink_theorem_1():
    once, often = (advaudit.audit(MODEL, copied(times), EPS).theorem1 for times in (1, 20))
    assert often.rigorous_total == approx(once.rigorous_total)
