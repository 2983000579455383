"""From what the user gives to a Classifier, a Dataset and a Threat that fit each other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from advaudit.core.aliases import Shape
from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset
from advaudit.errors import InputError
from advaudit.options import DataOptions
from advaudit.readers.data.copies import mark_copies
from advaudit.readers.data.features import read_array, read_table
from advaudit.readers.data.folder import ImageFolder, model_for_folder, read_folder
from advaudit.readers.data.label_file import read_labels
from advaudit.readers.data.labels import (
    find_classes,
    match_labels,
    named_classes,
    one_label_per_row,
    with_classes,
)
from advaudit.readers.data.layout import Alignment, align_columns, align_shape
from advaudit.readers.data.loaders import indexed_length, only_items
from advaudit.readers.data.normalisation import normalised
from advaudit.readers.data.overlap import detect_training_data
from advaudit.readers.data.precision import in_working_type
from advaudit.readers.data.samples import Samples, chunks
from advaudit.readers.data.selection import has_names, sample_shape
from advaudit.readers.data.sources import Source, open_data, reading
from advaudit.readers.data.table import Table
from advaudit.readers.data.values import checked
from advaudit.readers.files import sha256
from advaudit.readers.hints import Hints
from advaudit.readers.models import read_served
from advaudit.results.counts import Label


def load(
    model: Any, data: Any, options: DataOptions, trust_pickle: bool = False, proving: bool = True
) -> tuple[Classifier, Dataset]:
    """Read the model, with --classes, --mean and --std built in, and the samples to audit it on.

    `model` is a path, a fitted estimator or an `nn.Module`. `data` is a path, a pair (x, y), a DataFrame, or
    a torch Dataset or DataLoader.
    Without `proving`, checks that only a certificate rests on are left out.
    With --self-label the data needs no labels, and every row gets class 0 until the caller labels it.
    """
    source, labels = open_data(data, options, for_training=False)
    hints = replace(_hints(data, source, labels, options), proving=proving)

    def model_taking(shape: Shape) -> Classifier:
        return with_classes(read_served(model, options, trust_pickle, shape, hints), options.classes)

    read = _model_for(source, labels, options, model_taking)
    samples, y, origin = _labelled(source, labels, options, read)
    if read.with_gaps and any(np.isnan(part).any() for _, part in chunks(samples.x)):
        read = read.taking_gaps()
    read = in_working_type(read, source, samples) if read.follows_input_dtype else read
    alignment = _align(samples, read, options)
    classifier = normalised(read, alignment, options.mean, options.std)
    labelling = _no_labels(samples) if y is None else match_labels(y, classifier.rule.classes, origin)
    whole = _dataset(data, samples, alignment, labelling, options, classifier)
    whole = mark_copies(detect_training_data(classifier, whole))
    return classifier, subsample(whole, options)


def load_drawn(
    model: Any, data: Any, options: DataOptions, trust_pickle: bool = False, proving: bool = True
) -> tuple[Classifier, Dataset]:
    """As `load`, but of a torch Dataset or DataLoader it reads only the items that --limit draws.

    A model that can recognise its training data still gets to see every item.
    """
    if options.limit and options.labels is None and options.limit < (count := indexed_length(data)):
        rows, note = _draw(count, options)
        items, unlimited = only_items(data, rows.tolist()), replace(options, limit=None)
        classifier, part = load(model, items, unlimited, trust_pickle, proving)
        if len(part) == len(rows) and not classifier.training_digests and classifier.support_vectors is None:
            return classifier, replace(part, rows=rows, subsampled=True, notes=(*part.notes, note))
    return load(model, data, options, trust_pickle, proving)


def _hints(data: Any, source: Source, labels: Any, options: DataOptions) -> Hints:
    """What the data says about a model. Faults in the data are reported later, when the model is known."""

    def classes() -> Sequence[Label]:
        if options.classes or options.self_label:
            return named_classes(options.classes) if options.classes else ()
        with suppress(InputError):
            samples, origin = _features(source, labels, options, None, any_cells=True), source.name
            if labels is not None:
                samples, origin = read_labels(
                    labels, options, samples, source if isinstance(source, Table) else None
                )
            if samples.y is not None:
                return find_classes(one_label_per_row(samples.y, len(samples.x), origin), None, origin)
        return ()

    def features() -> Dataset | None:
        with suppress(InputError):
            if isinstance(source, Table):
                return load_features(data, options)
        return None

    return Hints(options.output, classes, features)


def load_training(
    data: Any, options: DataOptions, model: Classifier | None = None
) -> tuple[Dataset, tuple[Label, ...]]:
    """Read samples to train on, from the training split if there is one, and their classes.

    With a `model` to fine-tune, the samples are aligned with its inputs and its classes.
    """
    model = model and with_classes(model, options.classes)
    if options.self_label:
        raise InputError("--self-label is for audits. Training needs the true labels.")
    samples, y, origin = _labelled(*open_data(data, options, for_training=True), options, model)
    assert y is not None
    classes = model.rule.classes if model else find_classes(y, options.classes, origin)
    alignment = _align(samples, model, options)
    whole = _dataset(data, samples, alignment, match_labels(y, classes, origin), options, model)
    return subsample(replace(whole, held_out=False), options), classes


def load_features(data: Any, options: DataOptions) -> Dataset:
    """Read samples without a model. Text becomes categories, cells may be missing, and every class is 0."""
    unlabelled = replace(options, self_label=True)
    source, labels = open_data(data, unlabelled, for_training=False)
    # Without names, a label column that counted as a feature would shift the positions of the others.
    if not isinstance(source, Table) or has_names(source.header):
        options = unlabelled
    samples = checked(_features(source, labels, options, None, any_cells=True), options.scale or 1.0)
    return _dataset(data, samples, _align(samples, None, options), _no_labels(samples), options, None)


def _model_for(
    source: Source, labels: Any, options: DataOptions, model_taking: Callable[[Shape], Classifier]
) -> Classifier:
    """Read the model. One that does not fix the shape of its input gets that of the samples."""
    if isinstance(source, ImageFolder):
        return model_for_folder(source, model_taking, options)
    if isinstance(source, Table):
        return model_taking(sample_shape(source, options, labelled=labels is not None))
    return model_taking(source.sample_shape)


def _features(
    source: Source,
    labels: Any,
    options: DataOptions,
    model: Classifier | None,
    any_cells: bool = False,
) -> Samples:
    with reading(source.name):
        if isinstance(source, Table):
            return read_table(source, options, model, labels is not None, any_cells)
        if isinstance(source, ImageFolder):
            return read_folder(source, model, options)
        return read_array(source, model, any_cells)


def _no_labels(samples: Samples) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    return np.zeros(len(samples.x), np.int64), ()


def _labelled(
    source: Source, labels: Any, options: DataOptions, model: Classifier | None
) -> tuple[Samples, NDArray[Any] | None, str]:
    """Return checked features, one label for each row unless none are needed, and the labels' source."""
    table = source if isinstance(source, Table) else None
    samples = checked(_features(source, labels, options, model), options.scale)
    if options.self_label:
        return samples, None, samples.name
    origin = samples.name
    if labels is not None:
        samples, origin = read_labels(labels, options, samples, table)
    if samples.y is None:
        raise InputError(
            f"{samples.name}: holds features and no labels. Give those with --labels FILE, "
            "or audit against the model's own answers with --self-label."
        )
    return samples, one_label_per_row(samples.y, len(samples.x), origin), origin


