"""Load an ONNX file with its external data, after checking what it declares."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import external_data_helper

from advaudit.readers.onnx.errors import MAX_WEIGHTS, GraphError, checked_size


def load(path: Path) -> onnx.ModelProto:
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise GraphError("is truncated or is not an ONNX file. Copy or export it again.") from error
    if not (proto.graph.output and proto.opset_import):
        raise GraphError("is empty, truncated or not an ONNX model. Copy or export it again.")
    tensors = list(_tensors(proto.graph))
    for function in proto.functions:
        tensors += _node_tensors(function.node)
        tensors += _attribute_tensors(function.attribute_proto)
    if sum(checked_size(tensor.dims, MAX_WEIGHTS) for tensor in tensors) > MAX_WEIGHTS:
        raise GraphError(f"is too large: it holds more than {MAX_WEIGHTS:,} weights. Audit a smaller model.")
    for tensor in filter(external_data_helper.uses_external_data, tensors):
        _load_external(tensor, path.parent)
    return proto


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    """Every tensor, used or not, since onnxruntime gets the whole graph and must open no file itself."""
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _node_tensors(graph.node)


def _node_tensors(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    return _attribute_tensors(attribute for node in nodes for attribute in node.attribute)


def _attribute_tensors(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("sparse_tensor"):
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
        if attribute.HasField("g"):
            yield from _tensors(attribute.g)


def _load_external(tensor: onnx.TensorProto, folder: Path) -> None:
    entry = external_data_helper.ExternalDataInfo(tensor)
    source = (folder / entry.location).resolve()
    if not source.is_relative_to(folder.resolve()):
        raise GraphError(
            f"keeps weights in {entry.location!r}, which is outside the model's folder. "
            "Export it again with its data file beside it."
        )
    if not source.is_file():
        raise GraphError(
            f"keeps its weights in {entry.location!r}, which is missing. Copy that file beside it."
        )
    # The shape says how much to read, whatever length the entry claims.
    length = checked_size(tensor.dims, MAX_WEIGHTS)
    length *= onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    with source.open("rb") as file:
        file.seek(entry.offset or 0)
        data = file.read(length)
    if len(data) < length:
        raise GraphError(
            f"keeps its weights in {entry.location!r}, which is truncated. Copy that file again."
        )
    tensor.raw_data = data
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]
