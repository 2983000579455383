"""What a training run is told, and what it finds. Imports neither numpy nor torch."""

from __future__ import annotations

from dataclasses import dataclass

from advaudit.options import Options
from advaudit.results.counts import Label
from advaudit.results.uniform import UniformRisk

KINDS = ("mlp", "svm")
PENALTIES = ("corollary", "norm")
CRITERIA = ("validation", "bound")
HIDDEN = (128, 64)
GIVEN_UP_BELOW = 0.5  # a class's clean accuracy


@dataclass(frozen=True)
class TrainingSettings:
    options: Options  # the threat, and how to read the data
    hidden: tuple[int, ...] = HIDDEN  # none for a linear SVM
    init: str | None = None  # a model to fine-tune, which then gives the architecture
    eta: float | None = None  # None: searched
    gamma: float | None = None
    penalty: str | None = None  # None: searched along with η, and "corollary" if η is fixed
    steps: int | None = None  # None: from the number of samples
    balance: bool = True  # every class has the same weight, in the fit and in the choice
    choose: str = CRITERIA[0]


@dataclass(frozen=True)
class ClassShares:
    label: Label
    n: int  # its rows in the validation split
    clean_accuracy: float
    certified_accuracy: float  # the clean accuracy, if --source or --target spares the class


@dataclass(frozen=True)
class Trial:
    """One fitted model, as an audit at effort "fast" finds it on the validation split.

    A choice by the uniform bound has no such split, and audits every row.
    """

    eta: float
    gamma: float | None  # None under the hinge loss
    penalty: str
    clean_accuracy: float
    certified_accuracy: float
    lambda_plus: float | None  # the audit's upper bound; None on overflow
    t1_plus_t2: float | None
    lipschitz: float | None  # L_m
    mean_clean_accuracy: float  # over the classes
    mean_certified_accuracy: float
    per_class: tuple[ClassShares, ...]  # of the classes that have rows in the split
    uniform_bound: float | None = None  # if it is what the model is chosen by


@dataclass(frozen=True)
class TrainingResult:
    kind: str
    sizes: tuple[int, ...]  # of the input and of each layer
    classes: tuple[Label, ...]
    spared: tuple[Label, ...]  # the classes that --source or --target leaves unattacked
    n: int
    validation: int  # how many of the n samples were set aside to choose by
    eps_b: float
    trials: tuple[Trial, ...]  # by η
    chosen: Trial
    refitted: bool  # the model was fitted again, with the chosen settings, on all n samples
    objective: float  # the model's, on all n samples and with exact spectral norms
    uniform_bound: UniformRisk | None  # the written model's, if it was chosen by that
    notes: tuple[str, ...]  # on how the data was read
