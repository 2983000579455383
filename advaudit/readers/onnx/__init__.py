"""Read ONNX classifiers: find the scores, trace one sample to them, and keep the file for replay."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from advaudit.core.classifier import Classifier
from advaudit.errors import InputError
from advaudit.readers.onnx.decision import decide
from advaudit.readers.onnx.file import load
from advaudit.readers.onnx.graph import Graph, Shape
from advaudit.readers.onnx.head import Head, declared, find_head
from advaudit.readers.onnx.idioms import restate
from advaudit.readers.onnx.refusal import MALFORMED, Refusal
from advaudit.readers.onnx.replay import Replay, Runner
from advaudit.readers.onnx.runtime import Runtime, runtime
from advaudit.readers.onnx.signature import Signature, signatures
from advaudit.readers.onnx.trace import check_operators, follow

_FOLDED = {
    "BatchNormalization": "Batch normalisation is folded into the neighbouring layers.",
    "Dropout": "Dropout is removed, as it does nothing at inference.",
    "Scaler": "The scaler is folded into the model.",
}
_STRIPPED = {"LogSoftmax": "log-softmax", "Sigmoid": "sigmoid", "Softmax": "softmax"}


@np.errstate(all="ignore")  # weights that are not finite get a message of their own
def read_onnx(
    source: Path | onnx.ModelProto,
    sample_shape: Shape | None = None,
    name: str = "",
    runner: Callable[[Head], Runner] | None = None,
) -> Classifier:
    """`sample_shape` is the data's, for a graph that leaves its own open. Messages call the model `name`.

    `runner` takes onnxruntime's place, for a graph that only describes a model of another runtime.
    """
    name = name or str(source)
    try:
        graph = Graph(load(source) if isinstance(source, Path) else source)
        restate(graph)
        head = find_head(graph)
        check_operators(graph, head)
        refusals = []
        for signature in signatures(graph, sample_shape):
            try:
                return _model(name, graph, head, signature, runner)
            except Refusal as refusal:
                refusals.append(refusal)
        raise refusals[0]
    except Refusal as refusal:
        raise InputError(f"{name} {refusal}") from refusal
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error}. Check the path and its permissions.") from error
    except MALFORMED as error:
        raise InputError(f"{name} is not a valid ONNX model ({error}). Export it again.") from error


def _model(
    name: str, graph: Graph, head: Head, signature: Signature, runner: Callable[[Head], Runner] | None
) -> Classifier:
    trace, end = follow(graph, head, signature)
    decision = decide(trace, head, end)
    labels = (head.classes or tuple(range(len(decision.rule.classes)))) if head.gives_labels else None
    replay = Replay(
        runner(head) if runner else runtime(name, trace, head, signature),
        decision,
        trace.precision,
        labels,
        head.threshold + decision.offset,
        head.saturates,
    )
    present = {node.op for node in graph.ancestors([head.end])}
    notes = [note for op, note in _FOLDED.items() if op in present]
    notes += [
        f"The final {_STRIPPED[node.op]} is stripped: margins are taken on the scores before it."
        for node in head.stripped
        if node.op in _STRIPPED
    ]
    if isinstance(replay.runtime, Runtime) and replay.runtime.failure:
        notes.append(
            "onnxruntime cannot load the file as it is, so its verdicts come from a copy that it can run "
            f"({replay.runtime.failure})."
        )
    names = (
        signature.names
        if len(signature.names) > 1
        else tuple(map(str, declared(graph, "feature_names") or ()))
    )
    return Classifier(
        decision.function,
        decision.rule,
        signature.shape,
        signature.dtype,
        "onnx",
        replay,
        named_classes=bool(head.classes or head.declared),
        feature_names=names if len(names) == decision.function.in_size > 1 else None,
        support_vectors=decision.support_vectors,
        training_digests=tuple(map(str, declared(graph, "training_digests") or ())),
        notes=(*notes, *trace.notes),
    )