def _align(samples: Samples, model: Classifier | None, options: DataOptions) -> Alignment:
    if samples.order is not None:
        return align_columns(samples.order)
    if model is None:
        return Alignment(samples.sample_shape)
    return align_shape(samples.sample_shape, model, options.layout, samples.name)


def _dataset(
    data: Any,
    samples: Samples,
    alignment: Alignment,
    labels: tuple[NDArray[np.int64], tuple[str, ...]],
    options: DataOptions,
    model: Classifier | None,
) -> Dataset:
    path = Path(data) if isinstance(data, str | PathLike) else None
    y, notes = labels
    names, specs = samples.columns, samples.specs
    if alignment.order is not None:
        names = names and tuple(names[at] for at in alignment.order)
        specs = specs and tuple(specs[at] for at in alignment.order)
    if isinstance(options.labels, str | PathLike):
        notes += (f"The labels are from {options.labels} (SHA-256 {sha256(Path(options.labels))[:16]}…).",)
    if options.training_data:
        notes += ("The data was declared to be training data, so it is not held out.",)
    elif samples.training:
        notes += ("The data is stored as the training split, so it is not held out.",)
    return Dataset(
        samples.x,
        torch.from_numpy(y),
        np.arange(len(y), dtype=np.int64),
        scale=1.0 if options.scale is None else options.scale,
        order=alignment.order,
        held_out=not (options.training_data or samples.training),
        path=None if path is None else str(path),
        sha256=samples.sha256 or (None if path is None else sha256(path)),
        feature_names=names or (model.feature_names if model else None),
        notes=(*samples.notes, *alignment.notes, *notes),
        columns=specs,
        other_columns=samples.other_columns,
    )


def subsample(data: Dataset, options: DataOptions) -> Dataset:
    """Draw the rows of --limit."""
    if options.limit is None or options.limit >= len(data):
        return data
    rows, note = _draw(len(data), options)
    return replace(data.select(rows), subsampled=True, notes=(*data.notes, note))


def _draw(count: int, options: DataOptions) -> tuple[NDArray[np.int64], str]:
    assert options.limit is not None
    rows = np.sort(np.random.default_rng(options.seed).choice(count, options.limit, replace=False))
    return rows, f"Used {len(rows):,} of the {count:,} rows, drawn at random with seed {options.seed}."
