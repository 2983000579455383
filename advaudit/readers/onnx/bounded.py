"""Choose how to bound a graph: as a network, as a network behind steps on single columns, or as trees."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
from onnx import helper

from advaudit.core.classifier import Classifier
from advaudit.core.link import PROBABILITY
from advaudit.errors import UnsupportedStructure
from advaudit.families.pipeline.model import PipelineFunction
from advaudit.readers.onnx.errors import unsupported
from advaudit.readers.onnx.front import ColumnReader, OnnxFront
from advaudit.readers.onnx.graph import OnnxGraph
from advaudit.readers.onnx.opened import OpenedGraph
from advaudit.readers.onnx.replay import Replay
from advaudit.readers.onnx.signature import Signature, TableSignature
from advaudit.readers.onnx.threshold import find_threshold, is_mean_of_pairs, read_thresholded
from advaudit.readers.onnx.trace import check_operators
from advaudit.readers.onnx.traced import read_network, read_traced
from advaudit.readers.onnx.tree_nodes import TREES
from advaudit.readers.onnx.trees import read_trees

_FEATURES = "advaudit/features"


def read_bounded(model: OpenedGraph, objections: tuple[str, ...] = ()) -> Classifier:
    if model.other_runner:
        return read_traced(model)
    if threshold := find_threshold(model.graph, model.head):
        return read_thresholded(model, threshold, _read_scores)
    return _read_scores(model)


def _read_scores(model: OpenedGraph) -> Classifier:
    classifier = _read_structure(model)
    if is_mean_of_pairs(model.graph, model.head.scores) and classifier.function.out_size == 2:
        return replace(classifier, link=PROBABILITY.in_float32())
    return classifier


def _read_structure(model: OpenedGraph) -> Classifier:
    graph, head = model.graph, model.head
    nodes, signature = graph.ancestors([head.end]), model.signatures()[0]
    if trees := [node for node in nodes if node.op in TREES]:
        if len(trees) > 1:
            raise unsupported("combines several tree ensembles", "Export a single ensemble.")
        front = ColumnReader(graph, signature, trees[0].inputs[0]).front()
        if [(name, len(shape)) for name, shape in front.tensors.items()] != [(trees[0].inputs[0], 2)]:
            raise unsupported("mixes columns before its trees", "Export it without that step.")
        return read_trees(model, trees[0], front)
    if isinstance(signature, TableSignature):
        return _read_pipeline(model, signature)
    try:
        network = read_traced(model)
    except UnsupportedStructure:
        with suppress(UnsupportedStructure):
            return _read_pipeline(model, signature)
        raise
    if any(node.op == "Imputer" for node in nodes):
        with suppress(UnsupportedStructure):
            return _taking_gaps(network, _read_pipeline(model, signature))
    return network


def _taking_gaps(network: Classifier, pipeline: Classifier) -> Classifier:
    """Data without gaps keeps the plain network, to which Theorem 1 applies."""
    assert pipeline.columns
    columns = tuple(replace(column, role="number") for column in pipeline.columns)
    return replace(network, with_gaps=pipeline.function, columns=columns, runtime=pipeline.runtime)


def _read_pipeline(model: OpenedGraph, signature: Signature) -> Classifier:
    head = model.head
    front = ColumnReader(model.graph, signature, head.end if head.classifier else head.scores).front()
    signature, size = front.signature, len(front.preprocessing.features)
    graph = _behind(model.graph, front)
    check_operators(graph, head)
    runner = model.runner(signature, signature.batch)
    rest = replace(model, graph=graph, other_runner=lambda _: runner)
    inner = read_network(rest, Signature((_FEATURES,), front.dtype, signature.batch, (size,)))
    assert isinstance(inner.runtime, Replay)
    precision = min(inner.runtime.precision, signature.precision, key=lambda dtype: dtype.itemsize)
    return replace(
        inner,
        function=PipelineFunction(front.preprocessing, inner.function),
        input_shape=signature.shape,
        dtype=signature.precision,
        runtime=replace(inner.runtime, front=front.preprocessing, precision=precision),
        feature_names=model.feature_names(signature, signature.shape[0]),
        columns=front.columns(takes_nan=False),
        support_vectors=None,
    )


def _behind(graph: OnnxGraph, front: OnnxFront) -> OnnxGraph:
    """The rest of the graph, with the features as its one input."""
    nodes, constants, first = [], {}, 0
    for name, shape in front.tensors.items():
        positions = first + np.arange(math.prod(shape)).reshape(shape[1:])
        constants[f"{name}/positions"], first = positions, first + positions.size
        nodes.append(helper.make_node("Gather", [_FEATURES, f"{name}/positions"], [name], axis=1))
    kind = helper.np_dtype_to_tensor_dtype(front.dtype)
    rest = graph.starting_at(helper.make_tensor_value_info(_FEATURES, kind, [None, first]), nodes)
    rest.constants.update(constants)
    return rest
