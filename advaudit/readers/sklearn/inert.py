"""The inert tree that pickles, skops files and live estimators are all read into.

Its nodes are Python's plain values, lists, tuples, dicts, numpy arrays, and the two classes below.
"""

from dataclasses import dataclass

from advaudit.errors import UnsupportedStructure


@dataclass(frozen=True)
class Name:
    """A class or function that the file mentions. It is never imported."""

    text: str


@dataclass(eq=False, repr=False)
class Record:
    """An object that loading the file would build by calling `name(*args)` and setting `state`."""

    name: str
    args: tuple[object, ...] = ()
    state: object = None


class EstimatorError(Exception):
    """The model is damaged, unfitted or no classifier. The reader's entry point adds the file's name."""


class UnsupportedSteps(UnsupportedStructure):
    """Steps that cannot be audited. They are gathered, so that one message lists them all."""

    def __init__(self, *steps: str) -> None:
        self.steps = tuple(dict.fromkeys(steps))
        listed = "; ".join(self.steps)
        super().__init__(
            f"it contains {listed}",
            f"cannot audit {listed}. Use a linear classifier, an SVC with a linear or RBF "
            "kernel or an MLPClassifier, behind affine steps such as the scalers and PCA, or a forest or "
            "boosted trees behind steps on single columns.",
        )


def is_library_name(name: str) -> bool:
    """Whether the name is scikit-learn's or that of a library whose objects estimators hold on to."""
    return name.partition(".")[0] in ("sklearn", "numpy", "scipy", "pandas", "joblib", "xgboost", "lightgbm")


def short_name(name: str) -> str:
    """The class's name, without the module if that is scikit-learn's."""
    return name.rpartition(".")[2] if name.startswith("sklearn.") else name
