"""The subgraphs that skl2onnx writes for a discretiser and a power transform, as single steps."""

from collections.abc import Callable, Mapping

import numpy as np

from advaudit.core.aliases import Array
from advaudit.core.curves import Power
from advaudit.core.steps import Arithmetic, Bins, Impute
from advaudit.readers.onnx.front.call import constant, each, number, require
from advaudit.readers.onnx.front.cells import INTEGER, ColumnUses, NumberCell, TracedCell
from advaudit.readers.onnx.front.quantiles import read_quantiles
from advaudit.readers.onnx.graph import Node, OnnxGraph, Pattern

Idiom = Callable[[OnnxGraph, Node, Mapping[str, Array], ColumnUses], Array | None]

_BINS: Pattern = ("ArgMax", ("Concat", ("Cast", ("Less", "x", "edges")), ("Add", ("Mul", "any", 0), 1)))
_ONE: Pattern = ("Div", "x", "x")
_NEGATIVE: Pattern = ("Less", "x", ("Sub", "x", "x"))


def _half(rise: Pattern, logarithm: Pattern, side: str) -> Pattern:
    """rise / λ, with ∞ replaced, or the logarithm where λ is 0."""
    power = ("Mul", ("Imputer", ("Div", rise, f"{side} divisor")), f"{side} weight")
    return ("Add", power, ("Mul", logarithm, f"{side} log weight"))


_UP: Pattern = ("Add", "x", _ONE)
_DOWN: Pattern = ("Sub", _ONE, "x")
_UPPER = _half(("Sub", ("Pow", _UP, "upper exponent"), _ONE), ("Log", _UP), "upper")
_LOWER = _half(("Sub", _ONE, ("Pow", _DOWN, "lower exponent")), ("Neg", ("Log", _DOWN)), "lower")
_YEO_JOHNSON: Pattern = (
    "Add",
    ("Mul", ("Imputer", _UPPER), ("Cast", ("Not", _NEGATIVE))),
    ("Mul", ("Imputer", _LOWER), ("Cast", _NEGATIVE)),
)
_BOX_COX = _half(("Sub", ("Pow", "x", "upper exponent"), _ONE), ("Imputer", ("Log", "x")), "upper")
# The graph answers 0 where its power overflows. These exact steps overflow sooner, so no proof reaches there.
_OVERFLOW = (Arithmetic("multiply", 2.0**10, narrows=True), Arithmetic("divide", 2.0**10, narrows=True))


def _bins(graph: OnnxGraph, node: Node, known: Mapping[str, Array], uses: ColumnUses) -> Array | None:
    found = graph.match(node.outputs[0], _BINS)
    if not found or found["x"] not in known:
        return None
    cells, edges = known[found["x"]], graph.constants[found["edges"]].astype(np.float64)
    axes = node.attributes.get("axis"), graph.producer[node.inputs[0]].attributes["axis"]
    require(cells.shape == (1, 1) and edges.ndim == 1 and (np.diff(edges) >= 0).all() and axes == (1, 1))
    require(node.attributes.get("keepdims", 1) and not node.attributes.get("select_last_index"))
    uses.needs_value(number(cells.item()))
    uses.needs_value(number(known[found["any"]].item()))
    return each(lambda cell: cell.then(Bins(edges), dtype=INTEGER), cells)


def _power(graph: OnnxGraph, node: Node, known: Mapping[str, Array], uses: ColumnUses) -> Array | None:
    box_cox = graph.match(node.outputs[0], _BOX_COX)
    found = box_cox or graph.match(node.outputs[0], _YEO_JOHNSON)
    if not found or found["x"] not in known:
        return None
    inside = set(graph.ancestors(node.outputs)).difference(graph.ancestors([found["x"]]))
    for imputer in (one for one in inside if one.op == "Imputer"):
        follows_power = graph.producer[imputer.inputs[0]].op == "Div"
        replaced = imputer.attributes["replaced_value_float"]
        require(imputer.attributes["imputed_value_floats"] == [0])
        require(replaced == np.inf if follows_power else np.isnan(replaced))
    exponents = {}
    for side in ("upper",) if box_cox else ("upper", "lower"):
        exponent, divisor, weight, log_weight = (
            graph.constants[found[f"{side} {name}"]]
            for name in ("exponent", "divisor", "weight", "log weight")
        )
        require((exponent == divisor).all() and (weight == 1).all() and not log_weight.any())
        # Below this, the half that is not chosen can overflow, which makes the sum NaN.
        require((exponent != 0).all() and (box_cox or (exponent > -5).all()))
        exponents[side] = exponent.astype(np.float64)
    require(box_cox or np.allclose(exponents["upper"] + exponents["lower"], 2, 0, 2.0**-21))

    def apply(cell: TracedCell, exponent: float) -> NumberCell:
        given, step = number(cell), Power(constant(exponent), bool(box_cox), by_powers=True)
        return (given if box_cox else given.then(Impute(0.0))).then(step, *_OVERFLOW)

    return each(apply, known[found["x"]], exponents["upper"])


IDIOMS: dict[str, Idiom] = {"Add": _power, "ArgMax": _bins, "Reshape": read_quantiles}
