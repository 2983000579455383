"""The inert tree that pickles, skops files and live estimators are all read into.

Its nodes are Python's plain values, lists, tuples, dicts, numpy arrays, and the two classes below.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Name:
    """A class or function that the file mentions. It is never imported."""

    text: str


@dataclass(eq=False, repr=False)
class Record:
    """What the file wants built: `name(*args)`, and then given `state`."""

    name: str
    args: tuple[object, ...] = ()
    state: object = None


class Refusal(Exception):
    """The cause and the remedy. The reader's entry point puts the file's name in front."""


class Unsupported(Refusal):
    """Steps that cannot be audited. They are gathered, so that one message lists them all."""

    def __init__(self, *steps: str) -> None:
        self.steps = tuple(dict.fromkeys(steps))
        super().__init__(
            f"cannot audit {'; '.join(self.steps)}. Use a linear classifier, an SVC with a linear or RBF "
            "kernel or an MLPClassifier, behind affine steps such as the scalers and PCA."
        )


def is_library_name(name: str) -> bool:
    """Whether the name is scikit-learn's or that of a library whose objects estimators hold on to."""
    return name.partition(".")[0] in ("sklearn", "numpy", "scipy", "pandas", "joblib")


def short(name: str) -> str:
    """A class as its users call it."""
    return name.rpartition(".")[2] if name.startswith("sklearn.") else name
