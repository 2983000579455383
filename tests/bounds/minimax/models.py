"""Small models and audits for the theory's tests."""

from itertools import pairwise

import numpy as np
import torch

from advaudit.bounds.minimax.theorem import theorem1
from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset
from advaudit.core.linear_maps import Dense
from advaudit.core.rules import ArgMax, OneScore
from advaudit.engine.clean import evaluate_clean
from advaudit.families.network.activations import activation
from advaudit.families.network.builder import Builder
from advaudit.families.registry import family_of
from advaudit.threats.threat import Threat

RELU = activation("relu")


def tensor(values):
    return torch.as_tensor(np.array(values, dtype=np.float64))


def classifier(function, rule=None):
    scores = function.out_size
    rule = rule or (OneScore((0, 1)) if scores == 1 else ArgMax(tuple(range(scores))))
    return Classifier(function, rule, (function.in_size,), np.dtype("float64"), "test")


def mlp(weights, biases=None, nonlinearity=RELU, rule=None):
    builder = Builder(np.shape(weights[0])[1])
    value = builder.input
    for at, weight in enumerate(weights):
        if at:
            value = builder.apply(value, nonlinearity)
        value = builder.linear(value, Dense(tensor(weight)), None if biases is None else tensor(biases[at]))
    return classifier(builder.finish(value), rule)


def random_weights(rng, *sizes):
    return [rng.normal(size=(rows, columns)) for columns, rows in pairwise(sizes)]


def audit(model, x, y, eps=0.1, norm="2", clip=None, scale=None, **options):
    x = np.array(x, dtype=np.float64)
    data = Dataset(x, torch.as_tensor(np.array(y)), np.arange(len(x)), path="data.npz")
    lipschitz, threat = family_of(model).lipschitz, Threat(norm, eps, x.shape[1], clip, scale)
    clean = evaluate_clean(family_of(model), data, threat)
    return theorem1(model, data, threat, clean, lipschitz, **options)
