"""Read a graph that cannot be bounded: onnxruntime gives its answers, and torch its gradients."""

from dataclasses import dataclass, replace

import numpy as np

from advaudit.core.aliases import Array
from advaudit.core.classifier import Classifier
from advaudit.errors import InputError
from advaudit.families.opaque.model import Outputs, Scale
from advaudit.readers.onnx.errors import GraphError
from advaudit.readers.onnx.graph import OnnxGraph
from advaudit.readers.onnx.head import RESHAPES, OnnxHead, with_classifier
from advaudit.readers.onnx.opened import OpenedGraph, runner_notes
from advaudit.readers.onnx.replay import Runner
from advaudit.readers.onnx.side_branches import check_unread_nodes
from advaudit.readers.onnx.signature import Signature
from advaudit.readers.onnx.table import table_columns
from advaudit.readers.opaque.classifier import (
    ONE_AT_A_TIME,
    NoGradient,
    Runnable,
    one_row_each,
    opaque_classifier,
)
from advaudit.readers.opaque.table import example_rows
from advaudit.results.counts import Label

_RANDOM = ("Bernoulli", "Multinomial", "Random")  # how the names of such operators begin
_ROUNDING = ("Cast", "DequantizeLinear", "QuantizeLinear", *RESHAPES)
_HEADS: dict[str, Scale] = {
    "LogSoftmax": "log_probability",
    "QLinearSigmoid": "probability",
    "QLinearSoftmax": "probability",
    "Sigmoid": "probability",
    "Softmax": "probability",
}
_LINEAR = ("Conv", "Gemm", "MatMul", "QGemm", "QLinearConv", "QLinearMatMul")


@dataclass(frozen=True, eq=False)
class GraphSource:
    """The `ModelSource` of an ONNX file."""

    runner: Runner
    labels: tuple[Label, ...] | None = None  # what the file answers for each class, if it gives labels
    has_scores: bool = True

    @property
    def name(self) -> str:
        return self.runner.name

    def evaluate(self, x: Array) -> Outputs:
        if self.labels is None:
            return Outputs(self.runner.answers(x).astype(np.float64))
        answer, scores = self.runner.run(x) if self.has_scores else (self.runner.answers(x), None)
        number = {label: at for at, label in enumerate(self.labels)}
        try:
            return Outputs(scores, np.array([number[label] for label in answer[:, 0].tolist()], np.int64))
        except KeyError as error:
            raise InputError(
                f"{self.name} answers {error}, which is not among the classes. Name them all with --classes."
            ) from None


def read_opaque(model: OpenedGraph, objections: tuple[str, ...]) -> Classifier:
    """Use the first input shape that runs. If none does, the likeliest one's error is raised."""
    graph = model.graph
    if random := [node for node in graph.ancestors([model.head.output]) if node.op.startswith(_RANDOM)]:
        raise GraphError(f"gives random answers, from its {random[0]}. Export it without that noise.")
    errors = []
    for signature in model.signatures():
        try:
            return _read(model, signature, objections[0])
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _read(model: OpenedGraph, signature: Signature, reason: str) -> Classifier:
    # The table of operators is slow to import, and a graph that can be bounded does not need it.
    from advaudit.readers.onnx.executor import quantised
    from advaudit.readers.onnx.executor.program import TorchProgram, compile_graph

    graph, head = model.graph, with_classifier(model.graph, model.head)
    model = replace(model, head=head)
    nodes = graph.ancestors([head.output], as_stored=True)
    scale, logits = _logits(graph, head)
    signature, columns = table_columns(model, signature)
    surrogate: TorchProgram | NoGradient
    try:
        surrogate = compile_graph(graph, signature, logits)
        one_row_each(model.name, surrogate.output_shape[(signature.batch or 1) > 1 :])
    except NoGradient as obstacle:
        check_unread_nodes(graph, [node.proto for node in nodes])
        surrogate = obstacle
    notes = []
    batch = signature.batch
    if batch is None and any("DynamicQuantize" in node.op for node in nodes):
        batch = 1
        notes.append(ONE_AT_A_TIME)
    # Without labels, the file's own output serves as the scores, which spares a second session.
    answering = model if head.gives_labels else replace(model, head=replace(head, scores=head.output))
    runner = answering.runner(signature, batch)
    probes = None if columns is None else example_rows(columns)
    rows = np.zeros((2, int(np.prod(signature.shape)))) if probes is None else probes[:2].numpy()
    if batch is None and not _runs(runner, rows):  # it declares a free batch size that it does not take
        runner = answering.runner(signature, 1)
    source = _labelling(model, runner, rows) if head.gives_labels else GraphSource(runner)
    _check_output_shape(model)
    names = head.classes or head.declared or source.labels
    runnable = Runnable(
        source,
        signature.shape,
        signature.precision,
        lambda count: replace(head, classes=names).class_labels(count or len(names or ())),
        scale,
        surrogate if source.has_scores else NoGradient("it gives only labels"),
        unit=max(
            (float(np.finfo(one.dtype).eps) for one in graph.constants.values() if one.dtype == "f2"),
            default=0,
        ),
        quantised=any(node.op in quantised.OPERATORS for node in nodes),
        probes=probes,
    )
    classifier = opaque_classifier(runnable, "onnx", reason)
    return replace(
        classifier,
        feature_names=model.feature_names(signature, classifier.function.in_size),
        columns=columns,
        training_digests=model.training_digests,
        notes=(*runner_notes(runner), *notes),
    )


