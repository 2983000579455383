"""Numbers and users' text as every renderer shows them."""

import math
import unicodedata
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal
from typing import Literal

Rounding = Literal["nearest", "up", "down"]  # an upper bound is rounded up and a lower one down
_MODES = {"nearest": ROUND_HALF_EVEN, "up": ROUND_CEILING, "down": ROUND_FLOOR}
_BIDI_CONTROLS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")
NORM_NAMES = {"2": "ℓ2", "inf": "ℓ∞", "1": "ℓ1"}
MISSING = "n/a"


def number(value: float | None, rounding: Rounding = "nearest", digits: int = 4) -> str:
    """`digits` significant digits: 0.1234, 1,235, 1.235e+07. Whole numbers keep all of theirs."""
    if value is None or math.isnan(value):
        return MISSING
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if isinstance(value, int) and abs(value) < 10**12:
        return f"{value:,}"
    if digits >= 4 and 10**digits <= abs(value) < 10**6:  # written out in full, so pad with no false zeros
        digits = len(str(int(abs(value))))
    rounded = float(Context(digits, _MODES[rounding]).create_decimal(str(value)))
    return f"{rounded:,.0f}" if 10 ** (digits - 1) <= abs(rounded) < 10**6 else f"{rounded:.{digits}g}"


def percent(share: float | None, rounding: Rounding = "nearest") -> str:
    """To a tenth of a percent; below 1%, to two significant digits."""
    if share is None:
        return MISSING
    value = Decimal(str(share)) * 100
    if abs(value) < 1 or value == 100:
        return f"{Context(2, _MODES[rounding]).create_decimal(value).normalize():f}%"
    mode = "down" if rounding == "nearest" and 99.9 < value < 100 else rounding  # nearly all is not all
    return f"{value.quantize(Decimal('0.1'), _MODES[mode]):f}%"


def exact_percent(share: float) -> str:
    """A share that the user chose, with all its digits."""
    return f"{share * 100:.12g}%"


def confidence(delta: float) -> str:
    return f"{(Context(14, ROUND_FLOOR).subtract(1, Decimal(str(delta))) * 100).normalize():f}%"


def count(n: int, noun: str = "sample") -> str:
    return f"{number(n)} {noun}{'' if n == 1 else 's'}"


def listed(names: Sequence[object], last: str = "and", most: int = 12) -> str:
    """Such as "a, b and c". A long list ends with the number of names that it leaves out."""
    words = list(map(str, names[:most]))
    if len(names) > most:
        words.append(f"{number(len(names) - most)} more")
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def bracket(lower: float | None, upper: float | None) -> str:
    """Two bounds on one number, in words. A missing upper bound is one that overflowed."""
    if upper is None:
        found = "" if lower is None else f"at least {number(lower, 'down')}, and "
        return f"{found}not bounded within the range of float64"
    if lower is None:
        return f"at most {number(upper, 'up')}"
    low, high = number(lower, "down"), number(upper, "up")
    return low if low == high else f"between {low} and {high}"


def plain(text: object) -> str:
    """On one line, with control characters spelled out so that they cannot steer a terminal."""
    return "".join(
        ascii(letter)[1:-1]
        if unicodedata.category(letter) in ("Cc", "Cs", "Zl", "Zp") or letter in _BIDI_CONTROLS
        else letter
        for letter in str(text)
    )
