"""The models that are trained: dense layers with element-wise activations between them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset
from advaudit.core.linear_maps import Dense
from advaudit.core.rules import ArgMax, OneScore, Rule
from advaudit.core.votes import Votes
from advaudit.errors import InputError
from advaudit.families.network.activations import Activation, activation
from advaudit.families.network.lipschitz.blocks import blocks
from advaudit.families.network.model import Layer, Network, Term
from advaudit.results.counts import Label

# Small starting weights leave few directions that the data did not ask for, which tightens relaxations.
INITIAL_NORM = 0.1


@dataclass(frozen=True, eq=False)
class MLP:
    """A multilayer perceptron. With one layer it is a linear model."""

    weights: list[Tensor]
    biases: list[Tensor]
    activations: tuple[Activation | None, ...]  # one a layer; the last is None
    classes: tuple[Label, ...]
    input_shape: tuple[int, ...]

    @property
    def rule(self) -> Rule:
        return OneScore(self.classes) if len(self.biases[-1]) == 1 else ArgMax(self.classes)

    @property
    def is_linear(self) -> bool:
        return len(self.weights) == 1

    @property
    def uses_hinge(self) -> bool:
        """Whether this is a two-class linear model, to which Corollary 1 and its hinge loss apply."""
        return self.is_linear and len(self.classes) == 2

    def scores(self, x: Tensor) -> Tensor:
        for weight, bias, nonlinearity in zip(self.weights, self.biases, self.activations, strict=True):
            x = torch.addmm(bias, x, weight.T)
            x = x if nonlinearity is None else nonlinearity.forward(x)
        return x

    def scores_on(self, data: Dataset) -> Tensor:
        neurons = sum(map(len, self.biases))
        return torch.cat([self.scores(data.take(part)) for part in data.batches(neurons)])

    def shifted(self, origin: Tensor) -> MLP:
        """Return the same function, written in terms of x − origin."""
        return replace(self, biases=[self.biases[0] + self.weights[0] @ origin, *self.biases[1:]])

    def to(self, dtype: torch.dtype) -> MLP:
        """Return a detached copy of this type."""
        weights = [weight.detach().to(dtype, copy=True) for weight in self.weights]
        biases = [bias.detach().to(dtype, copy=True) for bias in self.biases]
        return replace(self, weights=weights, biases=biases)

    def as_stored(self) -> MLP:
        """Return a float64 copy with the values that the float32 file will hold."""
        return self.to(torch.float32).to(torch.float64)

    def model(self) -> Classifier:
        parts = zip(self.weights, self.biases, self.activations, strict=True)
        layers = (
            Layer(f"dense{at + 1}", (Term(at, Dense(weight)),), bias, nonlinearity)
            for at, (weight, bias, nonlinearity) in enumerate(parts)
        )
        network = Network(self.weights[0].shape[1], tuple(layers))
        return Classifier(network, self.rule, self.input_shape, np.dtype("float32"), "onnx")


def random_mlp(
    hidden: tuple[int, ...], classes: tuple[Label, ...], input_shape: tuple[int, ...], unit: Tensor, seed: int
) -> MLP:
    """Make a ReLU network with small orthogonal weights. `unit` is a weight's size for each feature."""
    generator = torch.Generator().manual_seed(seed)
    outputs = len(classes) if hidden or len(classes) > 2 else 1
    sizes = (len(unit), *hidden, outputs)
    weights = [
        torch.nn.init.orthogonal_(unit.new_empty(rows, columns), INITIAL_NORM, generator)
        for columns, rows in pairwise(sizes)
    ]
    weights[0] *= unit
    activations = (*[activation("relu")] * len(hidden), None)
    return MLP(weights, [unit.new_zeros(size) for size in sizes[1:]], activations, classes, input_shape)


def from_model(model: Classifier) -> MLP:
    """Take the weights of a linear model or a chain of dense layers. Any other raises InputError."""
    network, rule = model.function, model.rule
    if isinstance(rule, Votes) and len(rule.classes) > 2:
        raise _not_dense(model, "a one-vs-one SVM")
    if model.columns and not all(column.movable for column in model.columns):
        raise _not_dense(model, "a pipeline that encodes or drops columns")
    if model.kind not in ("linear", "mlp"):
        raise _not_dense(model, f"of the kind {model.kind!r}")
    if not isinstance(network, Network):
        raise _not_dense(model, f"a {network.description}")
    activations = [] if network.is_affine else [layer.nonlinearity for layer in network.layers[:-1]]
    element_wise = [
        nonlinearity for nonlinearity in activations if isinstance(nonlinearity, Activation | None)
    ]
    if len(element_wise) < len(activations):
        raise _not_dense(model, "a network with max-pooling")
    layers = blocks(network) if network.is_affine else network.layers
    weights = [layer.terms[0].op.matrix() for layer in layers]
    biases = [layer.bias for layer in layers]
    if len(rule.classes) == 2 and (network.is_affine or network.out_size == 1):
        row = rule.rows(torch.tensor([1]))[0]  # one score, positive for the second class
        weights[-1], biases[-1] = row @ weights[-1], row @ biases[-1]
    return MLP(weights, biases, (*element_wise, None), rule.classes, model.input_shape)


def _not_dense(model: Classifier, what: str) -> InputError:
    return InputError(
        f"--init {model.path}: this model is {what}, and only linear models and chains of dense layers can "
        "be fine-tuned, behind scalers and linear maps at most. Leave out --init to train a new one."
    )
