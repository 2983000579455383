"""Check that a model gives each sample one answer, and that its surrogate computes the same."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from advaudit.errors import InputError
from advaudit.families.opaque.model import OpaqueFunction, Surrogate

_ROUNDING = 1e-3  # relative; a sum may be taken in another order in another batch or library
_QUANTISATION = 0.2  # relative; one rounding that goes the other way changes all later layers
_ALONE = 8  # samples that are also run by themselves, at most


def check_consistent(function: OpaqueFunction, x: Tensor) -> Tensor:
    """Return the scores of x. Raises InputError if they are random or depend on the batch.

    No point is a witness against such a model, since it may get another answer the next time.
    """
    name, scores = function.source.name, function.forward(x)
    if _differ(function, scores, function.forward(x), 256 * min(function.unit, 2**-23)):
        raise InputError(
            f"{name} gives random answers: two calls on the same input differ, so no adversarial example "
            "could be confirmed. Switch off its dropout, noise or state, or fix its seed in every call."
        )
    if count := min(_ALONE, len(x) - 1):
        alone = torch.cat([function.forward(one[None]) for one in x[-count:]])
        if _differ(function, scores[-count:], alone, _tolerance(function)):
            raise InputError(
                f"{name} gives a sample an answer that depends on the batch: it works across the samples, or "
                "uses their number. Remove that, or export the model to ONNX with a batch size of 1."
            )
    return scores


def with_surrogate(
    function: OpaqueFunction, surrogate: Surrogate, x: Tensor, scores: Tensor
) -> OpaqueFunction:
    """The function with this surrogate, if that has a gradient and gives these scores at x."""
    why = "its scores in PyTorch differ from those of its own runtime"
    for takes_log in (False, True)[: 1 + (function.scale == "probability")]:
        candidate = replace(function, surrogate=surrogate, surrogate_gives_probabilities=takes_log)
        try:
            with torch.enable_grad():
                point = x[:1].float().requires_grad_()
                torch.autograd.grad(candidate.logits(point, surrogate).sum(), point)
            with torch.no_grad():
                logits = candidate.logits(x.float(), surrogate).double()
        except Exception:  # the user's code may raise anything
            why = "PyTorch cannot differentiate it"
            break
        if _agree(function, logits, scores):
            return candidate
    return replace(function, surrogate=None, why_no_gradient=why)


def _agree(function: OpaqueFunction, logits: Tensor, scores: Tensor) -> bool:
    if logits.shape != scores.shape:
        return False
    readings = [logits]
    if function.scale != "score" and function.out_size > 1:
        readings += [logits.log_softmax(1), functional.logsigmoid(logits)]
    return any(not _differ(function, scores, reading, _tolerance(function)) for reading in readings)


def _tolerance(function: OpaqueFunction) -> float:
    return _QUANTISATION if function.quantised else max(_ROUNDING, 32 * function.unit)


def _differ(function: OpaqueFunction, first: Tensor, second: Tensor, share: float) -> bool:
    """Whether scores differ by more than this share of their size. Small probabilities are all noise."""
    if function.scale != "score":
        depth = 3 if function.quantised or function.unit > 1e-6 else 8
        first, second = first.clamp(-depth, depth), second.clamp(-depth, depth)
    possible = first > -1e29
    size = first.abs().nan_to_num(0, 0).where(possible, 0).amax(1, keepdim=True).clamp(min=1)
    return bool((((first - second).abs() > share * size) & possible).any())
