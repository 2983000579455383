"""One-vs-rest and one-vs-one classifiers, as one function with the scores of all their members."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from advaudit.core.linear_maps import Dense, diagonal
from advaudit.core.link import SCORE
from advaudit.core.rules import ArgMax, LastArgMax, OneScore, Rule
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.model import Network
from advaudit.readers.sklearn.inert import UnsupportedSteps
from advaudit.readers.sklearn.networks import affine, in_series, side_by_side
from advaudit.readers.sklearn.predictor import Predictor, classes_of
from advaudit.readers.sklearn.ties import VotesThenScores
from advaudit.readers.sklearn.unwrap import FlatPipeline, unwrap_member
from advaudit.readers.sklearn.view import EstimatorView, run_all

MemberReader = Callable[[FlatPipeline], Predictor]


def read_one_vs_rest(view: EstimatorView, read_member: MemberReader) -> Predictor:
    classes = classes_of(view, "label_binarizer_")
    if len(classes) == 2:
        members = _members(view, read_member, 1)
        return replace(_joined(view, members, OneScore(classes)), link=members[0].link)
    rule = LastArgMax(classes) if view.saved_before(1, 8) else ArgMax(classes)
    return _joined(view, _members(view, read_member, len(classes)), rule)


def read_one_vs_one(view: EstimatorView, read_member: MemberReader) -> Predictor:
    classes = classes_of(view)
    members = _members(view, read_member, len(classes) * (len(classes) - 1) // 2)
    at_zero = int(members[0].rule.predict(torch.zeros(1, 1)))
    if len(classes) == 2:
        return replace(_joined(view, members, OneScore(classes, at_zero)), link=SCORE)
    joined = _joined(view, members, VotesThenScores(classes, at_zero))
    function = joined.function  # its members' positive side is the later class of each pair
    if isinstance(function, KernelMachine):
        negated = function.coefficients.map(torch.neg)
        function = replace(function, coefficients=negated, intercept=-function.intercept)
    else:
        assert isinstance(function, Network)
        minus = diagonal(-torch.ones(function.out_size, dtype=torch.float64))
        function = in_series([function, affine(view.title, minus)])
    return replace(joined, function=function)


def _members(view: EstimatorView, read_member: MemberReader, count: int) -> list[Predictor]:
    def read(node: object) -> Predictor:
        return read_member(unwrap_member(view, node))

    members = run_all(partial(read, node) for node in view.sequence("estimators_"))
    if len(members) != count or any(member.function.out_size != 1 for member in members):
        raise view.damaged("estimators_")
    return members


def _joined(view: EstimatorView, members: list[Predictor], rule: Rule) -> Predictor:
    """One classifier with the scores of several two-class ones."""
    count = len(members)
    functions = [member.function for member in members if member.has_decision_function]
    linear = [function for function in functions if isinstance(function, Network) and function.is_affine]
    kernels = [function for function in functions if isinstance(function, KernelMachine)]
    support, places = _pooled_support_vectors(members)
    if len(linear) == count:
        return Predictor(side_by_side(view, linear), rule, support)
    one_kernel = len(kernels) == count and len({kernel.gamma for kernel in kernels}) == 1
    if one_kernel and support and places is not None:
        view.reserve(count, len(support[1]))
        return Predictor(_one_machine(kernels, support[1], places), rule, support)
    raise UnsupportedSteps(f"{view.title} over anything but linear models or bare RBF SVCs with one gamma")


def _pooled_support_vectors(members: list[Predictor]) -> tuple[tuple[Network, Tensor] | None, Tensor | None]:
    """The members' distinct support vectors, and the row among them of each member's vectors in turn.

    Members that transform their input do not share a space, so then only the first one's are returned.
    """
    stored = (member.support_vectors for member in members if member.support_vectors)
    supports = [(front, vectors) for front, vectors in stored if isinstance(front, Network)]
    if not supports:
        return None, None
    if not all(front.is_affine and front.layers[0].passes_through for front, _ in supports):
        return supports[0], None
    vectors, places = torch.cat([vectors for _, vectors in supports]).unique(dim=0, return_inverse=True)
    return (supports[0][0], vectors), places


def _one_machine(kernels: list[KernelMachine], vectors: Tensor, places: Tensor) -> KernelMachine:
    """`places` gives the row of `vectors` for each support vector of each machine in turn."""
    coefficients = torch.zeros(len(kernels), len(vectors), dtype=torch.float64)
    own_places = places.split([len(kernel.vectors) for kernel in kernels])
    for row, kernel, own in zip(coefficients, kernels, own_places, strict=True):
        row.index_add_(0, own, kernel.coefficients.matrix()[0])
    intercept = torch.cat([kernel.intercept for kernel in kernels])
    return replace(kernels[0], vectors=vectors, coefficients=Dense(coefficients), intercept=intercept)
