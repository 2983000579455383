"""Decide in rational arithmetic whether a move is within ε, where rounding leaves that in doubt.

ε and the budgets are read as the numbers that people write, so 0.3 times a budget of 10 allows a move of 3,
although the product of the two floats is a little less.
"""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

MOST_MOVED = 256  # features in a sum that is worth rational arithmetic


@lru_cache(maxsize=4096)
def as_written(value: float) -> Fraction:
    """Return the short fraction, such as 8/255, or else the shortest decimal that rounds to this float."""
    short = Fraction(value).limit_denominator(10**6)
    return short if float(short) == value else Fraction(repr(value))


def within(moves: Tensor, budgets: Tensor, divisors: Tensor, eps: Tensor, order: float) -> Tensor:
    """Return for each row whether ‖moves / divisors / budgets‖ ≤ ε. `budgets` and `divisors` are (features,).

    The moves are finite, and 0 where the budget is.
    """
    rows, features = moves.nonzero().T
    if math.isinf(order):  # each feature is a question of its own
        questions = torch.stack(
            [moves[rows, features].abs(), budgets[features], divisors[features], eps[rows]]
        )
        distinct, number = _distinct(questions.T)
        answers = [
            Fraction(move) <= as_written(budget) * as_written(divisor) * as_written(limit)
            for move, budget, divisor, limit in distinct
        ]
        refused = rows[~torch.tensor(answers, dtype=torch.bool)[number]]
        return torch.ones(len(moves), dtype=torch.bool).index_fill_(0, refused, False)

    used, power = features.unique(), int(order)
    units = [
        as_written(budget) * as_written(divisor)
        for budget, divisor in zip(budgets[used].tolist(), divisors[used].tolist(), strict=True)
    ]
    distinct, number = _distinct(torch.cat([moves[:, used].abs(), eps[:, None]], 1))
    answers = [
        sum((Fraction(move) / unit) ** power for move, unit in zip(row, units, strict=True) if move)
        <= as_written(limit) ** power
        for *row, limit in distinct
    ]
    return torch.tensor(answers, dtype=torch.bool)[number]


def subtracts_exactly(a: Tensor, b: Tensor) -> Tensor:
    """Return where a − b has no rounding error, by Knuth's two-sum."""
    difference = a - b
    part = difference - a
    return (a - (difference - part)) - (b + part) == 0


def _distinct(table: Tensor) -> tuple[list[list[float]], Tensor]:
    """Return the distinct rows, and each row's number among them."""
    rows = np.ascontiguousarray(table.numpy())
    as_bytes = rows.view(f"V{rows.itemsize * rows.shape[1]}")[:, 0]
    _, first, number = np.unique(as_bytes, return_index=True, return_inverse=True)
    return rows[first].tolist(), torch.from_numpy(number)
