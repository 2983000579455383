"""Read the front of a graph: the nodes that work on single columns of a table, up to the model itself."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from advaudit.core.aliases import Array, Shape
from advaudit.core.columns import InputColumn
from advaudit.core.preprocessing import Feature, Preprocessing
from advaudit.core.steps import Cast
from advaudit.readers.onnx.constants import FOLDABLE, fold
from advaudit.readers.onnx.errors import MALFORMED, unsupported
from advaudit.readers.onnx.front import arithmetic, encoders, layout
from advaudit.readers.onnx.front.call import MOST_CELLS, Call, each, has_cells, require
from advaudit.readers.onnx.front.cells import (
    DOUBLE,
    FLOAT,
    ColumnUses,
    NotPerColumn,
    NumberCell,
    TextCell,
    TracedCell,
)
from advaudit.readers.onnx.front.idioms import IDIOMS
from advaudit.readers.onnx.graph import Node, OnnxGraph
from advaudit.readers.onnx.signature import Port, Signature, TableSignature

_OPERATORS = {**arithmetic.OPERATORS, **encoders.OPERATORS, **layout.OPERATORS}
_MISSING_TEXTS = ("", "nan", "None")  # what a table's missing cells become when they are turned into text
_UNKNOWN_TEXT = "\ufffdunknown"
_REMEDY = "Give the scikit-learn pipeline itself, as a pickle or joblib file."


@dataclass(frozen=True, eq=False)
class OnnxFront:
    signature: Signature  # it feeds the file from rows as `Dataset.take` gives them
    preprocessing: Preprocessing  # with the columns as the steps alone take them
    tensors: dict[str, Shape]  # where the rest of the graph starts; they hold the features in turn
    dtype: np.dtype[Any]  # of those tensors

    @property
    def only_casts(self) -> bool:
        """Whether the features are the columns themselves, rounded to `dtype`."""
        steps = () if self.dtype == DOUBLE else (Cast(np.float32),)
        plain = tuple(Feature(at, steps) for at in range(len(self.preprocessing.columns)))
        return self.preprocessing.features == plain

    def columns(self, takes_nan: bool, codes: Collection[int] = ()) -> tuple[InputColumn, ...]:
        """The columns, before a model that may take NaN, and that takes these features as categories."""
        columns = list(self.preprocessing.columns)
        for at, feature in enumerate(self.preprocessing.features):
            own = columns[feature.column]
            if not takes_nan and np.isnan(feature.forward(np.array([np.nan]))[0]):
                own = replace(own, accepts_missing=False)
            if at in codes and own.movable and feature.at_bins() is None:
                own = replace(own, role="code", accepts_unknown=True)
            columns[feature.column] = own
        return tuple(columns)


class ColumnReader:
    """Follows one row through the nodes before `end`, as far as each entry depends on one column."""

    def __init__(self, graph: OnnxGraph, signature: Signature, end: str) -> None:
        if not signature.batch_axis or len(signature.shape) != 1 or signature.shape[0] > MOST_CELLS:
            raise unsupported("does not take its input as the rows of a table", _REMEDY)
        self._graph, self._signature, self._end = graph, signature, end
        nodes = graph.ancestors([end])
        self.uses = ColumnUses(_missing_text(nodes))
        self._constants = dict(graph.constants)
        self._known = {port.name: _cells(port) for port in signature.ports if port.dtype != np.float16}
        for node in nodes:
            try:
                results = self._apply(node)
                results = results if isinstance(results, list) else [results]
                if any(map(has_cells, results)):
                    self._known.update(zip(node.outputs, results, strict=False))
            except (NotPerColumn, *MALFORMED):  # the model behind the steps reads the node, or objects to it
                continue

    def _apply(self, node: Node) -> Array | list[Array]:
        idiom = IDIOMS.get(node.op)
        if idiom and (result := idiom(self._graph, node, self._known, self.uses)) is not None:
            return result
        require(node.op in _OPERATORS and any(name in self._known for name in node.inputs))
        operands = [
            self._known[name] if name in self._known else self._constant(name) for name in node.inputs
        ]
        return _OPERATORS[node.op](Call(node, operands, self.uses, self._signature.batch))

    def _constant(self, name: str) -> Array | None:
        require(name not in self._graph.varying)
        for node in self._graph.ancestors([name]):
            inputs = [self._constants[one] if one else None for one in node.inputs]
            if node.op == "LabelEncoder":  # skl2onnx makes a constant text in this way
                keys = self._constants[node.inputs[0]]
                table, default, dtype = encoders.encoder_table(node, keys.dtype == object)
                results = [
                    np.array([table.get(key, default) for key in keys.flat], dtype).reshape(keys.shape)
                ]
            else:
                require(node.op in FOLDABLE)
                results = fold(self._graph, node, inputs)
            self._constants.update(zip(node.outputs, results, strict=True))
        return self._constants[name] if name else None

    def frontier(self) -> dict[str, Array]:
        """The cells of the tensors that the rest of the graph reads."""
        found, seen, pending = {}, set(), [self._end]
        while pending:
            if (name := pending.pop()) in seen:
                continue
            seen.add(name)
            if name in self._known:
                found[name] = self._known[name]
            elif node := self._graph.producer.get(name):
                pending += node.inputs
        return found

    def front(self) -> OnnxFront:
        frontier = self.frontier()
        cells = [cell for tensor in frontier.values() for cell in tensor.flat]
        numbers = [cell for cell in cells if isinstance(cell, NumberCell)]
        if len(numbers) < len(cells) or self._signature.precision == np.float16:
            raise unsupported(
                "computes with text or float16 columns in a way that cannot be bounded", _REMEDY
            )
        # The operators of ai.onnx.ml compute with integers in float32.
        readers = [
            node for node in self._graph.producer.values() if not frontier.keys().isdisjoint(node.inputs)
        ]
        converts = all(
            node.proto.domain == "ai.onnx.ml" or node.outputs[0] in self._known for node in readers
        )
        dtypes = {FLOAT if converts and cell.dtype.kind == "i" else cell.dtype for cell in numbers}
        if dtypes not in ({FLOAT}, {DOUBLE}):
            raise unsupported("combines columns in types other than one floating type", _REMEDY)
        (dtype,) = dtypes
        features = tuple(cell.held_as(dtype).feature for cell in numbers)
        columns = self.columns({*self.uses.only, *self.uses.complete, *(one.column for one in features)})
        tensors = {name: tensor.shape for name, tensor in frontier.items()}
        return OnnxFront(self.signature(columns), Preprocessing(columns, features), tensors, dtype)

    def columns(self, used: Collection[int]) -> tuple[InputColumn, ...]:
        """How the nodes that were read take each column."""
        return tuple(
            self._column(at, port.dtype) if at in used else InputColumn("unused", accepts_missing=True)
            for port in self._signature.ports
            for at in port.columns
        )

    def _column(self, at: int, dtype: np.dtype[Any]) -> InputColumn:
        uses, only = self.uses, self.uses.only.get(at)
        if dtype.kind == "O":
            takes_gaps = only is None or uses.missing_text in only
            return InputColumn("category", tuple(uses.texts[at]), only is None, takes_gaps)
        takes_gaps = dtype.kind == "f" and at not in uses.complete
        if dtype.kind == "b":
            return InputColumn("code", (0, 1))
        if at in uses.codes:
            return InputColumn("code", tuple(sorted(only or ())), only is None, takes_gaps)
        return InputColumn(accepts_missing=takes_gaps, whole=dtype.kind == "i")

    def signature(self, columns: tuple[InputColumn, ...]) -> Signature:
        """The signature that feeds the texts of these columns."""
        if not isinstance(self._signature, TableSignature):
            return self._signature
        texts: Mapping[int, tuple[str, ...]] = {
            at: (*map(str, column.categories), _UNKNOWN_TEXT, self.uses.missing_text)
            for at, column in enumerate(columns)
        }
        return replace(self._signature, texts=texts)


def _cells(port: Port) -> Array:
    def cell(column: int) -> TracedCell:
        if port.dtype.kind == "O":
            return TextCell(column)
        raw = NumberCell(Feature(column), port.dtype)
        return raw.held_as(port.dtype) if port.dtype.kind == "f" else raw

    return each(cell, np.array(port.columns).reshape(1, *port.shape))


def _missing_text(nodes: list[Node]) -> str:
    listed = {
        text
        for node in nodes
        for name in ("cats_strings", "keys_strings", "classes_strings")
        for text in node.attributes.get(name, ())
    }
    return next((text for text in _MISSING_TEXTS if text in listed), "")
