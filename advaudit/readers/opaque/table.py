"""How an object that is not read takes the columns of a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advaudit.core.columns import InputColumn
from advaudit.readers.hints import Hints

_UNUSED = InputColumn("unused", (), accepts_unknown=True, accepts_missing=True)


@dataclass(frozen=True, eq=False)
class TableInput:
    names: tuple[str, ...] | None  # None if it takes an array
    columns: tuple[InputColumn, ...]
    example: Tensor  # rows that it should take


def table_input(estimator: Any, hints: Hints) -> TableInput | None:
    """The columns, or None for an object that takes a plain array of numbers.

    A column holds categories if the object encodes it or the data has text there. Whether a missing cell or
    an unseen category is an error is left to the object.
    """
    stored = getattr(estimator, "feature_names_in_", None)
    names = None if stored is None else tuple(map(str, stored))
    data = hints.features()
    seen = (
        dict(zip(data.feature_names or range(data.dim), data.columns, strict=True))
        if data and data.columns
        else {}
    )
    has_text = any(column.role == "category" for column in seen.values())
    count = len(names) if names else getattr(estimator, "n_features_in_", 0)
    if has_text and not count and data:
        names, count = data.feature_names, data.dim
    encoded = dict(_encoded(estimator, list(names or range(count))))
    if not count or not (names or seen or encoded):
        return None
    if not (names and set(names) <= seen.keys()) and len(seen) == count:
        seen = dict(zip(names or range(count), seen.values(), strict=True))
    keys = list(names or range(count))
    dropped = _dropped(estimator, keys)
    columns = tuple(_UNUSED if key in dropped else _column(encoded.get(key), seen.get(key)) for key in keys)
    return TableInput(names, columns, example_rows(columns))


def example_rows(columns: tuple[InputColumn, ...]) -> Tensor:
    """Two rows that a model with these columns should take."""
    return torch.tensor(
        [[_example(column, row) for column in columns] for row in range(2)], dtype=torch.float64
    )


def _column(known: list[Any] | None, seen: InputColumn | None) -> InputColumn:
    categories = [one for one in known or () if one is not None and one == one]
    if categories and not any(isinstance(one, str) for one in categories):
        return InputColumn("code", tuple(categories), accepts_unknown=True, accepts_missing=True)
    categories += seen.categories if seen and seen.role == "category" else ()
    if not categories:
        return InputColumn(accepts_missing=True)
    return InputColumn(
        "category", tuple(dict.fromkeys(categories)), accepts_unknown=True, accepts_missing=True
    )


def _example(column: InputColumn, row: int) -> float:
    if column.role == "code" and column.categories:
        return float(column.categories[0])
    return 0.0 if column.role == "category" else 1.0 + row


def _encoded(step: Any, keys: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """The categories of each of these input columns that reaches one of scikit-learn's encoders."""
    if hasattr(step, "categories_") and len(step.categories_) == len(keys):
        yield from ((key, np.asarray(one).tolist()) for key, one in zip(keys, step.categories_, strict=True))
    elif hasattr(step, "transformers_"):
        names = list(getattr(step, "feature_names_in_", keys))
        for _, transformer, chosen in step.transformers_ if len(names) == len(keys) else ():
            yield from _encoded(transformer, [keys[at] for at in _positions(chosen, names)])
    elif hasattr(step, "steps"):
        for _, inner in step.steps:
            yield from _encoded(inner, keys)
            if not type(inner).__name__.endswith("Imputer"):  # later steps get other columns
                break
    elif (inner := _wrapped(step)) is not None:
        yield from _encoded(inner, keys)
    else:
        for member in getattr(step, "named_estimators_", {}).values():
            yield from _encoded(member, keys)
        for _, member in getattr(step, "transformer_list", ()):
            yield from _encoded(member, keys)


def _wrapped(step: Any) -> Any:
    """The estimator to which a search, a calibrator or a threshold hands its input, or None."""
    if hasattr(step, "calibrated_classifiers_"):
        return step.calibrated_classifiers_[0].estimator
    return getattr(step, "estimator_" if hasattr(step, "response_method") else "best_estimator_", None)


def _dropped(step: Any, keys: list[Any]) -> set[Any]:
    """The input columns that no branch of a leading ColumnTransformer takes."""
    if hasattr(step, "transformers_"):
        names = list(getattr(step, "feature_names_in_", keys))
        if len(names) != len(keys):
            return set()
        branches = (chosen for _, transformer, chosen in step.transformers_ if transformer != "drop")
        return set(keys).difference(keys[at] for chosen in branches for at in _positions(chosen, names))
    inner = step.steps[0][1] if hasattr(step, "steps") else _wrapped(step)
    return set() if inner is None else _dropped(inner, keys)


def _positions(chosen: Any, names: list[Any]) -> list[int]:
    """The columns that a ColumnTransformer's selection stands for."""
    if isinstance(chosen, slice):
        start = names.index(chosen.start) if isinstance(chosen.start, str) else chosen.start
        stop = names.index(chosen.stop) + 1 if isinstance(chosen.stop, str) else chosen.stop
        return list(range(len(names))[start : stop : chosen.step])
    entries = np.ravel(chosen)
    if entries.dtype == bool:
        return [int(at) for at in np.flatnonzero(entries)]
    return [names.index(one) if isinstance(one, str) else int(one) for one in entries.tolist()]
