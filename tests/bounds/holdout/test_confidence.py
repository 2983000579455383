import numpy as np
import pytest
from pytest import approx
from scipy.optimize import linprog
from scipy.special import bdtr, bdtrc

from advaudit.bounds.holdout.confidence import interval, risk_band, samples_needed, shift_risk
from advaudit.results.counts import Counts


def test_limits_solve_the_binomial_tails():
    lower, upper = interval(Counts(misclassified=3, attacked=4, certified=180, undecided=13), 0.1)
    assert bdtrc(6, 200, lower) == approx(0.05)
    assert bdtr(20, 200, upper) == approx(0.05)


def test_limits_at_the_ends():
    assert interval(Counts(0, 0, 50, 0), 0.05) == (0, approx(1 - 0.025 ** (1 / 50)))
    assert interval(Counts(50, 0, 0, 0), 0.05) == (approx(0.025 ** (1 / 50)), 1)
    assert interval(Counts(0, 0, 0, 50), 0.05) == (0, 1)
    assert interval(Counts(0, 0, 1000, 0), 1e-30).upper == approx(1 - 5e-31 ** (1 / 1000))


@pytest.mark.parametrize("risk", [0.01, 0.2, 0.9])
@pytest.mark.parametrize("open_share", [0, 0.1])
def test_coverage_by_simulation(risk, open_share):
    rng, n, covered = np.random.default_rng(0), 80, []
    for errors in rng.binomial(n, risk, 2000).tolist():
        found, proven = (int(rng.binomial(count, 1 - open_share)) for count in (errors, n - errors))
        lower, upper = interval(Counts(0, found, proven, n - found - proven), 0.1)
        covered.append(lower <= risk <= upper)
    assert np.mean(covered) >= 0.9


def test_samples_needed():
    assert samples_needed(Counts(0, 0, 10, 0), 0.05, 0.01) == np.ceil(np.log(0.025) / np.log(0.99))
    n = samples_needed(Counts(1, 0, 9, 0), 0.05, 0.12) // 10
    assert interval(Counts(n + 1, 0, 9 * n + 9, 0), 0.05).upper <= 0.12
    assert interval(Counts(n - 1, 0, 9 * n - 9, 0), 0.05).upper > 0.12
    assert samples_needed(Counts(1, 0, 9, 0), 0.05, 0.1) is None


def test_the_band_covers_every_eps_at_once():
    rng, misses = np.random.default_rng(0), 0
    for _ in range(400):
        radii = rng.uniform(size=40)  # so that the risk at ε is ε
        misses += any(risk_band(radii, np.nextafter(radius, 0), 0.2) < radius for radius in radii)
    assert 0.05 < misses / 400 <= 0.22


def test_a_radius_equal_to_eps_is_exposed_and_a_large_delta_gains_nothing():
    radii = np.repeat([0, 0.5, 1, np.inf], 100)
    assert risk_band(radii, 0.5, 0.05) == approx(0.5 + np.sqrt(np.log(20) / 800))
    assert risk_band(radii, 0.5, 0.9) == risk_band(radii, 0.5, 0.5)


@pytest.mark.parametrize("eps", [0, 0.01, 0.2, 5])
def test_shift_risk_is_the_best_transport_plan(eps):
    radii = np.maximum(0, np.random.default_rng(1).normal(1, 1, 300))
    bought = -linprog(-np.ones(300), [radii], [300 * eps], bounds=(0, 1)).fun / 300
    assert shift_risk(radii, eps, 0.05) == approx(min(1, bought + np.sqrt(np.log(20) / 600)))
    assert shift_risk(radii, eps, 0.05) >= risk_band(radii, eps, 0.05)


def test_an_infinite_radius_cannot_be_bought():
    assert shift_risk(np.repeat([1, np.inf], 200), 100, 0.05) == approx(0.5 + np.sqrt(np.log(20) / 800))
