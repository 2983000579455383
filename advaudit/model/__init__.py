"""The one representation that every reader produces and every analysis consumes."""

from advaudit.model.activations import Activation, activation
from advaudit.model.builder import Builder, Value
from advaudit.model.classifier import Model, Original
from advaudit.model.kernel import KernelMachine
from advaudit.model.linear import Chain, Conv, Dense, Gather, Linear, diagonal, identity
from advaudit.model.network import Layer, MaxPool, Network, Term
from advaudit.model.rules import ArgMax, Label, OneScore, Rule, Votes

__all__ = [
    "Activation",
    "ArgMax",
    "Builder",
    "Chain",
    "Conv",
    "Dense",
    "Gather",
    "KernelMachine",
    "Label",
    "Layer",
    "Linear",
    "MaxPool",
    "Model",
    "Network",
    "OneScore",
    "Original",
    "Rule",
    "Term",
    "Value",
    "Votes",
    "activation",
    "diagonal",
    "identity",
]
