"""A tree ensemble's scores, in the arithmetic of the library that runs it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from advaudit.core.column_types import ColumnTypes, has_narrow_floats, with_casts
from advaudit.core.function import ScoreFunction
from advaudit.core.preprocessing import Preprocessing
from advaudit.families.trees.cuts import Floats
from advaudit.families.trees.domain import Domain
from advaudit.families.trees.folding import fold
from advaudit.families.trees.layout import Layout, lay_out
from advaudit.families.trees.nodes import MAX_FEATURES, Integers, InvalidTrees, Nodes, check_size

MAX_VALUES = 2**27
MAX_SCORES = 10_000


class Unfolded(NamedTuple):
    """Trees on the features that `preprocessing` gives."""

    nodes: Nodes
    preprocessing: Preprocessing
    takes_missing: bool  # the trees accept NaN


@dataclass(frozen=True, eq=False)
class TreeEnsemble(ScoreFunction):
    """scores = (base + the sum of one leaf from each tree) / divisor, less `offset` on the last score.

    A reader fills it as follows. The constructor raises InvalidTrees for anything malformed.

    - `nodes` is `Nodes.of(...)`, with cuts from `cuts.at_most`, `below` or `equal_to`. Those take in the
      library's cast of the input, so every split is exact on float64 input.
    - Tree t adds the row `values[leaf]` to the scores from `outputs[t]` on. Boosted trees have one column of
      values, and a forest has one for each class, with `outputs` all zero.
    - The rule is `OneScore` for one score, with the score at which the class changes as `offset`, and
      otherwise `ArgMax`. Its head has only the steps that the runtime takes before it picks the label.
    - Preprocessing of single columns is folded into the cuts by `behind`.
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
    noise: float = 0.0  # bounds any further error in the library's sum, such as that of weighting a leaf
    absent_is_missing: bool = False  # as in XGBoost, a zero that a sparse matrix leaves out is missing
    rounds_integers: bool = False  # as in LightGBM, a matrix of integers is rounded to float32
    unfolded: Unfolded | None = None  # what `nodes` was made from, by `behind`
    float32_data: bool = False  # it is audited on float32 data, so witnesses are float32 numbers too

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
        if not (np.isfinite(self.offset) and 1 <= self.divisor < np.inf and 0 <= self.noise < np.inf):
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

    def behind(self, preprocessing: Preprocessing, takes_missing: bool = True) -> Self:
        """The ensemble on raw columns, when its features are the results of `preprocessing`."""
        if len(preprocessing.features) != self.in_size:
            raise InvalidTrees(
                f"it takes {self.in_size} features, and is given {len(preprocessing.features)}"
            )
        unfolded = Unfolded(self.nodes, preprocessing, takes_missing)
        if self.unfolded:
            unfolded = self.unfolded._replace(preprocessing=preprocessing.then(self.unfolded.preprocessing))
        nodes = fold(unfolded.nodes, unfolded.preprocessing)
        return replace(self, in_size=len(preprocessing.columns), nodes=nodes, unfolded=unfolded)

    @cached_property
    def domain(self) -> Domain:
        if not self.unfolded:
            return Domain({})
        return Domain.of(self.unfolded.preprocessing, self.unfolded.takes_missing)

    def thresholded(self, cut: float, second_alone: bool) -> Self:
        if self.out_size == 1:
            return replace(self, offset=self.offset + cut)
        layout, signs = self.layout, np.array([0.0 if second_alone else -1.0, 1.0])
        columns = self.outputs[self.nodes.tree, None] + np.arange(self.values.shape[1])
        one_score = replace(
            self,
            values=(layout.values * signs[columns]).sum(1, keepdims=True),
            outputs=np.zeros_like(self.outputs),
            base=layout.base[None] @ signs,
            offset=self.offset + cut,
        )
        if second_alone:
            return one_score
        noise = 2 * self.noise + layout.rounding * float(self.magnitudes.sum())  # of the library's two sums
        return replace(one_score, precision=np.float64, ordered=False, noise=noise)

    def for_input(self, dtype: np.dtype[Any]) -> Self:
        return self.for_columns([dtype] * self.in_size) if has_narrow_floats([dtype]) else self

    def for_columns(self, types: ColumnTypes) -> Self:
        """On columns of these types. A threshold can be a value of the data, so the last bit counts."""
        if self.float32_data:
            return self
        is_float32 = has_narrow_floats(types) and np.float64 not in types
        trees = replace(self, float32_data=True) if is_float32 else self
        if not self.unfolded:
            return trees
        typed = with_casts(self.unfolded.preprocessing, types)
        if typed.features == self.unfolded.preprocessing.features:
            return trees
        unfolded = self.unfolded._replace(preprocessing=typed)
        return replace(trees, nodes=fold(unfolded.nodes, unfolded.preprocessing), unfolded=unfolded)

    @cached_property
    def layout(self) -> Layout:
        terms = self.nodes, self.values, self.outputs, self.base, self.magnitudes
        return lay_out(*terms, self.precision, self.ordered, self.divisor, self.offset, self.noise)

    def bounds(self, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        """Float64 bounds on the library's scores over boxes (samples, features), on the CPU.

        They are NaN for a box that leaves the `domain`.
        """
        from advaudit.families.trees.scores import bound_scores  # imports numba

        low, high = (end.cpu().double().numpy() for end in (lower, upper))
        least, most = bound_scores(self.layout, low, high)
        if self.domain.cuts:
            fails = (high > self.domain.around(low)[1]).any(1)
            least[fails] = most[fails] = np.nan
        return torch.from_numpy(least), torch.from_numpy(most)

    def forward(self, x: Tensor) -> Tensor:
        least, most = self.bounds(x, x)
        return ((least + most) / 2).to(x)

    def score_error(self, x: Tensor) -> Tensor:
        if self.ordered and not self.noise:
            return x.new_zeros((len(x), self.out_size))
        least, most = self.bounds(x, x)
        middle = (least + most) / 2
        return torch.maximum(most - middle, middle - least).to(x)
