"""The kinds of value that an option can take, and how each is checked."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any


class OptionKind:
    """The base kind accepts any value, and is one word on the command line."""

    def check(self, given: Any) -> Any:
        """Return the value in its normal form, or raise ValueError with a sentence for the user."""
        return given


class File(OptionKind):
    """The path of a file to read. In Python it may also be the content, such as an array."""


class Text(OptionKind):
    def check(self, given: Any) -> str:
        return str(given)


class Names(OptionKind):
    """Several names, with commas between them."""

    def check(self, given: Any) -> tuple[str, ...]:
        return tuple(map(str, items(given)))


class NamesOrFile(Names):
    """Several names, or as the only entry the path of a file that lists them."""

    def check(self, given: Any) -> tuple[str, ...]:
        return (given,) if isinstance(given, str) and os.path.isfile(given) else super().check(given)


class ImageSize(OptionKind):
    """A number of pixels, or a height and a width such as 224x160."""

    def check(self, given: Any) -> tuple[int, ...]:
        sides = items(given.lower().replace("x", ",").replace("×", ",") if isinstance(given, str) else given)
        numbers = list(map(_as_float, sides))
        if len(sides) not in (1, 2) or not all(side.is_integer() and 1 <= side <= 2**14 for side in numbers):
            raise ValueError(f"{given!r} is not a number of pixels, or a height and a width such as 224x160.")
        return tuple(map(int, numbers))


class Repeated(OptionKind):
    """Several texts that may contain commas, so the option is given once for each."""

    def check(self, given: Any) -> tuple[str, ...]:
        return (given,) if isinstance(given, str) else tuple(map(str, items(given)))


@dataclass(frozen=True)
class Flag(OptionKind):
    negatable: bool = True  # `--no-NAME` overrides a configuration file

    def check(self, given: Any) -> bool:
        if given not in (True, False):  # the string "false" would count as true
            raise ValueError(f"{given!r} is neither True nor False.")
        return bool(given)


@dataclass(frozen=True)
class OneOf(OptionKind):
    words: tuple[str, ...]

    def check(self, given: Any) -> str:
        word = str(given).lower().removesuffix(".0")  # Python callers write norm=2.0
        if word not in self.words:
            raise ValueError(f"{given!r} is not one of {', '.join(self.words)}.")
        return word


@dataclass(frozen=True)
class Number(OptionKind):
    """A finite number, or a fraction such as 8/255."""

    description: str = "a number"
    accepts: Callable[[float], bool] = lambda _: True
    whole: bool = False

    def check(self, given: Any) -> float:
        value = _as_float(given)
        if not math.isfinite(value) or not self.accepts(value) or (self.whole and not value.is_integer()):
            raise ValueError(f"{given!r} is not {self.description}.")
        return int(value) if self.whole else value


@dataclass(frozen=True)
class Numbers(OptionKind):
    """Several numbers, with commas between them."""

    each: Number

    def check(self, given: Any) -> tuple[float, ...]:
        return tuple(map(self.each.check, items(given)))


class NumberRange(OptionKind):
    """A lower and a higher number, which are two words on the command line."""

    def check(self, given: Any) -> tuple[float, ...]:
        ends = Numbers(ANY_NUMBER).check(given)
        if len(ends) != 2 or ends[0] >= ends[1]:
            raise ValueError("give the lowest valid value and then the highest, such as 0 1.")
        return ends


ANY_NUMBER = Number()
POSITIVE = Number("a number above 0", lambda value: value > 0)
EPSILON = Number("a number of at least 0, such as 0.1 or 8/255", lambda value: value >= 0)
SHARE = Number("a share between 0 and 1, such as 0.05 for 5%", lambda value: 0 <= value <= 1)


def items(given: Any) -> list[Any]:
    """Return the entries of a comma-separated string, of a sequence or array, or of a single value."""
    if isinstance(given, str):
        return [item.strip() for item in given.split(",")]
    if hasattr(given, "reshape"):  # such as a mean of shape (3, 1, 1)
        given = given.reshape(-1).tolist()
    return list(given) if isinstance(given, Iterable) else [given]


def fractions(given: Any) -> dict[float, str]:
    """Return the text of each entry that is written as a fraction, by its value."""
    texts = (item for item in items(given) if isinstance(item, str) and "/" in item)
    return {_as_float(text): "".join(text.split()) for text in texts}


def _as_float(given: Any) -> float:
    """Return NaN for anything that is neither a number nor a fraction."""
    if isinstance(given, bool):
        return math.nan
    numerator, denominator = given.split("/", 1) if isinstance(given, str) and "/" in given else (given, 1)
    try:
        return float(numerator) / float(denominator) + 0.0  # adding 0 turns -0 into 0
    except (ValueError, TypeError, ArithmeticError):
        return math.nan
