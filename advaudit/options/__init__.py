"""The options of an audit. This package imports neither numpy nor torch, so usage errors answer at once.

One field declares an option. Its Python keyword, its flag, its key in the configuration and its check all
follow from that field, and its `group` puts it on every command that takes the group.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from advaudit.errors import InputError
from advaudit.options import kinds
from advaudit.options.kinds import items

__all__ = ["CHOICES", "DECLARATIONS", "FEATURE_STATISTICS", "DataOptions", "Options", "items", "suggestion"]

CHOICES = {
    "norm": ("2", "inf", "1"),
    "effort": ("theory", "attack", "fast", "standard", "thorough"),
    "layout": ("chw", "hwc"),
    "interpolation": ("bilinear", "bicubic", "nearest", "lanczos"),
}
FEATURE_STATISTICS = ("std", "range")  # the values of `feature_scale` that are not files


class Declaration(NamedTuple):
    default: Any
    kind: kinds.OptionKind
    help: str
    metavar: str | None
    group: str | None  # "threat", "data", "rows", "work" or "gates"; without one, a command names the option
    audit_only: bool  # a curve does not take it


def option(
    default: Any,
    kind: kinds.OptionKind,
    help: str = "",
    metavar: str | None = None,
    group: str | None = None,
    audit_only: bool = False,
) -> Any:
    """Return a dataclass field that carries its option's declaration."""
    declaration = Declaration(default, kind, help, metavar, group, audit_only)
    return field(default=default, metadata={"declaration": declaration})


@dataclass(frozen=True)
class DataOptions:
    """How to read the data."""

    scale: float | None = option(
        None, kinds.POSITIVE, "Divide the data by S. Pixel data needs --scale 255 or --scale 1.", "S", "data"
    )
    mean: tuple[float, ...] | None = option(
        None,
        kinds.Numbers(kinds.ANY_NUMBER),
        "The model expects this subtracted from its input.",
        "M[,M...]",
        "data",
    )
    std: tuple[float, ...] | None = option(
        None,
        kinds.Numbers(kinds.POSITIVE),
        "...and then division by this, a channel or feature.",
        "S[,S...]",
        "data",
    )
    label: str | None = option(
        None, kinds.Text(), "The column of labels: a name, or a position from 0.", "COLUMN", "data"
    )
    labels: str | os.PathLike[str] | None = option(
        None, kinds.File(), "A separate file of labels.", "FILE", "data"
    )
    x_key: str | None = option(None, kinds.Text(), "The array of samples in an .npz file.", "KEY", "data")
    y_key: str | None = option(None, kinds.Text(), "The array of labels in an .npz file.", "KEY", "data")
    drop: tuple[str, ...] = option(
        (), kinds.Repeated(), "A column that is no feature. Repeatable.", "COLUMN", "data"
    )
    features: tuple[str, ...] | None = option(
        None, kinds.Names(), "The data's columns, in the model's order.", "A,B,...", "data"
    )
    classes: tuple[str, ...] | None = option(
        None, kinds.NamesOrFile(), "The label of each model output, in order.", "A,B,...|FILE", "data"
    )
    output: str | None = option(  # in no group, since `train` has an --output of its own
        None, kinds.Text(), "The model's output that holds the scores.", "NAME|INDEX"
    )
    preprocess: Any = option(
        None,
        kinds.File(),
        "A fitted transformer, such as a scaler, that runs before the model.",
        "FILE",
        "rows",
    )
    threshold: float | None = option(
        None,
        kinds.ANY_NUMBER,
        "A two-class model gives its second class from this probability on, or score if it has none.",
        "P",
        "rows",
    )
    layout: str | None = option(
        None, kinds.OneOf(CHOICES["layout"]), "The layout of the data's images.", group="data"
    )
    resize: tuple[int, ...] | None = option(
        None,
        kinds.ImageSize(),
        "Scale a folder's images to this shorter side, or to this size.",
        "N|HxW",
        "data",
    )
    crop: tuple[int, ...] | None = option(
        None, kinds.ImageSize(), "...and then cut out their centre.", "N|HxW", "data"
    )
    interpolation: str = option(
        "bilinear", kinds.OneOf(CHOICES["interpolation"]), "The filter of --resize.", group="data"
    )
    limit: int | None = option(
        None,
        kinds.Number("a whole number of at least 1", lambda value: value >= 1, whole=True),
        "Use a random subsample of N rows.",
        "N",
        "data",
    )
    seed: int = option(
        0,
        kinds.Number("a whole number from 0 to 2^32 - 1", lambda value: 0 <= value < 2**32, whole=True),
        "Seeds every random choice.",
        "N",
        "data",
    )
    self_label: bool = option(
        False,
        kinds.Flag(),
        "Take the model's clean predictions as the labels. The risk is then that of a changed answer.",
        group="rows",
    )
    training_data: bool = option(False, kinds.Flag(), "The model saw this data, so make no held-out claim.")


