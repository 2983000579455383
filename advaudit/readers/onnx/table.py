"""How a graph that cannot be bounded takes the columns of a table."""

from dataclasses import replace

from advaudit.core.columns import InputColumn
from advaudit.readers.onnx.front import ColumnReader
from advaudit.readers.onnx.front.call import MOST_CELLS
from advaudit.readers.onnx.opened import OpenedGraph
from advaudit.readers.onnx.signature import Signature, TableSignature


def table_columns(
    model: OpenedGraph, signature: Signature
) -> tuple[Signature, tuple[InputColumn, ...] | None]:
    """The signature that feeds the texts, and the columns. They are None for a plain array of numbers."""
    graph, size = model.graph, signature.shape[0]
    is_tabular = any(node.proto.domain == "ai.onnx.ml" for node in graph.ancestors([model.head.output]))
    has_rows = signature.batch_axis and len(signature.shape) == 1 and size <= MOST_CELLS
    if not (isinstance(signature, TableSignature) or (is_tabular and has_rows)):
        return signature, None
    reader = ColumnReader(graph, signature, model.head.output)
    columns = list(reader.columns(range(size)))
    # Nodes that were not read may do anything with a text, so they get those of the data as they are.
    if (
        any(column.role == "category" for column in columns)
        and (data := model.hints.features())
        and data.columns
    ):
        by_name = dict(zip(data.feature_names or (), data.columns, strict=False))
        names = model.feature_names(signature, size) or ()
        seen = [by_name[name] for name in names] if names and by_name.keys() >= set(names) else data.columns
        for at, (own, given) in enumerate(zip(columns, seen if len(seen) == size else (), strict=False)):
            if own.role == "category" and own.accepts_unknown:
                texts = dict.fromkeys((*own.categories, *map(str, given.categories)))
                columns[at] = replace(own, categories=tuple(texts))
    if all(column == InputColumn(accepts_missing=True) for column in columns) and not _fills_gaps(model):
        return signature, None
    return reader.signature(tuple(columns)), tuple(columns)


def _fills_gaps(model: OpenedGraph) -> bool:
    return any(
        node.op.startswith(("Imputer", "IsNaN", "TreeEnsemble")) for node in model.graph.producer.values()
    )
