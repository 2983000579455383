"""The probability of a two-class graph, as a function of its margin."""

from dataclasses import replace

import torch

from advaudit.core.link import LOGIT, SCORE, Link
from advaudit.core.steps import Arithmetic
from advaudit.readers.onnx.decision import Decision
from advaudit.readers.onnx.head import OnnxHead

_TRANSFORMS = {"LOGISTIC": "sigmoid", "SOFTMAX": "softmax", "NONE": None}


def link_of(head: OnnxHead, decision: Decision) -> Link | None:
    """None for more classes, and where the probability depends on more than the margin."""
    steps, node = decision.rule.head.steps, head.classifier
    if len(decision.rule.classes) != 2:
        return None
    first: str | None = next((one.operation for one in steps if one.operation != "round"), None)
    if node:
        transform = node.attributes.get("post_transform", "NONE")
        if transform not in _TRANSFORMS or node.attributes.get("prob_a"):
            return None
        first = _TRANSFORMS[transform]
    precision = max(torch.finfo(dtype).eps for dtype in (torch.float32, *(one.dtype for one in steps)))
    if first is None:
        return SCORE.then(Arithmetic("add", decision.offset)) if decision.offset else SCORE
    logit, has_pair = replace(LOGIT, precision=precision), decision.function.out_size == 2
    if first in ("softmax", "log_softmax"):  # one score stands for the pair (−h, h)
        return logit if has_pair else replace(logit, steps=(Arithmetic("multiply", 2.0), *logit.steps))
    if first in ("sigmoid", "logistic") and not has_pair:
        return logit
    is_normalised = node or any(one.operation == "normalise" for one in steps)
    return (
        replace(logit, second_alone=True) if first in ("sigmoid", "logistic") and not is_normalised else None
    )