@dataclass(frozen=True)
class Options:
    """Everything that an audit can be told. Build one with `from_keywords`, which checks every value."""

    eps: float = option(
        0.0,
        kinds.EPSILON,
        "How far the adversary may move an input: a number or a fraction (8/255), in the data's units after "
        "--scale.",
        "E",
    )
    norm: str = option("2", kinds.OneOf(CHOICES["norm"]), "The adversary's norm.", group="threat")
    clip: tuple[float, float] | None = option(
        None, kinds.NumberRange(), "Valid input range. Data outside it is an error.", "LO HI", "threat"
    )
    feature_scale: Any = option(
        None, kinds.File(), "Multiplies E for each feature; 0 freezes a feature.", "FILE|std|range", "threat"
    )
    threat: Any = option(
        None,
        kinds.File(),
        "Each feature's budget, range, direction and steps. `advaudit threat` writes a first one.",
        "FILE.toml",
        "threat",
    )
    source: tuple[str, ...] | None = option(
        None, kinds.Names(), "Audit only the rows of these true classes.", "CLASS[,...]", "rows"
    )
    target: tuple[str, ...] | None = option(
        None, kinds.Names(), "Only a prediction of one of these classes is an error.", "CLASS[,...]", "rows"
    )
    radius: float | None = option(
        None, kinds.POSITIVE, "A known bound on the l2 norm of inputs, for Theorem 1.", "R", audit_only=True
    )
    delta: float = option(
        0.05,
        kinds.Number("a number between 0 and 1, such as 0.05", lambda value: 0 < value < 1),
        "Bounds hold with probability at least 1 - D.",
        "D",
    )
    gamma: float = option(1.0, kinds.POSITIVE, "The ramp loss's margin, for Theorem 1.", "G", audit_only=True)
    effort: str = option(
        "standard",
        kinds.OneOf(CHOICES["effort"]),
        "More effort leaves fewer samples undecided. attack runs the full attack and no proofs.",
        group="work",
    )
    timeout: float | None = option(
        None,
        kinds.POSITIVE,
        "Limit for the whole command. What is left open is undecided.",
        "SECONDS",
        "work",
    )
    device: str = option("cpu", kinds.Text(), "A torch device.", "DEVICE", "work")
    cluster: str | None = option(
        None, kinds.OptionKind(), "Send the work to this Dask scheduler.", "ADDRESS", "work"
    )
    max_risk: float | None = option(
        None, kinds.SHARE, "Fail unless the risk's upper limit is at most R.", "R", "gates"
    )
    max_class_risk: float | None = option(
        None, kinds.SHARE, "Fail unless every class's own upper limit is at most R.", "R", "gates"
    )
    max_attack_risk: float | None = option(
        None,
        kinds.SHARE,
        "Fail unless the upper limit on what the full attack finds is at most R. This is no proof.",
        "R",
        "gates",
        audit_only=True,
    )
    max_uniform_risk: float | None = option(
        None,
        kinds.SHARE,
        "Fail unless the uniform bound, which holds on training data, is at most R.",
        "R",
        "gates",
        audit_only=True,
    )
    max_bound: float | None = option(
        None,
        kinds.Number("a number of at least 0", lambda value: value >= 0),
        "Fail unless Theorem 1's rigorous total is at most B.",
        "B",
        "gates",
        audit_only=True,
    )
    require: tuple[str, ...] = option(
        (),
        kinds.Repeated(),
        "Fail unless this holds of a number in the JSON report; >= too. Repeatable.",
        "'PATH<=V'",
        "gates",
        audit_only=True,
    )
    stop_early: bool = option(
        False, kinds.Flag(), "Stop as soon as the gates' outcome is certain.", group="gates", audit_only=True
    )
    trust_pickle: bool = option(False, kinds.Flag(negatable=False), "Allow the model file to run code.")
    keep_examples: bool = option(False, kinds.Flag(), audit_only=True)  # all of them, not just a few to show
    config: str | None = option(None, kinds.File())  # the file that supplied defaults
    data: DataOptions = field(default_factory=DataOptions)
    fractions: Mapping[float, str] = field(default_factory=dict, compare=False)  # each ε typed like 2/255

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Options:
        """Take the fields of this class and of DataOptions side by side. None stands for the default."""
        if unknown := sorted(keywords.keys() - DECLARATIONS.keys()):
            raise InputError(f"There is no option {unknown[0]!r}.{suggestion(unknown[0], DECLARATIONS)}")
        values = {}
        for name, value in keywords.items():
            try:
                if value is not None:
                    values[name] = DECLARATIONS[name].kind.check(value)
            except ValueError as error:
                raise InputError(f"--{name.replace('_', '-')}: {error}") from None
        of_data = {item.name: values.pop(item.name) for item in fields(DataOptions) if item.name in values}
        return cls(**values, data=DataOptions(**of_data), fractions=kinds.fractions(keywords.get("eps")))

    @property
    def files(self) -> list[str]:
        """The input files that the options name."""
        values = vars(self) | vars(self.data)
        named = [values[name] for name, declared in DECLARATIONS.items() if type(declared.kind) is kinds.File]
        named += self.data.classes if self.data.classes and len(self.data.classes) == 1 else ()
        paths = [os.fspath(path) for path in named if isinstance(path, str | os.PathLike)]
        return [path for path in paths if path not in FEATURE_STATISTICS]


DECLARATIONS: dict[str, Declaration] = {
    item.name: item.metadata["declaration"]
    for item in (*fields(Options), *fields(DataOptions))
    if "declaration" in item.metadata
}


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence, with a space before it, that offers the nearest known word. It may be empty."""
    from difflib import get_close_matches

    matches = get_close_matches(word, list(known), 1)
    return f" Did you mean {matches[0]!r}?" if matches else ""
