"""Random threats on whole numbers, and their allowed points listed in rational arithmetic."""

import itertools
from fractions import Fraction

import numpy as np
import torch

from advaudit.core.dataset import Dataset
from advaudit.readers.threat import make_threat

BUDGETS = [1, 2, 0, 1.5]
DIRECTIONS = ["both", "up", "both", "down"]
EPS = {"inf": "1", "2": "1.5", "1": "2"}
TOP = 6


def grid_case(rng, model, norm, count=40, scale=1.0, integer=(True,) * 4):
    """Whole numbers from 0 to TOP, labelled as the model labels them."""
    stored = rng.integers(0, TOP + 1, (count, 4)).astype(float)
    y = model.rule.predict(model.function.forward(torch.from_numpy(stored / scale)))
    data = Dataset(stored, y, np.arange(count), scale=scale)
    features = {
        str(at): {"budget": budget, "min": 0, "max": TOP / scale, "direction": way, "integer": whole}
        for at, (budget, way, whole) in enumerate(zip(BUDGETS, DIRECTIONS, integer, strict=True))
    }
    eps = float(Fraction(EPS[norm]) / Fraction(scale))
    return data, make_threat(data, norm, eps, threat_file={"features": features})


def is_allowed(row, point, norm, eps=None):
    moves = [Fraction(new) - Fraction(old) for old, new in zip(row, point, strict=True)]
    for move, budget, way in zip(moves, BUDGETS, DIRECTIONS, strict=True):
        if (move and not budget) or (way == "up" and move < 0) or (way == "down" and move > 0):
            return False
    costs = [abs(move) / Fraction(budget) for move, budget in zip(moves, BUDGETS, strict=True) if move]
    eps = Fraction(eps or EPS[norm])
    if not all(0 <= value <= TOP for value in point):
        return False
    if norm == "inf":
        return max(costs, default=0) <= eps
    return sum(cost ** int(norm) for cost in costs) <= eps ** int(norm)


def grid_points(row, norm, eps=None):
    moves = itertools.product(range(-2, 3), range(5), [0], range(-3, 1))
    return np.array([row + move for move in moves if is_allowed(row, row + move, norm, eps)])


def truly_attacked(model, data, norm, targets=None, eps=None):
    found = []
    for row, label in zip(data.stored, data.y.tolist(), strict=True):
        points = torch.from_numpy(grid_points(row, norm, eps) / data.scale)
        answers = set(model.rule.predict(model.function.forward(points)).tolist()) - {label}
        found.append(bool(answers if targets is None else answers & set(targets)))
    return np.array(found)
