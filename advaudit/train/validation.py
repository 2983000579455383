"""Set rows aside, and audit a fitted model on them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from advaudit.bounds.bound import AuditInputs
from advaudit.bounds.minimax.theorem import theorem1
from advaudit.core.dataset import Dataset
from advaudit.core.verdicts import CERTIFIED, Control
from advaudit.engine.clean import evaluate_clean
from advaudit.engine.decide import decide
from advaudit.errors import InputError
from advaudit.families.registry import family_of
from advaudit.options import Options
from advaudit.train.export import to_onnx
from advaudit.train.guarantee import read_back, uniform_risk
from advaudit.train.mlp import MLP
from advaudit.train.objective import Objective
from advaudit.train.search import Candidate
from advaudit.train.settings import ClassShares, Trial

VALIDATION_SHARE, MOST_VALIDATION = 0.2, 2000


def split(data: Dataset, seed: int, by_class: bool) -> tuple[Tensor, Dataset]:
    """Return the rows to fit on, which hold every class, and a random validation set."""
    order = np.random.default_rng(seed).permutation(len(data))
    y = data.y.numpy()[order]
    if by_class:
        quotas = _quotas(np.bincount(y))
        held = np.concatenate([order[y == number][:quota] for number, quota in enumerate(quotas)])
    else:
        spare = np.delete(order, np.unique(y, return_index=True)[1])
        held = spare[: min(MOST_VALIDATION, math.ceil(VALIDATION_SHARE * len(data)))]
    if not len(held):
        raise InputError(
            f"{data.path or 'The data'}: each label occurs once, so no sample is left to validate on. "
            "Give more data, or name the labels with --label or --y-key."
        )
    return torch.from_numpy(np.delete(np.arange(len(data)), held)), data.select(np.sort(held))


def _quotas(sizes: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return how many rows each class sets aside. If they are too many, the largest classes give fewer."""
    wanted = np.minimum(np.ceil(VALIDATION_SHARE * sizes).astype(np.intp), np.maximum(sizes - 1, 0))
    caps = range(MOST_VALIDATION, 0, -1)
    cap = next((cap for cap in caps if np.minimum(wanted, cap).sum() <= MOST_VALIDATION), 1)
    quotas: NDArray[np.intp] = np.minimum(wanted, cap)
    return quotas


@dataclass(frozen=True)
class Validator:
    """Audits models on the same rows. Those of the `spared` classes are not attacked."""

    data: Dataset
    spared: frozenset[int]
    options: Options
    with_bound: bool = False  # also compute the uniform bound, which holds on the rows that were fitted

    def __call__(self, net: MLP, objective: Objective) -> Candidate:
        """Audit the model as the file would hold it, at effort "fast"."""
        net, data, threat, seed = net.as_stored(), self.data, objective.threat, self.options.data.seed
        if not all(tensor.isfinite().all() for tensor in (*net.weights, *net.biases)):
            raise InputError(
                f"{data.path or 'The data'}: training overflowed float32. Bring the features, --eps and "
                "--gamma nearer to 1, for example with --scale."
            )
        y = data.y.numpy()
        attacked = np.flatnonzero(~np.isin(y, list(self.spared)))
        if not len(attacked):
            raise InputError(
                f"{data.path or 'The data'}: the classes that --source and --target leave to attack have too "
                "few rows to validate on. Give more data."
            )
        audited = data.select(attacked) if self.spared else data
        model = threat.aimed(read_back(to_onnx(net)) if self.with_bound else net.model())
        family = family_of(model)
        lipschitz = family.lipschitz
        assert lipschitz is not None  # every network has one
        clean = evaluate_clean(family, audited, threat)
        theorem = theorem1(model, audited, threat, clean, lipschitz, gamma=objective.gamma, seed=seed)
        outcome = decide(family, audited, threat, clean, Control("fast", seed))

        inputs = AuditInputs(self.options, family, audited, threat, clean, self.spared)
        bound = uniform_risk(inputs, outcome) if self.with_bound else None

        correct = (net.rule.predict(net.scores_on(data)) == data.y).numpy()
        certified = correct.copy()
        certified[attacked] &= outcome.verdict == CERTIFIED
        per_class = tuple(
            ClassShares(label, int(own.sum()), float(correct[own].mean()), float(certified[own].mean()))
            for number, label in enumerate(net.classes)
            if (own := y == number).any()
        )
        trial = Trial(
            eta=objective.eta,
            gamma=theorem.constants.gamma,
            penalty=objective.penalty,
            clean_accuracy=float(correct.mean()),
            certified_accuracy=float(certified.mean()),
            lambda_plus=theorem.lambda_plus.upper,
            t1_plus_t2=None if theorem.terms.adversary is None else theorem.terms.fixed_part,
            lipschitz=lipschitz.upper,
            mean_clean_accuracy=float(np.mean([own.clean_accuracy for own in per_class])),
            mean_certified_accuracy=float(np.mean([own.certified_accuracy for own in per_class])),
            per_class=per_class,
            uniform_bound=None if bound is None else bound.upper,
        )
        return Candidate(objective, net, trial, bound)
