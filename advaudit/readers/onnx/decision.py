"""Turn the end of a trace into the function and the decision rule that the file stands for."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from advaudit.core.head import Head
from advaudit.core.linear_maps import Dense, Gather
from advaudit.core.rules import ArgMax, LastArgMax, OneScore, Rule
from advaudit.core.votes import Votes
from advaudit.families.kernel.model import KernelMachine
from advaudit.families.network.activations import Activation
from advaudit.families.network.builder import Value
from advaudit.families.network.model import Layer, Network, Term
from advaudit.readers.libsvm import pairwise_coefficients
from advaudit.readers.onnx.context import NodeContext, Traced, TraceState
from advaudit.readers.onnx.errors import MAX_WEIGHTS, GraphError, checked_size
from advaudit.readers.onnx.head import OnnxHead
from advaudit.readers.onnx.operators.dense import linear_scores
from advaudit.results.counts import Label

_PROBABILITY_TOLERANCE = (
    1e-3  # shares such as ⅓ do not add up to 1 once they are rounded, least of all to float16
)


@dataclass(frozen=True, eq=False)
class Decision:
    """The scores and the decision rule, and how they relate to the scores in the file."""

    function: Network | KernelMachine
    rule: Rule
    columns: slice  # of the file's scores, those that `function` computes
    as_computed: Network | KernelMachine  # the same function in the runtime's order, which sets its rounding
    support_vectors: tuple[Network, Tensor] | None = None
    offset: float = 0  # what `function` subtracts from the file's scores


def decide(trace: TraceState, head: OnnxHead, end: Traced) -> Decision:
    if head.classifier:
        context = NodeContext(trace, head.classifier, [end])
        if head.classifier.op == "SVMClassifier":
            return _svm(context, head.class_labels(len(context.get("vectors_per_class", ()))))
        end = linear_scores(context)
    if math.prod(end.shape) != max(end.shape, default=1):
        raise GraphError(
            f"gives each sample an output of shape {list(end.shape[1:])}, not one score a class. "
            "Give a classifier."
        )
    assert end.value is not None
    scores = end.value
    if _is_mirrored(scores):
        second = Gather(torch.tensor([1]), torch.ones(1, dtype=torch.float64), 2)
        scores = trace.builder.linear(scores, second)
        trace.notes.append("The mirrored pair of scores (−h, h) is read as the one score h.")
    classes = head.class_labels(max(scores.size, 2))
    network = trace.builder.finish(scores)
    rule = _rule(trace, head, classes, scores.size)
    if math.prod(end.shape) == 1 and not (head.stripped or head.gives_labels) and _is_probability(network):
        trace.notes.append("The one output always lies in [0, 1], so it is read as a probability, less ½.")
        centred = trace.builder.finish(trace.builder.shift(scores, torch.full_like(scores.bias, -0.5)))
        return Decision(centred, rule, slice(None), network, offset=0.5)
    return Decision(network, rule, slice(-scores.size, None), network)


def _rule(trace: TraceState, head: OnnxHead, classes: tuple[Label, ...], scores: int) -> Rule:
    rounded = Head(head.steps(trace.graph), len(classes), stored=not head.gives_labels)
    if scores == 1:
        return OneScore(classes, int(head.last_wins), head=rounded)
    return (LastArgMax if head.last_wins else ArgMax)(classes, head=rounded)


def _is_probability(network: Network) -> bool:
    """Whether the one score stays in [0, 1], as a hard sigmoid or a mean of sigmoids does."""
    ends = network.layers[-1].bias.repeat(2)
    for source, op in network.layers[-1].terms:
        last = network.layers[source - 1] if source else None
        if not (last and isinstance(last.nonlinearity, Activation)):
            return False
        if last.nonlinearity.name not in ("clip", "sigmoid", "tanh"):
            return False
        limits = last.activate(torch.tensor([-math.inf, math.inf], dtype=torch.float64))
        weights = op.backward(torch.ones(1, dtype=torch.float64))
        ends += (weights[weights != 0, None] * limits).sort().values.sum(0)
    return bool(ends[0] >= -_PROBABILITY_TOLERANCE and ends[1] <= 1 + _PROBABILITY_TOLERANCE)


def _is_mirrored(scores: Value) -> bool:
    """Whether the scores are a pair (−h, h)."""
    if scores.size != 2:
        return False
    rows = torch.cat([scores.bias[:, None], *(op.matrix() for _, op in scores.terms)], 1)
    # Folding a scaler into the two rows can round them differently, in float64.
    return bool(rows.sum(0).abs().max() <= 1e-13 * rows.abs().max())


def _svm(context: NodeContext, classes: tuple[Label, ...]) -> Decision:
    kernel = context.get("kernel_type", "LINEAR")
    features = context.value(context.cast(context.traced(), np.dtype(np.float32)))
    if kernel not in ("LINEAR", "RBF"):
        context.refuse(f"has the {kernel} kernel", "Fit the SVM with a linear or an RBF kernel.")
    context.axis(-1, context.traced())
    front = context.builder.finish(features)
    counts = context.get("vectors_per_class")
    vectors = context.weights("support_vectors").view(sum(counts), features.size)
    checked_size((math.comb(len(counts), 2), len(vectors)), MAX_WEIGHTS)
    coefficients = pairwise_coefficients(context.weights("coefficients").view(-1, len(vectors)), counts)
    intercept = context.weights("rho").view(coefficients.out_size)
    rule: Rule = Votes(classes)
    columns = slice(None)
    if len(classes) == 2:  # a positive score s is a vote for the first class; the runtime gives (−s, s)
        coefficients, intercept = coefficients.map(torch.neg), -intercept
        rule, columns = OneScore(classes, at_zero=1), slice(1)
    if context.get("prob_a"):
        context.trace.notes.append(
            "The SVM's calibrated probabilities are ignored, as they are by its labels."
        )
    plain_front = len(front.layers) == 1 and len(front.layers[0].terms) == 1
    support = (front, vectors) if plain_front else None
    if kernel == "RBF":
        gamma = context.weights("kernel_params")[0].item()
        if not plain_front or gamma < 0:
            context.refuse("has a negative gamma or follows steps that are not affine")
        machine = KernelMachine(front, vectors, coefficients, intercept, gamma, torch.float32)
        return Decision(machine, rule, columns, machine, support)
    # onnxruntime takes the products with the support vectors in float32, and adds them up in float64.
    dots = context.builder.cast(context.builder.linear(features, Dense(vectors)), torch.float64)
    scores = context.builder.linear(dots, coefficients, intercept, context.layer_name())
    depth = len(front.layers)
    products = Layer("products", (Term(depth, Dense(vectors)),), vectors.new_zeros(len(vectors)))
    pairwise = Layer("duels", (Term(depth + 1, coefficients),), intercept)
    dual = replace(front, layers=(*front.layers, products, pairwise))
    return Decision(context.builder.finish(scores), rule, columns, dual, support)
