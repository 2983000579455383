"""Estimators that exist as Python objects: their place in the inert tree, and their own predictions."""

from __future__ import annotations

import re
import sys
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from advaudit.core.columns import InputColumn
from advaudit.core.function import ScoreFunction
from advaudit.core.preprocessing import Preprocessing
from advaudit.core.rules import Rule
from advaudit.errors import InputError
from advaudit.readers.frames import as_table
from advaudit.readers.sklearn.inert import Record, UnsupportedSteps
from advaudit.results.counts import Label

# What a subclass may replace without changing how a fitted estimator predicts.
_HARMLESS = re.compile(
    r"__(init|repr|str|sklearn_tags|sklearn_clone|getstate|setstate|dict|weakref)__|_more_tags"
    r"|(partial_)?fit|score|[gs]et_params|set_\w+_request"
)
# These keep their model in compiled code, and hand it out as they would for a pickle.
_COMPILED = ("sklearn.tree._tree.Tree", "xgboost.core.Booster", "lightgbm.basic.Booster")
_ROUNDING = 1e-4  # relative; generous, as steps fitted on float32 data do some of their work in float32


def record_of(thing: object) -> Record:
    """The object as the scikit-learn class that it behaves as, with its attributes as they are."""
    state = dict(getattr(thing, "__dict__", {}))
    classes = type(thing).__mro__
    if (name := f"{classes[0].__module__}.{classes[0].__qualname__}") in _COMPILED:
        return Record(name, state=thing.__getstate__())
    base = next((cls for cls in classes if cls.__module__.startswith("sklearn.")), None)
    if base is None or base.__module__ == "sklearn.base":
        return Record(name, state=state)
    replaced = {
        name
        for cls in classes
        if cls not in base.__mro__
        for name, member in vars(cls).items()
        if (callable(member) or hasattr(member, "__get__"))
        and (hasattr(base, name) or name in state or name == "__getattr__")
        and not _HARMLESS.fullmatch(name)
    }
    if replaced:
        raise UnsupportedSteps(
            f"{classes[0].__name__}, which overrides {', '.join(sorted(replaced))} of {base.__name__}"
        )
    state["_sklearn_version"] = getattr(sys.modules.get("sklearn"), "__version__", None)
    return Record(f"{base.__module__}.{base.__qualname__}", state=state)


@dataclass(frozen=True, eq=False)
class EstimatorRuntime:
    """The `SourceRuntime` of a live estimator."""

    estimator: Any
    rule: Rule
    feature_names: tuple[str, ...] | None
    columns: tuple[InputColumn, ...] | None = None
    domain: Preprocessing | ScoreFunction | None = None  # the estimator answers only where this is finite
    types: dict[int, type[np.generic]] | None = None  # of the columns that it is not given in float64

    def predict(self, x: NDArray[np.float64], scores: NDArray[np.float64] | None) -> NDArray[np.int64]:
        number = {label: at for at, label in enumerate(self.rule.classes)}
        name = type(self.estimator).__name__
        theirs, defined = np.full(len(x), -1), np.ones(len(x), bool)
        if self.domain is not None:
            defined = self.domain.forward(torch.tensor(x)).isfinite().all(1).numpy()
        try:
            theirs[defined] = [number[label] for label in self._labels(x[defined])]
        except Exception as error:
            raise InputError(
                f"{name}: its own predict fails on this data ({type(error).__name__}: {error}). "
                "Check that it predicts its classes from an array of floats."
            ) from error
        if scores is not None and self._contradicts(torch.tensor(scores), torch.from_numpy(theirs)):
            raise InputError(
                f"{name}: its own predictions differ from those of the weights read from it, so an audit "
                "would not describe it. Pass an estimator whose methods are scikit-learn's own."
            )
        return theirs

    def _labels(self, x: NDArray[np.float64]) -> list[Label]:
        if not len(x):
            return []
        table = as_table(x, self.columns, self.feature_names, self.types)
        with warnings.catch_warnings(action="ignore"):
            return list(np.ravel(self.estimator.predict(table)).tolist())

    def _contradicts(self, scores: torch.Tensor, theirs: torch.Tensor) -> bool:
        """Whether the estimator names another class where our prediction wins by more than rounding."""
        ours = self.rule.predict(scores)
        clear = self.rule.margin(scores, ours) > _ROUNDING * (1 + scores.abs().amax(1))
        return bool((clear & (ours != theirs)).any())
