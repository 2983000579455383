"""Read a graph as a linear model, a kernel machine or a network, by tracing one sample through it."""

from advaudit.core.classifier import Classifier
from advaudit.errors import UnsupportedStructure
from advaudit.readers.onnx.context import ANY_BATCH
from advaudit.readers.onnx.decision import decide
from advaudit.readers.onnx.errors import GraphError
from advaudit.readers.onnx.link import link_of
from advaudit.readers.onnx.opened import OpenedGraph, runner_notes
from advaudit.readers.onnx.replay import Replay
from advaudit.readers.onnx.signature import Signature
from advaudit.readers.onnx.trace import check_operators, trace_sample

_FOLDED = {
    "BatchNormalization": "Batch normalisation is folded into the neighbouring layers.",
    "Dropout": "Dropout is removed, as it does nothing at inference.",
    "Scaler": "The scaler is folded into the model.",
}
_STRIPPED = {"LogSoftmax": "log-softmax", "Sigmoid": "sigmoid", "Softmax": "softmax"}


def read_traced(model: OpenedGraph, objections: tuple[str, ...] = ()) -> Classifier:
    """Use the first input shape that can be traced. If none can, the likeliest one's error is raised."""
    check_operators(model.graph, model.head)
    errors = []
    for signature in model.signatures():
        try:
            return read_network(model, signature)
        except (GraphError, UnsupportedStructure) as error:
            errors.append(error)
    raise errors[0]


def read_network(model: OpenedGraph, signature: Signature) -> Classifier:
    head = model.head
    trace, end = trace_sample(model.graph, head, signature)
    decision = decide(trace, head, end)
    runner = model.runner(signature, None if trace.batch == ANY_BATCH else trace.batch)
    labels = head.labels(len(decision.rule.classes))
    threshold = head.threshold + decision.offset
    replay = Replay(runner, decision, trace.precision, labels, threshold, head.saturates)
    return Classifier(
        decision.function,
        decision.rule,
        signature.shape,
        signature.dtype,
        "onnx",
        replay,
        feature_names=model.feature_names(signature, decision.function.in_size),
        support_vectors=decision.support_vectors,
        link=link_of(head, decision),
        training_digests=model.training_digests,
        notes=(*_notes(model), *runner_notes(runner), *trace.notes),
    )


def _notes(model: OpenedGraph) -> list[str]:
    """Sentences for the report on the nodes that were folded or stripped."""
    present = {node.op for node in model.graph.ancestors([model.head.end])}
    folded = [note for op, note in _FOLDED.items() if op in present]
    stripped = [
        f"The final {_STRIPPED[node.op]} is stripped: margins are taken on the scores before it."
        for node in model.head.stripped
        if node.op in _STRIPPED
    ]
    return folded + stripped