def _runs(runner: Runner, x: Array) -> bool:
    try:
        return bool(runner.answers(x).shape[1] == runner.answers(x[:1]).shape[1])
    except InputError:
        return False


def _labelling(model: OpenedGraph, runner: Runner, x: Array) -> GraphSource:
    """The source for a file that answers with labels. Its scores are used if there is one for each class."""
    head = model.head
    count = runner.run(x)[1].shape[1] if head.scores != head.output else 0
    known = head.classes or head.declared
    if known is None and count < 2:
        known = tuple(model.hints.classes())
        if len(known) < 2:
            raise GraphError("gives only labels, and does not list its classes. Name them with --classes.")
        if runner.answers(x).dtype.kind in "biu" and all(isinstance(one, str) for one in known):
            known = tuple(range(len(known)))
        return GraphSource(runner, known, has_scores=False)
    labels = head.labels(len(known) if known else count)
    assert labels is not None
    if head.classifier and head.classifier.op == "SVMClassifier":
        return GraphSource(_Duels(runner, len(labels)), labels)
    return GraphSource(runner, labels, has_scores=count == len(labels))


@dataclass(frozen=True, eq=False)
class _Duels:
    """A runner whose scores are an SVM's one-vs-one duels, made into each class's worst duel."""

    inner: Runner
    classes: int

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def engine(self) -> str:
        return self.inner.engine

    @property
    def dtype(self) -> np.dtype[np.floating]:
        return self.inner.dtype

    def answers(self, x: Array) -> Array:
        return self.inner.answers(x)

    def run(self, x: Array) -> tuple[Array, Array]:
        answer, duels = self.inner.run(x)
        if self.classes == 2:  # the runtime gives (−s, s), and a positive s is a vote for the first class
            return answer, duels[:, :1]
        first, second = np.triu_indices(self.classes, 1)
        table = np.full((len(x), self.classes, self.classes), np.inf)
        table[:, first, second], table[:, second, first] = duels, -duels
        return answer, table.min(2)


def _check_output_shape(model: OpenedGraph) -> None:
    for entry in model.graph.proto.graph.output:
        if entry.name == model.head.output:
            lengths = [max(1, dim.dim_value) for dim in entry.type.tensor_type.shape.dim]
            one_row_each(model.name, tuple(lengths[1:]))


def _logits(graph: OnnxGraph, head: OnnxHead) -> tuple[Scale | None, str]:
    """What the source's scores are, if the last nodes tell, and the tensor before any softmax or sigmoid."""
    if head.gives_labels:
        return "score" if len(head.stripped) > 1 else None, head.scores
    if head.stripped:
        last = next(iter(head.stripped))
        return "log_probability" if last.op in ("Log", "LogSoftmax") else "probability", head.scores
    name = head.output
    while node := graph.producer.get(name):
        op, varying = node.op.removeprefix("com.microsoft."), [n for n in node.inputs if n in graph.varying]
        if op in _HEADS and op.startswith("QLinear"):
            return _HEADS[op], head.output
        if op in _HEADS:
            return _HEADS[op], node.inputs[0]
        if op in _LINEAR:
            return "score", head.output
        source = graph.producer.get(varying[0]) if len(varying) == 1 else None
        if op not in _ROUNDING and not (op == "Add" and source and source.op == "MatMul"):
            break
        name = varying[0]
    return None, head.output
