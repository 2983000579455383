import random

import pytest

from advaudit.results.formatting import confidence, number, percent, plain


@pytest.mark.parametrize(
    "value, shown",
    [
        (0.1, "0.1"),
        (1234.56, "1,235"),
        (26629.4, "26,629"),
        (1.23456e7, "1.235e+07"),
        (10**7, "10,000,000"),
        (None, "n/a"),
    ],
)
def test_numbers(value, shown):
    assert number(value) == shown


def test_a_rounded_bound_is_still_a_bound():
    rng = random.Random(0)
    for _ in range(500):
        value, share = 10 ** rng.uniform(-12, 12), rng.random() ** 6
        low, high = (float(number(value, way).replace(",", "")) for way in ("down", "up"))
        assert low <= value <= high <= low * 1.0011
        low, high = (float(percent(share, way)[:-1]) for way in ("down", "up"))
        assert 0 < low <= 100 * share <= high <= low + 0.11


def test_nearly_all_is_not_shown_as_all():
    assert (percent(0.9999), percent(1.0), percent(0.9999, "up")) == ("99.9%", "100%", "100.0%")


def test_confidence_is_never_rounded_to_certainty():
    assert (confidence(0.05), confidence(0.1), confidence(1e-9)) == ("95%", "90%", "99.9999999%")
    assert confidence(1e-300).startswith("99.9")


def test_control_characters_are_spelled_out_and_letters_kept():
    assert plain("é猫 \x1b\x9b\r\u202e\udcff") == r"é猫 \x1b\x9b\r\u202e\udcff"
