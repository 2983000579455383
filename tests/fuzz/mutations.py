"""Ways to damage a file. Each takes its bytes and a random generator, and returns other bytes."""

import gzip
import json
import math
import pickle
import pickletools
import re
import struct

import numpy as np
import onnx
from onnx import numpy_helper

INTEGERS = [-(2**63), -(2**31), -2, -1, 0, 0, 1, 1, 2, 3, 5, 255, 10**5, 10**9, 2**31 - 1, 2**32, 2**63 - 1]
FLOATS = [math.nan, math.inf, -math.inf, 0.0, -0.0, -1.0, 0.5, 1e-45, 5e-324, 3e38, -3e38, 1e200, 1.7e308]
OTHERS = [None, True, False, "", "x", "\0", "[/b]", "\ud800", [], {}, [[0]], [None], 10**400]
WORDS = ["", " ", "x", "NA", "true", '"', '""', "[]", "{}", "\0", "é", "\n", "[/b]", "../x", "9" * 5000, "²"]
_TOKEN = re.compile(rb"[\w.+-]+")
_NUMBER = re.compile(rb"-?\d[\d.e+-]*")


def raw(contents, rng):
    """Cut the file short, or change a byte or a little-endian integer."""
    at, change = rng.randrange(len(contents) or 1), rng.randrange(8)
    if change == 0:
        return contents[:at]
    if change == 1:
        return contents[:at] + contents[at + rng.randrange(1, 20) :]
    if change < 5:
        width = rng.choice([4, 8])
        at -= at % width
        return (
            contents[:at]
            + rng.choice(INTEGERS).to_bytes(8, "little", signed=True)[:width]
            + contents[at + width :]
        )
    return contents[:at] + rng.randbytes(1) + contents[at + 1 :]


def text(contents, rng):
    """Replace a word or a number, or drop or repeat a line."""
    if rng.random() < 0.15:
        lines = contents.split(b"\n")
        at = rng.randrange(len(lines))
        lines[at : at + 1] = [lines[at]] * rng.choice([0, 2])
        return b"\n".join(lines)
    tokens = list(rng.choice([_TOKEN, _NUMBER]).finditer(contents)) or list(_TOKEN.finditer(contents))
    if not tokens:
        return contents
    new = str(rng.choice(rng.choice([INTEGERS, INTEGERS, FLOATS, WORDS]))).encode()
    old, new = rng.choice(tokens), rng.choice([new, new, new, rng.choice(tokens)[0]])
    return contents[: old.start()] + new + contents[old.end() :]


def gzipped(contents, rng):
    return gzip.compress(text(gzip.decompress(contents), rng), mtime=0)


def changed(value, rng):
    """Another value, most often of the same type."""
    if rng.random() < 0.15:
        return rng.choice(OTHERS + INTEGERS + FLOATS)
    match value:
        case bool():
            return not value
        case int():
            return rng.choice([*INTEGERS, value - 1, value + 1])
        case float():
            return rng.choice(FLOATS)
        case str():
            return text(value.encode(errors="replace"), rng).decode(errors="replace")
        case list() if value:
            return rng.choice([value[:-1], value[1:], value + value[-1:], value * 2, value[::-1], []])
        case dict() if value:
            gone = rng.choice(list(value))
            return {key: entry for key, entry in value.items() if key != gone}
    return rng.choice(OTHERS)


def _places(parent):
    for key, value in parent.items() if isinstance(parent, dict) else list(enumerate(parent))[:3]:
        yield parent, key
        if isinstance(value, dict | list):
            yield from _places(value)


def document(contents, rng):
    """Change one value of a JSON document."""
    holder = [json.loads(contents)]
    parent, key = rng.choice(list(_places(holder)))
    parent[key] = changed(parent[key], rng)
    return json.dumps(holder[0]).encode()


def binary_document(contents, rng):
    """Change the marker, the length or the first element of a typed array in UBJSON."""
    at = rng.choice(list(re.finditer(rb"\[\$.#L", contents, re.DOTALL))).start()
    at, new = rng.choice(
        [
            (at + 2, bytes([rng.choice(b"iUIlLdDS[{Z")])),
            (at + 5, struct.pack(">q", rng.choice(INTEGERS))),
            (at + 13, struct.pack(">q", rng.choice(INTEGERS))[4:]),
            (at + 13, struct.pack(">f", rng.choice(FLOATS[:-2]))),
        ]
    )
    return contents[:at] + new + contents[at + len(new) :]


