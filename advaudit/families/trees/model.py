"""A tree ensemble's scores, in the arithmetic of the library that runs it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from torch import Tensor

from advaudit.core.function import ScoreFunction
from advaudit.families.trees.cuts import Floats
from advaudit.families.trees.nodes import MAX_FEATURES, Integers, InvalidTrees, Nodes, check_size

if TYPE_CHECKING:
    from advaudit.families.trees.layout import Layout

MAX_VALUES = 2**27
MAX_SCORES = 10_000


@dataclass(frozen=True, eq=False)
class TreeEnsemble(ScoreFunction):
    """scores = (base + the sum of one leaf from each tree) / divisor − offset.

    A reader fills it as follows. The constructor raises InvalidTrees for anything malformed.

    - `nodes` is `Nodes.of(...)`, with cuts from `cuts.at_most`, `below` or `equal_to`. Those take in the
      library's cast of the input, so every split is exact on float64 input.
    - Tree t adds the row `values[leaf]` to the scores from `outputs[t]` on. Boosted trees have one column of
      values, and a forest has one for each class, with `outputs` all zero.
    - The rule is `OneScore` for one score, with the score at which the class changes as `offset`, and
      otherwise `ArgMax`. Its head has only the steps that the runtime takes before it picks the label.
    - Preprocessing of single columns is folded into the cuts by `preprocessing.behind`.
    """

    in_size: int
    nodes: Nodes
    values: Floats  # (nodes, width); ignored at a split
    outputs: Integers  # (trees,)
    base: Floats  # (scores,)
    name: str = "tree ensemble"  # in words, such as "random forest"
    precision: type[np.floating[Any]] = np.float64  # in which the library sums
    # The library starts from `base` and adds the trees in order. If not, proofs cover every order.
    ordered: bool = False
    divisor: float = 1.0
    offset: float = 0.0
    # How the last score, before the offset, becomes the second class's probability, for a threshold:
    # as it is, by the sigmoid of `slope` times the score, or by the softmax of the two scores.
    link: Literal["identity", "logistic", "softmax"] | None = None
    slope: float = 1.0

    def __post_init__(self) -> None:
        nodes, values, outputs = self.nodes, self.values, self.outputs
        check_size(self.in_size, MAX_FEATURES, "features")
        check_size(values.size, MAX_VALUES, "leaf values")
        check_size(self.base.size, MAX_SCORES, "classes")
        if self.in_size < 1 or (nodes.feature[nodes.is_split] >= self.in_size).any():
            raise InvalidTrees("a split's feature has an index out of range")
        if values.ndim != 2 or len(values) != len(nodes.feature) or not values.size or self.base.ndim != 1:
            raise InvalidTrees("its leaf values do not match its nodes")
        last = len(self.base) - values.shape[1]
        if outputs.shape != nodes.roots.shape or ((outputs < 0) | (outputs > last)).any():
            raise InvalidTrees("a tree's class has an index out of range")
        if not (np.isfinite(self.offset) and 1 <= self.divisor < np.inf and 0 < self.slope < np.inf):
            raise InvalidTrees("its scores have no finite scale")
        if not self.magnitudes.sum() < np.finfo(np.float32).max / 4:
            raise InvalidTrees("a leaf's value is NaN, infinite or so large that the scores overflow")

    @cached_property
    def magnitudes(self) -> Floats:
        """(scores,): a bound on the sum of the absolute values of each score's terms."""
        leaves, width = self.nodes.is_leaf, self.values.shape[1]
        largest, total = np.zeros((len(self.outputs), width)), np.abs(self.base).astype(np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            np.maximum.at(largest, self.nodes.tree[leaves], np.abs(self.values[leaves]))
            np.add.at(total, self.outputs[:, None] + np.arange(width), largest)
        return total

    @property
    def out_size(self) -> int:
        return len(self.base)

    @property
    def kind(self) -> str:
        return "trees"

    @property
    def description(self) -> str:
        return self.name

    @property
    def cost(self) -> int:
        return 100 * len(self.outputs) * (self.nodes.depth + 1)  # a branch takes as long as 100 products

    @cached_property
    def layout(self) -> Layout:
        """The arrays that the compiled code reads."""
        from advaudit.families.trees.layout import lay_out

        return lay_out(self)

    def forward(self, x: Tensor) -> Tensor:
        return self._evaluate(x)[0].to(x.dtype)

    def score_error(self, x: Tensor) -> Tensor:
        return x.new_zeros((len(x), self.out_size)) if self.ordered else self._evaluate(x)[1]

    def _evaluate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        from advaudit.families.trees.scores import evaluate  # imports numba

        scores, errors = evaluate(self.layout, x.cpu().double().numpy())
        return torch.from_numpy(scores).to(x.device), torch.from_numpy(errors).to(x.device)
