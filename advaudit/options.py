"""What an audit can be told. Imports neither numpy nor torch, so that usage errors answer at once."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from advaudit.errors import InputError
from advaudit.readers.data.options import DataOptions

CHOICES = {
    "norm": ("2", "inf", "1"),
    "effort": ("theory", "fast", "standard", "thorough"),
    "layout": ("chw", "hwc"),
}
FEATURE_STATISTICS = ("std", "range")  # the values of `feature_scale` that are not files

_Range = tuple[Callable[[float], bool], str]
_ANY: _Range = (lambda _: True, "a number")
_POSITIVE: _Range = (lambda value: value > 0, "a number above 0")
_NOT_NEGATIVE: _Range = (lambda value: value >= 0, "a number of at least 0")
_RANGES: dict[str, _Range] = {
    "eps": (lambda value: value >= 0, "a number of at least 0, such as 0.1 or 8/255"),
    "radius": _POSITIVE,
    "scale": _POSITIVE,
    "std": _POSITIVE,
    "gamma": _POSITIVE,
    "timeout": _POSITIVE,
    "delta": (lambda value: 0 < value < 1, "a number between 0 and 1, such as 0.05"),
    "max_risk": (lambda value: 0 <= value <= 1, "a share between 0 and 1, such as 0.05 for 5%"),
    "max_bound": _NOT_NEGATIVE,
    "limit": (lambda value: value >= 1 and value.is_integer(), "a whole number of at least 1"),
    "seed": (lambda value: 0 <= value < 2**32 and value.is_integer(), "a whole number from 0 to 2^32 - 1"),
}
_WHOLE = ("limit", "seed")
_FLAGS = ("stop_early", "keep_examples", "trust_pickle", "training_data")


@dataclass(frozen=True)
class Options:
    """Build one with `from_keywords`, which checks every value."""

    eps: float = 0.0
    norm: str = "2"
    clip: tuple[float, float] | None = None
    feature_scale: Any = None  # a file, one of FEATURE_STATISTICS, or one number a feature
    radius: float | None = None
    delta: float = 0.05
    gamma: float = 1.0
    effort: str = "standard"
    timeout: float | None = None
    max_risk: float | None = None
    max_bound: float | None = None
    require: tuple[str, ...] = ()
    stop_early: bool = False
    keep_examples: bool = False  # every adversarial example, and not just a few to show
    trust_pickle: bool = False
    device: str = "cpu"
    cluster: str | None = None
    config: str | None = None  # the file that supplied defaults, for the report to name
    data: DataOptions = field(default_factory=DataOptions)

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Options:
        """From the fields of this class and of DataOptions, side by side. None stands for the default."""
        own = {item.name for item in fields(cls)} - {"data"}
        of_data = {item.name for item in fields(DataOptions)}
        if unknown := sorted(keywords.keys() - own - of_data):
            raise InputError(f"There is no option {unknown[0]!r}.{suggestion(unknown[0], own | of_data)}")
        values = {}
        for name, value in keywords.items():
            try:
                if value is not None:
                    values[name] = _checked(name, value)
            except ValueError as error:
                raise InputError(f"--{name.replace('_', '-')}: {error}") from None
        data = DataOptions(**{name: values.pop(name) for name in of_data & values.keys()})
        return cls(**values, data=data)

    @property
    def files(self) -> list[str]:
        """The input files that the options name."""
        named = (self.data.labels, self.feature_scale, self.config)
        paths = [os.fspath(path) for path in named if isinstance(path, str | os.PathLike)]
        return [path for path in paths if path not in FEATURE_STATISTICS]


def number(name: str, given: Any) -> float:
    """A finite number or fraction, within the range of the option `name`. Raises ValueError."""
    holds, wanted = _RANGES.get(name, _ANY)
    try:
        above, slash, below = given.partition("/") if isinstance(given, str) else (given, "", "")
        value = float(above) / float(below if slash else 1) + 0.0  # adding 0 turns -0 into 0
    except (ValueError, TypeError, ArithmeticError):
        value = math.nan
    if isinstance(given, bool) or not (math.isfinite(value) and holds(value)):
        raise ValueError(f"{given!r} is not {wanted}.")
    return int(value) if name in _WHOLE else value


def items(given: Any) -> list[Any]:
    """The entries of a comma-separated string, of a sequence or array, or of a single value."""
    if isinstance(given, str):
        return [item.strip() for item in given.split(",")]
    if hasattr(given, "reshape"):  # such as a mean of shape (3, 1, 1)
        given = given.reshape(-1).tolist()
    return list(given) if isinstance(given, Iterable) else [given]


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, with a space before it; or nothing."""
    from difflib import get_close_matches

    return "".join(f" Did you mean {match!r}?" for match in get_close_matches(word, list(known), 1))


def _checked(name: str, value: Any) -> Any:
    if name in CHOICES:
        if (word := str(value).lower().removesuffix(".0")) not in CHOICES[name]:
            raise ValueError(f"{value!r} is not one of {', '.join(CHOICES[name])}.")
        return word
    if name in _FLAGS:
        if value not in (True, False):  # the string "false" would count as true
            raise ValueError(f"{value!r} is neither True nor False.")
        return bool(value)
    if name in ("mean", "std"):
        return tuple(number(name, item) for item in items(value))
    if name == "clip":
        ends = tuple(number(name, item) for item in items(value))
        if len(ends) != 2 or ends[0] >= ends[1]:
            raise ValueError("give the lowest valid value and then the highest, such as 0 1.")
        return ends
    if name in ("drop", "require"):
        return (value,) if isinstance(value, str) else tuple(map(str, items(value)))
    if name == "classes":
        return tuple(map(str, items(value)))
    if name in ("label", "device"):
        return str(value)
    return number(name, value) if name in _RANGES else value
