"""The rows to audit and their labels, after --self-label, --source, --target and --limit."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset
from advaudit.options import Options
from advaudit.readers.inputs import load, load_drawn, subsample
from advaudit.readers.selection import excluded_classes, without_classes


class AuditedRows(NamedTuple):
    """The last two fields are those of `AuditInputs`."""

    model: Classifier
    data: Dataset
    excluded: frozenset[int]
    unfiltered: tuple[Tensor, Tensor] | None


def load_rows(model: Any, data: Any, options: Options) -> AuditedRows:
    """Classes are chosen before --limit draws, so that a rare class still gets as many rows as the limit."""
    source, target = options.source, options.target
    by_class = source is not None or target is not None
    reading = replace(options.data, limit=None) if by_class else options.data
    # These scales are measured on all the rows, so that the threat does not depend on the draw.
    is_measured = isinstance(options.feature_scale, str) and options.feature_scale in ("std", "range")
    read = load if is_measured else load_drawn
    classifier, samples = read(model, data, reading, options.trust_pickle, proving=options.effort != "attack")
    if options.data.self_label:
        samples = replace(samples, y=_predictions(classifier, samples))
    classes = classifier.rule.classes
    unfiltered = subsample(samples, options.data)
    if not (excluded := excluded_classes(classes, source, target)):
        return AuditedRows(classifier, unfiltered, excluded, None)
    predictions = unfiltered.y if options.data.self_label else _predictions(classifier, unfiltered)
    chosen = subsample(without_classes(samples, classes, excluded), options.data)
    return AuditedRows(classifier, chosen, excluded, (unfiltered.y, predictions))


def _predictions(model: Classifier, data: Dataset) -> Tensor:
    """The class number of each unchanged sample, from the model's own runtime if it has one."""

    def predict(x: Tensor) -> Tensor:
        if model.runtime is None:
            return model.rule.predict(model.function.forward(x))
        return torch.from_numpy(model.runtime.predict(x.numpy(), None)).long()

    return torch.cat([predict(data.take(part)) for part in data.batches(model.function.width)])
