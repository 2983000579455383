"""--threat: the TOML file that says what the adversary may do to each feature."""

from __future__ import annotations

import math
import tomllib
from collections.abc import Mapping
from os import PathLike
from typing import Any

from advaudit.errors import InputError
from advaudit.options import suggestion
from advaudit.readers.files import existing_file
from advaudit.results.threat import DIRECTIONS, FeatureRule

_MOST_BYTES = 2**26
_KEYS = ("budget", "min", "max", "direction", "integer")


def read_rules(given: Any, name: str) -> tuple[FeatureRule, ...]:
    """Return the rule for unlisted features, then one for each listed one. `given` may be the parsed file."""
    if isinstance(given, str | PathLike):
        try:
            given = tomllib.loads(existing_file(given, _MOST_BYTES).read_text("utf-8-sig"))
        except OSError as error:
            raise InputError(f"{name}: cannot be read ({error.strerror}). Check the path.") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name}: this is not valid TOML: {error}. Correct the file.") from error
    document = _table(given, name, "Give the path of a TOML file.")
    for key in document:
        if key not in ("default", "features"):
            advice = suggestion(str(key), ("default", "features")) or " Use [default] and [features.NAME]."
            raise InputError(f"{name}: unknown key {key!r}.{advice}")
    features = _table(document.get("features", {}), f"{name}: features", "Write [features.NAME] for each.")
    return (
        _rule(None, document.get("default", {}), f"{name}: [default]"),
        *(_rule(str(key), table, f"{name}: feature {key!r}") for key, table in features.items()),
    )


def _table(value: Any, where: str, advice: str) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{where} is not a table. {advice}")
    return value


def _rule(feature: str | None, value: Any, where: str) -> FeatureRule:
    table = _table(value, where, "Give it a heading in brackets, and keys such as budget = 1 below that.")
    for key, entry in table.items():
        if key not in _KEYS:
            advice = suggestion(str(key), _KEYS) or f" The keys are {', '.join(_KEYS)}."
            if isinstance(entry, Mapping) and feature is not None:
                advice = f' A name with a dot needs quotes: [features."{feature}.{key}"].'
            raise InputError(f"{where}: unknown key {key!r}.{advice}")
    budget = _number(table, "budget", 1.0, where)
    lowest, highest = _number(table, "min", -math.inf, where), _number(table, "max", math.inf, where)
    direction, integer = table.get("direction", "both"), table.get("integer", False)
    if not 0 <= budget < math.inf:
        raise InputError(f"{where}: budget = {budget:g} should be a finite number from 0 up.")
    if lowest > highest or lowest == math.inf or highest == -math.inf:
        raise InputError(f"{where}: min = {lowest:g} and max = {highest:g} leave no valid value.")
    if direction not in DIRECTIONS:
        raise InputError(f'{where}: direction = {direction!r} should be "up", "down" or "both".')
    if not isinstance(integer, bool):
        raise InputError(f"{where}: integer = {integer!r} should be true or false, without quotes.")
    ends = (None if math.isinf(end) else end for end in (lowest, highest))
    return FeatureRule(feature, budget, next(ends), next(ends), direction, integer)


def _number(table: Mapping[Any, Any], key: str, default: float, where: str) -> float:
    value = table.get(key, default)
    try:
        if not isinstance(value, bool | str) and not math.isnan(value):
            return float(value) + 0.0  # adding 0 turns -0 into 0
    except (TypeError, OverflowError):
        pass
    raise InputError(f"{where}: {key} = {value!r} should be a number, without quotes.")
