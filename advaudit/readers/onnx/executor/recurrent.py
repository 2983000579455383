"""RNN, GRU and LSTM layers, over sequences that all have the full length."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from advaudit.readers.onnx.executor.settings import Settings, TorchOperator

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


class _Direction(NamedTuple):
    node: Settings
    recurrence: Tensor  # (hidden, gates · hidden)
    bias: Tensor  # of the recurrence
    activations: list[Callable[[Tensor], Tensor]]


# Takes the input's share of the gates and the state, and returns the next state.
_Cell = Callable[[_Direction, Tensor, list[Tensor]], list[Tensor]]


def _plain_cell(layer: _Direction, given: Tensor, state: list[Tensor]) -> list[Tensor]:
    return [layer.activations[0](given + state[0] @ layer.recurrence + layer.bias)]


def _gru_cell(layer: _Direction, given: Tensor, state: list[Tensor]) -> list[Tensor]:
    (gate, squash), (hidden,) = layer.activations, state
    split = 2 * hidden.shape[-1]
    recurrent = hidden @ layer.recurrence + layer.bias
    update, reset = gate(given[..., :split] + recurrent[..., :split]).chunk(2, -1)
    if layer.node.get("linear_before_reset"):
        carried = reset * recurrent[..., split:]
    else:
        carried = (reset * hidden) @ layer.recurrence[:, split:] + layer.bias[split:]
    return [(1 - update) * squash(given[..., split:] + carried) + update * hidden]


def _lstm_cell(layer: _Direction, given: Tensor, state: list[Tensor]) -> list[Tensor]:
    (gate, squash, emit), (hidden, cell) = layer.activations, state
    admit, output, forget, candidate = (given + hidden @ layer.recurrence + layer.bias).chunk(4, -1)
    cell = gate(forget) * cell + gate(admit) * squash(candidate)
    return [gate(output) * emit(cell), cell]


def _recur(
    cell: _Cell,
    usual: list[str],
    node: Settings,
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    *initial: Tensor | None,
) -> list[Tensor]:
    """The hidden state at every step, and then each part of the last state."""
    count, directions = len(usual), len(weight)
    names = node.get("activations", usual * directions)
    biases = weight.new_zeros(directions, 2 * weight.shape[1]) if bias is None else bias
    zeros = weight.new_zeros(directions, x.shape[1], recurrence.shape[2])
    first = [zeros if one is None else one for one in (*initial, None, None)[: 1 + (cell is _lstm_cell)]]
    sequences, last = [], []
    for at in range(directions):
        input_bias, recurrent_bias = biases[at].chunk(2)
        activations = [_ACTIVATIONS[name.lower()] for name in names[at * count : (at + 1) * count]]
        layer = _Direction(node, recurrence[at].T, recurrent_bias, activations)
        order = -1 if at or node.get("direction") == "reverse" else 1
        state, hidden = [part[at] for part in first], []
        for given in (x @ weight[at].T + input_bias).unbind()[::order]:
            state = cell(layer, given, state)
            hidden.append(state[0])
        sequences.append(torch.stack(hidden[::order]))
        last.append(state)
    return [torch.stack(sequences, 1), *(torch.stack(parts) for parts in zip(*last, strict=True))]


OPERATORS: dict[str, TorchOperator] = {
    "GRU": partial(_recur, _gru_cell, ["sigmoid", "tanh"]),
    "LSTM": partial(_recur, _lstm_cell, ["sigmoid", "tanh", "tanh"]),
    "RNN": partial(_recur, _plain_cell, ["tanh"]),
}
