"""Every bound that an audit reports, in the order of the report."""

from advaudit.bounds.bound import Bound
from advaudit.bounds.holdout.bound import HoldoutBound
from advaudit.bounds.minimax.bound import MinimaxBound

BOUNDS: tuple[Bound, ...] = (HoldoutBound(), MinimaxBound())


def bound_at(path: str) -> Bound | None:
    """The bound that fills this path of the JSON report, if any does."""
    return next((bound for bound in BOUNDS if path.partition(".")[0] in bound.fields), None)
