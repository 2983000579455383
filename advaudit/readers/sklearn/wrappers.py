"""Estimators that predict through others: pipelines, searches, one-vs-rest and one-vs-one."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from advaudit.core.linear_maps import Gather, diagonal
from advaudit.core.rules import ArgMax, LastArgMax, OneScore, Rule
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.model import Network
from advaudit.readers.sklearn.classifiers import CLASSIFIERS, Classifier, classes_of
from advaudit.readers.sklearn.networks import affine, in_series, side_by_side
from advaudit.readers.sklearn.part import Part, each
from advaudit.readers.sklearn.ties import VotesThenScores
from advaudit.readers.sklearn.transformers import (
    ELIMINATORS,
    FROZEN,
    PIPELINE,
    chosen_features,
    is_skipped,
    read_step,
)
from advaudit.readers.sklearn.tree import Refusal, Unsupported

_SEARCHES = (
    "sklearn.model_selection._search.GridSearchCV",
    "sklearn.model_selection._search.RandomizedSearchCV",
    "sklearn.model_selection._search_successive_halving.HalvingGridSearchCV",
    "sklearn.model_selection._search_successive_halving.HalvingRandomSearchCV",
)
# Only for the wording of a refusal. Every linear model that is not read is a regressor, bar one.
_REGRESSOR = re.compile(r"sklearn\.(.*(Regress(or|ion)|SVR|Ridge)|linear_model\.(?!.*OneClass).*)")


def read_classifier(part: Part) -> Classifier:
    if reader := CLASSIFIERS.get(part.name) or _WRAPPERS.get(part.name):
        return reader(part)
    raise Unsupported(
        part.title + (", a regressor and not a classifier" * bool(_REGRESSOR.fullmatch(part.name)))
    )


def feature_names(part: Part) -> tuple[str, ...] | None:
    """The column names seen by whichever part met the data first."""
    if (first := _first(part)) is None or not first.has("feature_names_in_"):
        return None
    return tuple(map(str, first.labels("feature_names_in_")))


def _first(part: Part) -> Part | None:
    if part.name == PIPELINE:
        steps = (step for _, step in part.sequence("steps") if not is_skipped(step))
        return next(filter(None, (_first(part.child(step)) for step in steps)), None)
    if part.name == FROZEN or part.name in _SEARCHES:
        return _first(part.part("estimator" if part.name == FROZEN else "best_estimator_"))
    return part


def _read_node(owner: Part, node: object) -> Classifier:
    if is_skipped(node):
        raise Unsupported(f"a {owner.title} that does not end in a classifier")
    return read_classifier(owner.child(node))


def _behind(steps: list[Network], classifier: Classifier) -> Classifier:
    function, support = classifier.function, classifier.support_vectors
    if isinstance(function, Network):
        function = in_series([*steps, function])
    elif all(step.is_affine for step in steps):
        function = replace(function, front=in_series([*steps, function.front]))
    else:
        raise Unsupported("a scaler with clip=True before an RBF kernel")
    support = support and (in_series([*map(_unclipped, steps), support[0]]), support[1])
    return replace(classifier, function=function, support_vectors=support)


def _unclipped(step: Network) -> Network:
    """The step as it acts on its training data, which lies within the range that a scaler clips to."""
    return replace(step, layers=tuple(replace(layer, nonlinearity=None) for layer in step.layers))


def _pipeline(part: Part) -> Classifier:
    *before, last = (step for _, step in part.sequence("steps"))
    tasks: list[Callable[[], Any]] = [partial(read_step, part, step) for step in before]
    tasks.append(partial(_read_node, part, last))
    *steps, classifier = each(tasks)
    return _behind([network for step in steps for network in step], classifier)


def _search(part: Part) -> Classifier:
    if not part.setting("refit"):
        raise Refusal(
            f"{part.title} ran with refit=False, so it holds no model. Fit one with its best_params_."
        )
    part.note(f"The model is {part.title}'s best estimator.")
    return read_classifier(part.part("best_estimator_"))


def _one_vs_rest(part: Part) -> Classifier:
    classes = classes_of(part, "label_binarizer_")
    if len(classes) == 2:
        return _joined(part, _members(part, 1), OneScore(classes))
    rule = LastArgMax(classes) if part.saved_before(1, 8) else ArgMax(classes)
    return _joined(part, _members(part, len(classes)), rule)


def _one_vs_one(part: Part) -> Classifier:
    classes = classes_of(part)
    members = _members(part, len(classes) * (len(classes) - 1) // 2)
    at_zero = int(members[0].rule.predict(torch.zeros(1, 1)))
    if len(classes) == 2:
        return _joined(part, members, OneScore(classes, at_zero))
    joined = _joined(part, members, VotesThenScores(classes, at_zero))
    function = joined.function  # its members' positive side is the later class of each pair
    if isinstance(function, KernelMachine):
        function = replace(function, coefficients=-function.coefficients, intercept=-function.intercept)
    else:
        minus = diagonal(-torch.ones(function.out_size, dtype=torch.float64))
        function = in_series([function, affine(part.title, minus)])
    return replace(joined, function=function)


def _members(part: Part, count: int) -> list[Classifier]:
    members = each(partial(_read_node, part, node) for node in part.sequence("estimators_"))
    if len(members) != count or any(member.function.out_size != 1 for member in members):
        raise part.damaged("estimators_")
    return members


def _joined(part: Part, members: list[Classifier], rule: Rule) -> Classifier:
    """One classifier with the scores of several two-class ones."""
    count = len(members)
    supports = [member.support_vectors for member in members if member.support_vectors]
    functions = [member.function for member in members if member.has_decision_function]
    linear = [function for function in functions if isinstance(function, Network) and function.is_affine]
    kernels = [function for function in functions if isinstance(function, KernelMachine)]
    if not supports or not all(_is_identity(front) for front, _ in supports):
        support, places = next(iter(supports), None), None
    else:
        vectors, places = torch.cat([vectors for _, vectors in supports]).unique(dim=0, return_inverse=True)
        support = supports[0][0], vectors
    if len(linear) == count:
        return Classifier(side_by_side(part, linear), rule, support)
    if (
        len(kernels) == count
        and len({kernel.gamma for kernel in kernels}) == 1
        and support
        and places is not None
    ):
        part.reserve(count, len(support[1]))
        return Classifier(_one_machine(kernels, support[1], places), rule, support)
    raise Unsupported(f"{part.title} over anything but linear models or bare RBF SVCs with one gamma")


def _is_identity(network: Network) -> bool:
    layer = network.layers[0]
    op = layer.terms[0].op
    return network.is_affine and isinstance(op, Gather) and op.is_identity and not layer.bias.any()


def _one_machine(kernels: list[KernelMachine], vectors: Tensor, places: Tensor) -> KernelMachine:
    """`places` gives the row of `vectors` for each support vector of each machine in turn."""
    coefficients = torch.zeros(len(kernels), len(vectors), dtype=torch.float64)
    own_places = places.split([len(kernel.vectors) for kernel in kernels])
    for row, kernel, own in zip(coefficients, kernels, own_places, strict=True):
        row.index_add_(0, own, kernel.coefficients[0])
    intercept = torch.cat([kernel.intercept for kernel in kernels])
    return replace(kernels[0], vectors=vectors, coefficients=coefficients, intercept=intercept)


_WRAPPERS: dict[str, Callable[[Part], Classifier]] = {
    PIPELINE: _pipeline,
    FROZEN: lambda part: read_classifier(part.part("estimator")),
    **dict.fromkeys(_SEARCHES, _search),
    **dict.fromkeys(
        ELIMINATORS, lambda part: _behind(chosen_features(part), read_classifier(part.part("estimator_")))
    ),
    "sklearn.multiclass.OneVsOneClassifier": _one_vs_one,
    "sklearn.multiclass.OneVsRestClassifier": _one_vs_rest,
}
