"""Element-wise operators, products, reductions and normalisations."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from advaudit.readers.onnx.executor.settings import Settings, TorchOperator, along, torch_type


def straight_through(step: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The value of a rounding step, with the gradient of the identity."""
    return step(x.detach()) + (x - x.detach())


def _plain(function: Callable[..., Tensor]) -> TorchOperator:
    return lambda node, *inputs: function(*inputs)


def _variadic(function: Callable[[Tensor, Tensor], Tensor]) -> TorchOperator:
    return lambda node, *inputs: reduce(function, inputs)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a.div(b, rounding_mode=None if a.is_floating_point() else "trunc")


def _clip(node: Settings, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    ends = node.get("min") if low is None else low, node.get("max") if high is None else high
    return x if all(end is None for end in ends) else x.clamp(*ends)


def _softmax(function: Callable[..., Tensor], node: Settings, x: Tensor) -> Tensor:
    if node.opset >= 13:
        return function(x, node.get("axis", -1))
    return function(x.flatten(node.get("axis", 1)), -1).reshape(x.shape)


def gemm(node: Settings, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    product = (a.T if node.get("transA") else a) @ (b.T if node.get("transB") else b)
    if (alpha := node.get("alpha", 1.0)) != 1:
        product = alpha * product
    return product if bias is None else product + node.get("beta", 1.0) * bias


def _reduction(function: Callable[..., Tensor]) -> TorchOperator:
    def run(node: Settings, x: Tensor, axes: Tensor | None = None) -> Tensor:
        chosen = node.either("axes", axes)
        if not chosen and node.get("noop_with_empty_axes"):
            return x
        return function(x, tuple(chosen or range(x.ndim)), bool(node.get("keepdims", 1)))

    return run


def _product(x: Tensor, axes: tuple[int, ...], keep: bool) -> Tensor:
    for axis in sorted((axis % x.ndim for axis in axes), reverse=True):
        x = x.prod(axis, keep)
    return x


def _batch_norm(node: Settings, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, var: Tensor) -> Tensor:
    factor = scale * (var + node.get("epsilon", 1e-5)).rsqrt()
    return torch.addcmul(along(bias - mean * factor, 1, x.ndim), x, along(factor, 1, x.ndim))


def _layer_norm(node: Settings, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    normal = functional.layer_norm(x, x.shape[node.get("axis", -1) :], eps=node.get("epsilon", 1e-5))
    return normal * scale.to(x.dtype) if bias is None else bias.to(x.dtype).addcmul(normal, scale.to(x.dtype))


def _rms_norm(node: Settings, x: Tensor, scale: Tensor) -> Tensor:
    axes = tuple(range(node.get("axis", -1) % x.ndim, x.ndim))
    return x * torch.rsqrt(x.square().mean(axes, True) + node.get("epsilon", 1e-5)) * scale


def _group_norm(node: Settings, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    """Also instance normalisation. Before opset 21 there is a scale for each group, not each channel."""
    groups = x.reshape(len(x), node.get("num_groups", x.shape[1]), -1)
    normal = functional.layer_norm(groups, groups.shape[2:], eps=node.get("epsilon", 1e-5))
    return (normal.reshape(len(x), len(scale), -1) * scale[:, None] + bias[:, None]).reshape(x.shape)


def _local_response_norm(node: Settings, x: Tensor) -> Tensor:
    size = node.get("size")
    squares = functional.pad(x.square().movedim(1, -1), ((size - 1) // 2, size // 2))
    means = squares.unfold(-1, size, 1).mean(-1).movedim(-1, 1)
    return x / torch.pow(node.get("bias", 1.0) + node.get("alpha", 1e-4) * means, node.get("beta", 0.75))


def _attention(node: Settings, query: Tensor, key: Tensor, value: Tensor, mask: Any = None) -> Tensor:
    if joined := query.ndim == 3:
        query = query.unflatten(2, (node.get("q_num_heads"), -1)).transpose(1, 2)
        key, value = (
            one.unflatten(2, (node.get("kv_num_heads"), -1)).transpose(1, 2) for one in (key, value)
        )
    key, value = (one.repeat_interleave(query.shape[1] // one.shape[1], 1) for one in (key, value))
    weights = query @ key.mT * node.get("scale", query.shape[-1] ** -0.5)
    if cap := node.get("softcap"):
        weights = cap * (weights / cap).tanh()
    if mask is not None:
        weights = weights.where(mask, -torch.inf) if mask.dtype == torch.bool else weights + mask
    if node.get("is_causal"):
        weights = weights.where(query.new_ones(weights.shape[-2:], dtype=torch.bool).tril(), -torch.inf)
    result: Tensor = weights.softmax(-1) @ value
    return result.transpose(1, 2).flatten(2) if joined else result


def _top(node: Settings, x: Tensor, count: Tensor | None = None) -> tuple[Tensor, Tensor]:
    size = node.get("k") if count is None else int(count)
    return x.topk(size, node.get("axis", -1), bool(node.get("largest", 1)))


def _cumulative_sum(node: Settings, x: Tensor, axis: Tensor) -> Tensor:
    at = int(axis)
    sums = x.flip(at).cumsum(at).flip(at) if node.get("reverse") else x.cumsum(at)
    return sums - x if node.get("exclusive") else sums


def _scaler(node: Settings, x: Tensor) -> Tensor:
    offset, scale = (torch.tensor(node.get(name), device=x.device) for name in ("offset", "scale"))
    return (x - offset) * scale


_SAME_NAME = "Abs Acos Asin Atan Cos Cosh Erf Erfc Exp IsInf IsNaN Log MatMul Neg Reciprocal Relu Sigmoid"
_PLAIN: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name.lower()) for name in f"{_SAME_NAME} Sin Sinh Sqrt Tan Tanh Where".split()},
    **{"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": _divide},
    **{"And": torch.logical_and, "Or": torch.logical_or, "Xor": torch.logical_xor, "Not": torch.logical_not},
    **{"Equal": torch.eq, "Greater": torch.gt, "GreaterOrEqual": torch.ge},
    **{"Less": torch.lt, "LessOrEqual": torch.le},
    **{name: partial(straight_through, getattr(torch, name.lower())) for name in ("Ceil", "Floor", "Round")},
    "Sign": partial(straight_through, torch.sign),
    "HardSwish": functional.hardswish,
    "Mish": functional.mish,
    "Softplus": functional.softplus,
    "Softsign": functional.softsign,
    "CastLike": lambda x, like: x.to(like.dtype),
    "Pow": lambda x, power: x.pow(power).to(x.dtype),
    "PRelu": lambda x, slope: x.where(x > 0, slope * x),
}

_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceL1": lambda x, *how: x.abs().sum(*how),
    "ReduceL2": lambda x, *how: torch.linalg.vector_norm(x, 2, *how),
    "ReduceLogSum": lambda x, *how: x.sum(*how).log(),
    "ReduceLogSumExp": torch.logsumexp,
    "ReduceMax": torch.amax,
    "ReduceMean": torch.mean,
    "ReduceMin": torch.amin,
    "ReduceProd": _product,
    "ReduceSum": torch.sum,
    "ReduceSumSquare": lambda x, *how: x.square().sum(*how),
}

OPERATORS: dict[str, TorchOperator] = {
    **{name: _plain(function) for name, function in _PLAIN.items()},
    **{name: _reduction(function) for name, function in _REDUCTIONS.items()},
    **{"Max": _variadic(torch.maximum), "Min": _variadic(torch.minimum), "Sum": _variadic(torch.add)},
    "ArgMax": lambda node, x: x.argmax(node.get("axis", 0), bool(node.get("keepdims", 1))),
    "ArgMin": lambda node, x: x.argmin(node.get("axis", 0), bool(node.get("keepdims", 1))),
    "Attention": _attention,
    "BatchNormalization": _batch_norm,
    "Cast": lambda node, x: x.to(torch_type(node.get("to"))),
    "Celu": lambda node, x: functional.celu(x, node.get("alpha", 1.0)),
    "Clip": _clip,
    "CumSum": _cumulative_sum,
    "Einsum": lambda node, *inputs: torch.einsum(node.get("equation"), *inputs),
    "Elu": lambda node, x: functional.elu(x, node.get("alpha", 1.0)),
    "Gelu": lambda node, x: functional.gelu(x, approximate=node.get("approximate", "none")),
    "Gemm": gemm,
    "GroupNormalization": _group_norm,
    "HardSigmoid": lambda node, x: (node.get("alpha", 0.2) * x + node.get("beta", 0.5)).clamp(0, 1),
    "InstanceNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda node, x: functional.leaky_relu(x, node.get("alpha", 0.01)),
    "LogSoftmax": partial(_softmax, torch.log_softmax),
    "LpNormalization": lambda node, x: functional.normalize(x, node.get("p", 2), node.get("axis", -1)),
    "LRN": _local_response_norm,
    "Mean": lambda node, *inputs: reduce(torch.add, inputs) / len(inputs),
    "Mod": lambda node, a, b: a.fmod(b) if node.get("fmod") else a.remainder(b),
    "RMSNormalization": _rms_norm,
    "Scaler": _scaler,
    "Selu": lambda node, x: node.get("gamma", 1.050701) * functional.elu(x, node.get("alpha", 1.6732632)),
    "Softmax": partial(_softmax, torch.softmax),
    "Swish": lambda node, x: x * (node.get("alpha", 1.0) * x).sigmoid(),
    "ThresholdedRelu": lambda node, x: x.where(x > node.get("alpha", 1.0), 0),
    "TopK": _top,
    "com.microsoft.Gelu": _plain(functional.gelu),
}
