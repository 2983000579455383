"""The verdicts and the risk within each true class."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from advaudit.bounds.holdout.confidence import interval
from advaudit.core.dataset import Dataset
from advaudit.core.verdicts import VERDICTS
from advaudit.results.counts import ClassCounts, Counts, Label

LOST_CLASS = 0.5  # A class whose risk has a lower limit above this is one that the model fails.


class ClassTally:
    """Counts verdicts by class. A class's rows are independent draws from that class, unless they are copies.

    `excluded` holds the numbers of the classes whose rows the audit leaves out. `delta` is None for data
    that is not held out.
    """

    def __init__(
        self, data: Dataset, labels: Sequence[Label], excluded: Collection[int], delta: float | None
    ) -> None:
        self.y, self.labels, self.excluded, self.delta = data.y.numpy(), labels, excluded, delta
        self.distinct: NDArray[np.int64] | None = None  # the first of each set of copies within a class
        if data.originals is not None:
            self.distinct = np.unique(data.originals * len(labels) + self.y, return_index=True)[1]

    def __call__(self, verdict: NDArray[np.int8]) -> tuple[ClassCounts, ...]:
        every = self._table(self.y, verdict)
        draws = every if self.distinct is None else self._table(self.y[self.distinct], verdict[self.distinct])
        return tuple(
            self._row(number, counts, None if distinct == counts else distinct)
            for number, (counts, distinct) in enumerate(zip(every, draws, strict=True))
        )

    def _row(self, number: int, counts: Counts, distinct: Counts | None) -> ClassCounts:
        risk = None if self.delta is None else interval(counts, self.delta, distinct)
        return ClassCounts(self.labels[number], sum(counts), *counts, risk, distinct, number in self.excluded)

    def _table(self, y: NDArray[np.int64], verdict: NDArray[np.int8]) -> list[Counts]:
        kinds = len(VERDICTS)
        table = np.bincount(y * kinds + verdict, minlength=len(self.labels) * kinds)
        return [Counts(*row) for row in table.reshape(-1, kinds).tolist()]