def _payload(contents, rng):
    if contents.startswith(b"{L"):
        return binary_document(contents, rng)
    if len(contents) < 8:
        return rng.randbytes(len(contents))
    at = 8 * rng.randrange(len(contents) // 8)
    new = rng.choice([struct.pack("<q", rng.choice(INTEGERS)), struct.pack("<d", rng.choice(FLOATS))])
    return contents[:at] + new + contents[at + 8 :]


def pickled(contents, rng):
    """Change one value or reference in a pickle of protocol 3, and leave the pickle well formed."""
    steps = list(pickletools.genops(contents))
    found = []
    while not found:
        group = rng.choice(["INT|LONG1|FLOAT", "BYTES", "BYTES|UNICODE", "TRUE|FALSE|NONE", "GET", "UNICODE"])
        found = [at for at, (code, _, _) in enumerate(steps) if re.search(group, code.name)]
    (at,) = rng.choices(found, [steps[at + 1][2] - steps[at][2] for at in found])
    value = steps[at][1]
    if group == "GET" and rng.random() < 0.7:
        new = pickle.LONG_BINGET + struct.pack("<I", steps[rng.choice(found)][1])
    else:
        value = _payload(value, rng) if isinstance(value, bytes) else changed(value, rng)
        new = pickletools.optimize(pickle.dumps(value, 3))[2:-1]
    return contents[: steps[at][2]] + new + contents[steps[at + 1][2] :]


def graph(contents, rng):
    """Change one attribute, constant, connection or dimension of an ONNX graph."""
    model = onnx.load_from_string(contents)
    nodes, inputs, constants = model.graph.node, model.graph.input, model.graph.initializer
    attributes = [attribute for node in nodes for attribute in node.attribute]
    node, change = rng.choice(nodes), rng.random()
    if change < 0.5 and attributes:
        _attribute(rng.choice(attributes), rng)
    elif change < 0.75 and constants:
        _tensor(rng.choice(constants), rng)
    elif change < 0.85 and node.input:
        names = ["", *(name for other in nodes for name in (*other.input, *other.output))]
        node.input[rng.randrange(len(node.input))] = rng.choice(names)
    elif change < 0.89:
        node.op_type = rng.choice(nodes).op_type
    elif change < 0.94:
        if fields := rng.choice([node.attribute, node.input, node.output, model.graph.output]):
            del fields[rng.randrange(len(fields))]
    else:
        declared = rng.choice([*inputs, *model.graph.output]).type.tensor_type
        if declared.shape.dim and rng.random() < 0.7:
            rng.choice(declared.shape.dim).dim_value = rng.choice(INTEGERS)
        else:
            declared.elem_type = rng.randrange(18)
    return model.SerializeToString()


def _attribute(attribute, rng):
    strings = [b"", b"\xff", b"LEAF", b"BRANCH_EQ", b"BRANCH_LEQ", b"SOFTMAX", b"PROBIT", *attribute.strings]
    for field, values in (("ints", INTEGERS), ("floats", FLOATS), ("strings", strings)):
        if entries := getattr(attribute, field):
            if rng.random() < 0.25:
                entries[:] = rng.choice([entries[:-1], entries[:] * 2, entries[::-1], []])
            else:
                entries[rng.randrange(len(entries))] = rng.choice(values)
            return
    if attribute.type == attribute.TENSOR:
        _tensor(attribute.t, rng)
    elif rng.random() < 0.1:
        attribute.type = rng.randrange(1, 9)
    else:
        attribute.i, attribute.f, attribute.s = rng.choice(INTEGERS), rng.choice(FLOATS), rng.choice(strings)
        kept = {attribute.INT: "i", attribute.FLOAT: "f", attribute.STRING: "s"}.get(attribute.type)
        for field in {"i", "f", "s"} - {kept}:
            attribute.ClearField(field)


def _tensor(tensor, rng):
    values, change = numpy_helper.to_array(tensor).copy(), rng.random()
    if change < 0.1:
        tensor.dims[:] = [*tensor.dims[1:], rng.choice(INTEGERS)]
        return
    if change < 0.3 or not values.size or values.dtype.kind not in "iuf":
        values = rng.choice([values.ravel()[:-1], values.ravel()[:0], values[None], values.T])
    else:
        new = np.array(rng.choice(FLOATS if values.dtype.kind == "f" else INTEGERS))
        with np.errstate(over="ignore"):
            values.flat[rng.randrange(values.size)] = new.astype(values.dtype)
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
