"""Every bound that an audit reports, in the order of the report."""

from collections.abc import Mapping
from typing import Any

from advaudit.bounds.bound import Bound
from advaudit.bounds.holdout.bound import HoldoutBound
from advaudit.bounds.minimax.bound import MinimaxBound
from advaudit.bounds.uniform.bound import UniformBound
from advaudit.results.counts import Counts

BOUNDS: tuple[Bound, ...] = (HoldoutBound(), UniformBound(), MinimaxBound())


def bound_at(path: str) -> Bound | None:
    """The bound that fills this path of the JSON report, if any does."""
    return next((bound for bound in BOUNDS if path.partition(".")[0] in bound.fields), None)


def with_verdicts(known: Mapping[str, Any], counts: Counts, distinct: Counts | None) -> dict[str, Any]:
    """The fields of a report that these verdict counts improve."""
    improved = (bound.with_verdicts(known, counts, distinct) for bound in BOUNDS)
    return {name: value for fields in improved for name, value in fields.items()}
