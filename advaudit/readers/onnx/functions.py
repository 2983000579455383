"""Replace the calls of a model's own functions by their bodies."""

from collections.abc import Iterable, Mapping

import onnx

from advaudit.readers.onnx.errors import check_nodes


def inlined(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Inline every call. onnx's inliner drops default attributes, so each call first gets its own body."""
    from onnx.inliner import inline_local_functions

    functions = {(one.domain, one.name, one.overload): one for one in proto.functions}
    model = onnx.ModelProto()
    model.CopyFrom(proto)
    del model.functions[:]
    seen = 0

    def bind(nodes: Iterable[onnx.NodeProto], values: Mapping[str, onnx.AttributeProto]) -> None:
        nonlocal seen
        for node in nodes:
            check_nodes(seen := seen + 1)  # calls within calls can multiply
            _resolve(node, values)
            for attribute in node.attribute:
                bind(attribute.g.node, values)
            if function := functions.get((node.domain, node.op_type, node.overload)):
                body = model.functions.add()
                body.CopyFrom(function)
                body.name = node.op_type = f"{function.name}_call_{seen}"
                bind(body.node, {one.name: one for one in (*function.attribute_proto, *node.attribute)})

    bind(model.graph.node, {})
    return inline_local_functions(model)


def _resolve(node: onnx.NodeProto, values: Mapping[str, onnx.AttributeProto]) -> None:
    """Put values in the place of references. An attribute whose reference has no value is left unset."""
    for at, attribute in reversed(list(enumerate(node.attribute))):
        if attribute.ref_attr_name in values:
            name = attribute.name
            attribute.CopyFrom(values[attribute.ref_attr_name])
            attribute.name = name
        elif attribute.ref_attr_name:
            del node.attribute[at]
