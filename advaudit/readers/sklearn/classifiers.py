"""The estimators that predict by themselves: linear models, support vector machines and MLPs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from advaudit.core.head import Head, HeadStep, Operation
from advaudit.core.linear_maps import Dense
from advaudit.core.rules import ArgMax, Label, OneScore, Rule, Votes
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.activations import activation
from advaudit.families.network.model import Network
from advaudit.readers.libsvm import unpack_duels
from advaudit.readers.sklearn.networks import affine, in_series, unchanged
from advaudit.readers.sklearn.part import Part
from advaudit.readers.sklearn.ties import VotesThenScores
from advaudit.readers.sklearn.tree import Refusal, Unsupported

_ACTIVATIONS = {"relu": "relu", "tanh": "tanh", "logistic": "sigmoid", "identity": None}


@dataclass(frozen=True, eq=False)
class Classifier:
    function: Network | KernelMachine
    rule: Rule
    support_vectors: tuple[Network, Tensor] | None = None
    has_decision_function: bool = True


def classes_of(part: Part, binarizer: str | None = None) -> tuple[Label, ...]:
    """The part's classes, from its LabelBinarizer if it predicts through one."""
    source = part.part(binarizer) if binarizer else part
    if binarizer and source.setting("y_type_") not in ("binary", "multiclass"):
        raise Refusal(
            f"{part.title} is multilabel, and an audit needs one class a sample. "
            "Fit it on a single column of labels."
        )
    classes = source.labels("classes_")
    if len(classes) < 2:
        raise Refusal(f"{part.title} knows only one class. Fit it on data with at least two.")
    if len(set(classes)) < len(classes) or any(label != label for label in classes):
        raise part.damaged("classes_")
    return classes


def _by_scores(classes: tuple[Label, ...]) -> tuple[Rule, int]:
    """The usual rule, and how many scores it takes."""
    return (OneScore(classes), 1) if len(classes) == 2 else (ArgMax(classes), len(classes))


def _linear(part: Part, binarizer: str | None = None) -> Classifier:
    rule, count = _by_scores(classes_of(part, binarizer))
    weight, bias = part.weights("coef_", count, None), part.weights("intercept_", None)
    if len(bias) not in (1, count):  # without an intercept it is the number 0
        raise part.damaged("intercept_")
    return Classifier(affine(part.title, Dense(weight), bias, dtype=part.precision("coef_")), rule)


def _mlp(part: Part) -> Classifier:
    rule, count = _by_scores(classes_of(part, "_label_binarizer"))
    name = part.setting("activation")
    last: Operation = "logistic" if count == 1 else "softmax"
    if name not in _ACTIVATIONS or part.setting("out_activation_") != last:
        raise Unsupported(f"{part.title} with a custom activation")
    hidden = activation(known) if (known := _ACTIVATIONS[str(name)]) else None
    pairs = list(zip(part.sequence("coefs_"), part.sequence("intercepts_"), strict=True))
    if part.integer("n_layers_") != len(pairs) + 1:
        raise part.damaged("coefs_")
    layers = []
    for at, (coefs, intercepts) in enumerate(pairs, 1):
        is_last = at == len(pairs)
        weight = part.weights("coefs_", None, count if is_last else None, node=coefs).T.contiguous()
        bias = part.weights("intercepts_", len(weight), node=intercepts)
        title, after = ("output", None) if is_last else (f"hidden {at}", hidden)
        dtype = part.precision("coefs_", coefs)
        layers.append(affine(title, Dense(weight), bias, after, dtype=dtype))
    rule = replace(rule, head=Head((HeadStep(last, dtype),), len(rule.classes)))
    part.note(f"The final {last} function is stripped: margins are taken on the scores before it.")
    return Classifier(in_series(layers), rule, has_decision_function=False)


def _svc(part: Part) -> Classifier:
    if (kernel := part.setting("kernel")) not in ("linear", "rbf"):
        raise Unsupported(f"{part.title} with kernel={kernel!r:.40}")
    classes = classes_of(part)
    vectors = part.weights("support_vectors_", None, None)
    coefficients = _duels(part, len(classes), len(vectors))
    intercept = part.weights("_intercept_", len(coefficients))
    rule: Rule
    if len(classes) == 2:  # libsvm's positive side is the first class, and zero belongs to the second
        rule, coefficients, intercept = OneScore(classes, at_zero=1), -coefficients, -intercept
    else:
        rule = VotesThenScores(classes) if part.setting("break_ties") else Votes(classes)
    if part.setting("probability") is True:
        part.note(f"The audit follows {part.title}'s predict, from which its predict_proba can differ.")
    front = unchanged(vectors.shape[1])
    if kernel == "linear":
        part.reserve(len(coefficients), front.in_size)
        through = Dense(vectors), Dense(coefficients)  # libsvm never forms their product
        function = affine(part.title, Dense(coefficients @ vectors), intercept, through=through)
        return Classifier(function, rule, (front, vectors))
    if (gamma := part.weights("_gamma").item()) < 0:
        raise part.damaged("gamma")
    return Classifier(KernelMachine(front, vectors, coefficients, intercept, gamma), rule, (front, vectors))


def _duels(part: Part, classes: int, vectors: int) -> Tensor:
    packed = part.weights("_dual_coef_", classes - 1, vectors)
    counts = part.weights("_n_support", classes).long().tolist()
    if min(counts) < 0 or sum(counts) != vectors:
        raise part.damaged("n_support_")
    part.reserve(math.comb(classes, 2), max(vectors, classes))
    return unpack_duels(packed, counts)


CLASSIFIERS: dict[str, Callable[[Part], Classifier]] = {
    "sklearn.discriminant_analysis.LinearDiscriminantAnalysis": _linear,
    "sklearn.linear_model._logistic.LogisticRegression": _linear,
    "sklearn.linear_model._logistic.LogisticRegressionCV": _linear,
    "sklearn.linear_model._passive_aggressive.PassiveAggressiveClassifier": _linear,
    "sklearn.linear_model._perceptron.Perceptron": _linear,
    "sklearn.linear_model._ridge.RidgeClassifier": lambda part: _linear(part, "_label_binarizer"),
    "sklearn.linear_model._ridge.RidgeClassifierCV": lambda part: _linear(part, "_label_binarizer"),
    "sklearn.linear_model._stochastic_gradient.SGDClassifier": _linear,
    "sklearn.neural_network._multilayer_perceptron.MLPClassifier": _mlp,
    "sklearn.svm._classes.LinearSVC": _linear,
    "sklearn.svm._classes.NuSVC": _svc,
    "sklearn.svm._classes.SVC": _svc,
}
