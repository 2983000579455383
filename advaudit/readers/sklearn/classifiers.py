"""The estimators that predict by themselves: linear models, support vector machines and MLPs."""

import math
from dataclasses import replace

import torch

from advaudit.core.head import Head, HeadStep, Operation
from advaudit.core.linear_maps import Dense, Linear
from advaudit.core.link import LOGIT, SCORE, Link
from advaudit.core.rules import ArgMax, OneScore, Rule
from advaudit.core.steps import Arithmetic, Clip
from advaudit.core.votes import Votes
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.activations import activation
from advaudit.readers.libsvm import pairwise_coefficients
from advaudit.readers.sklearn.inert import UnsupportedSteps
from advaudit.readers.sklearn.networks import affine, in_series, unchanged
from advaudit.readers.sklearn.predictor import Predictor, classes_of
from advaudit.readers.sklearn.ties import VotesThenScores
from advaudit.readers.sklearn.view import EstimatorView
from advaudit.results.counts import Label

_ACTIVATIONS = {"relu": "relu", "tanh": "tanh", "logistic": "sigmoid", "identity": None}


def _score_rule(classes: tuple[Label, ...]) -> tuple[Rule, int]:
    """The usual rule, and how many scores it takes."""
    return (OneScore(classes), 1) if len(classes) == 2 else (ArgMax(classes), len(classes))


def read_linear(view: EstimatorView, binarizer: str | None = None) -> Predictor:
    rule, count = _score_rule(classes_of(view, binarizer))
    weight, bias = view.weights("coef_", count, None), view.weights("intercept_", None)
    if len(bias) not in (1, count):  # without an intercept it is the number 0
        raise view.damaged("intercept_")
    dtype = view.precision("coef_")
    link = _linear_link(view).in_float32() if dtype == torch.float32 else _linear_link(view)
    return Predictor(affine(view.title, Dense(weight), bias, dtype=dtype), rule, link=link)


def _linear_link(view: EstimatorView) -> Link:
    loss = view.setting("loss")
    if loss == "modified_huber":
        return SCORE.then(Clip(-1.0, 1.0), Arithmetic("add", 1.0), Arithmetic("divide", 2.0))
    if view.setting("multi_class") == "multinomial":  # a softmax of the scores (−s, s)
        return SCORE.then(Arithmetic("multiply", 2.0), *LOGIT.steps)
    is_logistic = view.title.startswith(("LogisticRegression", "LinearDiscriminantAnalysis"))
    return LOGIT if is_logistic or loss in ("log_loss", "log") else SCORE


def _platt_link(view: EstimatorView) -> Link:
    """libsvm couples even two classes by an iteration, which stops within 0.005 of Platt's sigmoid."""
    if view.setting("probability") is not True:
        return SCORE
    slope, offset = -view.weights("_probA", 1).item(), view.weights("_probB", 1).item()
    link = SCORE.then(Arithmetic("multiply", slope), Arithmetic("add", offset), *LOGIT.steps)
    return replace(link, error=0.0051)


def read_ridge(view: EstimatorView) -> Predictor:
    return read_linear(view, "_label_binarizer")


def read_mlp(view: EstimatorView) -> Predictor:
    rule, count = _score_rule(classes_of(view, "_label_binarizer"))
    name = view.setting("activation")
    last: Operation = "logistic" if count == 1 else "softmax"
    if name not in _ACTIVATIONS or view.setting("out_activation_") != last:
        raise UnsupportedSteps(f"{view.title} with a custom activation")
    hidden = activation(known) if (known := _ACTIVATIONS[str(name)]) else None
    pairs = list(zip(view.sequence("coefs_"), view.sequence("intercepts_"), strict=True))
    if view.integer("n_layers_") != len(pairs) + 1:
        raise view.damaged("coefs_")
    layers = []
    for at, (coefs, intercepts) in enumerate(pairs, 1):
        is_last = at == len(pairs)
        weight = view.weights("coefs_", None, count if is_last else None, node=coefs).T.contiguous()
        bias = view.weights("intercepts_", len(weight), node=intercepts)
        title, after = ("output", None) if is_last else (f"hidden {at}", hidden)
        dtype = view.precision("coefs_", coefs)
        layers.append(affine(title, Dense(weight), bias, after, dtype=dtype))
    rule = replace(rule, head=Head((HeadStep(last, dtype),), len(rule.classes)))
    view.note(f"The final {last} function is stripped: margins are taken on the scores before it.")
    link = LOGIT.in_float32() if dtype == torch.float32 else LOGIT
    return Predictor(in_series(layers), rule, has_decision_function=False, link=link)


def read_svc(view: EstimatorView) -> Predictor:
    if (kernel := view.setting("kernel")) not in ("linear", "rbf"):
        raise UnsupportedSteps(f"{view.title} with kernel={kernel!r:.40}")
    classes = classes_of(view)
    vectors = view.weights("support_vectors_", None, None)
    coefficients = _pairwise_coefficients(view, len(classes), len(vectors))
    intercept = view.weights("_intercept_", coefficients.out_size)
    rule: Rule
    if len(classes) == 2:  # libsvm's positive side is the first class, and zero belongs to the second
        rule = OneScore(classes, at_zero=1)
        coefficients, intercept = coefficients.map(torch.neg), -intercept
    else:
        rule = VotesThenScores(classes) if view.setting("break_ties") else Votes(classes)
    if view.setting("probability") is True:
        view.note(f"The audit follows {view.title}'s predict, from which its predict_proba can differ.")
    front, link = unchanged(vectors.shape[1]), _platt_link(view) if len(classes) == 2 else None
    link = link if link and link.rises else None
    if kernel == "linear":
        view.reserve(coefficients.out_size, front.in_size)
        through = Dense(vectors), coefficients  # libsvm never forms their product
        merged = Dense(coefficients.forward(vectors.T).T.contiguous())
        function = affine(view.title, merged, intercept, through=through)
        return Predictor(function, rule, (front, vectors), link=link)
    if (gamma := view.weights("_gamma").item()) < 0:
        raise view.damaged("gamma")
    machine = KernelMachine(front, vectors, coefficients, intercept, gamma)
    return Predictor(machine, rule, (front, vectors), link=link)


def _pairwise_coefficients(view: EstimatorView, classes: int, vectors: int) -> Linear:
    packed = view.weights("_dual_coef_", classes - 1, vectors)
    counts = view.weights("_n_support", classes).long().tolist()
    if min(counts) < 0 or sum(counts) != vectors:
        raise view.damaged("n_support_")
    view.reserve(math.comb(classes, 2), max(vectors, classes))
    return pairwise_coefficients(packed, counts)
