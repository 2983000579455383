"""A training run for the terminal and as JSON, and the audit to run next."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from advaudit.results.document import document
from advaudit.results.formatting import NORM_NAMES, confidence, count, listed, number, percent, plain
from advaudit.train.settings import GIVEN_UP_BELOW, TrainingResult, TrainingSettings, Trial

SCHEMA_VERSION = 1
UNSEEN = "UNSEEN_DATA"
MOST_CLASSES = 20  # in the terminal
HEADINGS = ("", "η", "γ", "penalty", "clean", "λ⁺", "T1 + T2", "certified")


def audit_command(settings: TrainingSettings, training: TrainingResult, output: str) -> str:
    """Return the `advaudit bound` command for the same threat, and data stored like the training data."""
    options, reading = settings.options, settings.options.data
    flags: list[tuple[str, Any]] = [
        ("--eps", options.eps),
        ("--norm", options.norm),
        ("--clip", options.clip),
        ("--feature-scale", options.feature_scale),
        ("--threat", options.threat),
        ("--source", options.source and ",".join(options.source)),
        ("--target", options.target and ",".join(options.target)),
        ("--scale", reading.scale),
        # The written model has any normalisation built in, so a configuration file's must not apply again.
        ("--mean", reading.mean and 0),
        ("--std", reading.std and 1),
        ("--label", reading.label),
        *(("--drop", column) for column in reading.drop),
        ("--labels", reading.labels and "UNSEEN_LABELS"),
        ("--layout", reading.layout),
        ("--resize", reading.resize and "x".join(map(str, reading.resize))),
        ("--crop", reading.crop and "x".join(map(str, reading.crop))),
        ("--interpolation", reading.resize and reading.interpolation),
        ("--gamma", training.chosen.gamma),
        ("--delta", options.delta if training.uniform_bound else None),
    ]
    words = ["advaudit", "bound", f"./{output}" if output.startswith("-") else output, UNSEEN]
    for flag, value in flags:
        if value is not None:
            words += [flag, *map(_word, value if isinstance(value, tuple) else [value])]
    return shlex.join(words)


def _word(value: object) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def as_json(settings: TrainingSettings, training: TrainingResult, data: str, output: str) -> dict[str, Any]:
    options = settings.options
    return {
        "schema_version": SCHEMA_VERSION,
        "model": {
            "path": output,
            "kind": training.kind,
            "sizes": training.sizes,
            "classes": training.classes,
            "init": settings.init,
            "refitted": training.refitted,
            "objective": training.objective,
        },
        "data": {"path": data, "n": training.n, "validation": training.validation, "notes": training.notes},
        "threat": {"norm": options.norm, "eps": options.eps, "eps_b": training.eps_b, "clip": options.clip},
        "balance": settings.balance,
        "spared": training.spared,
        "choose": settings.choose,
        "delta": options.delta,
        "uniform_bound": document(bound=training.uniform_bound)["bound"],
        "seed": options.data.seed,
        "trials": [asdict(trial) for trial in training.trials],
        "chosen": asdict(training.chosen),
        "command": audit_command(settings, training, output),
    }


def training_view(settings: TrainingSettings, training: TrainingResult, output: str) -> RenderableType:
    """Show the trials, and end with the sentence before `audit_command`, which must be printed unwrapped."""
    by_bound = training.uniform_bound is not None
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=by_bound)
    for heading in (*HEADINGS, *["bound"] * by_bound):
        table.add_column(heading, justify="left" if heading == "penalty" else "right")
    for trial in training.trials:
        picked = trial is training.chosen
        table.add_row(
            "*" if picked else "", *_cells(trial, settings.balance), style="bold" if picked else None
        )

    chosen, options = training.chosen, settings.options
    gamma = "" if chosen.gamma is None else f" --gamma {_word(chosen.gamma)}"
    kind = "linear SVM" if training.kind == "svm" else "MLP"
    fitted = training.n if training.refitted else training.n - training.validation
    judged = "Training results on all" if by_bound else f"Validation on {number(training.validation)} of"
    weighting = ". Each accuracy is the mean over the classes" if settings.balance else ""
    return Group(
        f"{judged} {count(training.n)}, against an "
        f"{NORM_NAMES[options.norm]} adversary with ε = {number(options.eps)}{weighting}:",
        table,
        f"* Chosen: --eta {_word(chosen.eta)}{gamma} --penalty {chosen.penalty}",
        _class_table(training),
        f"Wrote {plain(output)}: a {'-'.join(map(str, training.sizes))} {kind}, fitted on {count(fitted)}.",
        *map(plain, (*training.notes, *_class_notes(settings, training))),
        "",
        _guarantee(settings, training),
    )


def _guarantee(settings: TrainingSettings, training: TrainingResult) -> str:
    """Say what the training data proves about new inputs, and lead on to the audit."""
    bound, audit = training.uniform_bound, "Audit it on data that it has not seen:"
    if bound is None:
        return (
            f"This data fitted and chose the model, so these figures prove nothing about new inputs. {audit}"
        )
    if bound.vacuous:
        remedy = bound.reason or "Give more data, or a smaller --eps."
        if bound.samples_needed:
            remedy = f"It would fall below 1 at about {number(bound.samples_needed, 'up', 2)} samples."
        return f"No guarantee: the uniform bound is vacuous, so certified accuracy chose. {remedy} {audit}"
    attacked = listed([plain(label) for label in training.classes if label not in training.spared])
    inputs = f"new inputs labelled {attacked}" if training.spared else "all new inputs"
    outcome = (
        f"taken for {plain(listed(settings.options.target, 'or'))}"
        if settings.options.target
        else "misclassified"
    )
    return (
        f"Guarantee: with {confidence(settings.options.delta)} confidence, this adversary can get at most "
        f"{percent(bound.upper, 'up')} of {inputs} {outcome}, if the rows are independent draws from those "
        "inputs. The uniform bound (ours, not the paper's) covers the choice of η, and no class by itself. "
        "An audit on data that the model has not seen is usually much tighter:"
    )


def _class_table(training: TrainingResult) -> Table:
    """Show the chosen model's classes, or the least certified ones if they are many."""
    shown = training.chosen.per_class
    table = Table("class", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("rows", "clean", "certified"):
        table.add_column(heading, justify="right")
    if len(shown) > MOST_CLASSES:
        table.caption = f"The worst {MOST_CLASSES} of {len(shown):,} classes. --json has all."
        shown = tuple(sorted(shown, key=lambda own: own.certified_accuracy)[:MOST_CLASSES])
    for own in shown:
        certified = "not attacked" if own.label in training.spared else percent(own.certified_accuracy)
        table.add_row(Text(plain(str(own.label))), number(own.n), percent(own.clean_accuracy), certified)
    return table


def _class_notes(settings: TrainingSettings, training: TrainingResult) -> Iterator[str]:
    """Name the classes that the model gives up, and those that had no part in the choice."""
    per_class = training.chosen.per_class
    if lost := [own.label for own in per_class if own.clean_accuracy < GIVEN_UP_BELOW]:
        remedy = "Try a smaller --eps, or more data." if settings.balance else "Try --balance."
        yield f"Even without an adversary, the model misses most rows of {listed(lost)}. {remedy}"
    validated = {own.label for own in per_class}
    if unseen := [label for label in training.classes if label not in validated]:
        yield f"There were too few rows of {listed(unseen)} to validate on."


def _cells(trial: Trial, balance: bool) -> tuple[str, ...]:
    return (
        number(trial.eta),
        "" if trial.gamma is None else number(trial.gamma),
        trial.penalty if trial.eta else "",
        percent(trial.mean_clean_accuracy if balance else trial.clean_accuracy),
        number(trial.lambda_plus, "up"),
        number(trial.t1_plus_t2, "up"),
        percent(trial.mean_certified_accuracy if balance else trial.certified_accuracy),
        *([] if trial.uniform_bound is None else [percent(trial.uniform_bound, "up")]),
    )
