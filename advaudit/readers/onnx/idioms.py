"""Restate skl2onnx's roundabout ways to probabilities, so that the scores behind them can be found.

Only the reading changes: the labels of a replay still come from the nodes in the file.
"""

from onnx import helper

from advaudit.readers.onnx.graph import Graph, Node, Pattern

_SIGMOID: Pattern = ("Reciprocal", ("Add", ("Exp", ("Mul", "score", -1)), 1))
# p over its sum, with 1 added to every p where that sum is 0.
_SAFE_SHARE: Pattern = ("Div", ("Add", "p", "empty"), ("Add", "total", ("Mul", "empty", "count")))
_EMPTY: Pattern = ("Cast", ("Not", ("Cast", "total")))


def restate(graph: Graph) -> None:
    for name, node in list(graph.producer.items()):
        if found := graph.match(name, _SIGMOID):
            graph.restate(helper.make_node("Sigmoid", [found["score"]], [name]))
        elif (found := graph.match(name, _SAFE_SHARE)) and graph.match(found["empty"], _EMPTY, found):
            count = graph.constants.get(found["count"])
            if count is not None and count.size == 1 and count.item() > 0:
                graph.restate(helper.make_node("Div", [found["p"], found["total"]], [name]))
        elif node.op == "Concat":
            _sigmoid_behind(graph, node)


def _sigmoid_behind(graph: Graph, concat: Node) -> None:
    """One-vs-rest joins one column of each logistic classifier: join their scores instead."""
    columns = [graph.producer.get(name) for name in concat.inputs]
    slices = [column for column in columns if column and column.op == "Slice"]
    sources = [graph.producer.get(column.inputs[0]) for column in slices]
    logistic = [
        source
        for source in sources
        if source
        and source.op == "LinearClassifier"
        and source.attributes.get("post_transform") == "LOGISTIC"
    ]
    if len(logistic) != len(columns):
        return
    raw = {name: f"{name}/raw" for node in (*logistic, *slices, concat) for name in node.outputs}
    for node in (*logistic, *slices, concat):
        graph.restate(node.with_raw_scores(raw))
    graph.restate(helper.make_node("Sigmoid", [raw[concat.outputs[0]]], concat.outputs))
