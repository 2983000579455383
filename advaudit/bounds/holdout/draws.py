"""Which samples are independent draws, when some rows of the data are copies of others."""

import numpy as np

from advaudit.bounds.holdout.confidence import ALL, Rows
from advaudit.core.dataset import Dataset
from advaudit.core.verdicts import Outcome, count_verdicts
from advaudit.results.counts import Counts


def distinct_rows(data: Dataset) -> Rows:
    """Picks the first of each set of copies."""
    return ALL if data.originals is None else np.unique(data.originals, return_index=True)[1]


def distinct_counts(data: Dataset, outcome: Outcome) -> Counts | None:
    """The verdict counts with each set of copies counted once, or None if no row is a copy."""
    if data.independent == len(data):
        return None
    return count_verdicts(outcome.verdict[distinct_rows(data)])
