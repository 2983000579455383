"""Each sample's verdict and the adversarial examples, in the rows and shape of the user's data."""

import numpy as np
import torch
from numpy.typing import NDArray

from advaudit.bounds.bound import AuditInputs
from advaudit.core.dataset import BATCH_NUMBERS
from advaudit.core.verdicts import VERDICTS, Outcome
from advaudit.engine.examples import across_classes
from advaudit.results.evidence import Evidence, Example, Verdicts, Witnesses

EXAMPLES_SHOWN = 6


def collect_evidence(inputs: AuditInputs, outcome: Outcome) -> Evidence:
    data, attacked = inputs.data, outcome.attacked
    y, names, witnesses = data.y.numpy(), data.feature_names, None
    if inputs.options.keep_examples:
        found, distances = data.restore(outcome.examples), _distances(inputs, outcome)
        witnesses = Witnesses(data.rows[attacked], found, y[attacked], outcome.example_predictions, distances)
    return Evidence(
        verdicts=Verdicts(
            row=data.rows,
            label=y,
            prediction=inputs.clean.prediction.numpy(),
            verdict=outcome.verdict,
            method=outcome.method,
            verdict_names=VERDICTS,
            method_names=outcome.methods,
        ),
        examples=tuple(_example(inputs, outcome, at) for at in across_classes(y[attacked], EXAMPLES_SHOWN)),
        witnesses=witnesses,
        input_shape=data.stored.shape[1:],
        feature_names=names and tuple(data.restore(np.array([names])).ravel().tolist()),
        plain_numbers=all(column.movable and not column.accepts_missing for column in data.columns or ()),
    )


def _example(inputs: AuditInputs, outcome: Outcome, at: int) -> Example:
    """The example at this position among those that were kept."""
    data, labels, sample = inputs.data, inputs.family.model.rule.classes, int(outcome.attacked[at])
    original = data.take(slice(sample, sample + 1)).numpy()
    return Example(
        int(data.rows[sample]),
        labels[int(data.y[sample])],
        labels[outcome.example_predictions[at]],
        data.restore(original)[0],
        data.restore(outcome.examples[at : at + 1])[0],
        tuple(data.records(original)[0]) if data.columns else None,
    )


def _distances(inputs: AuditInputs, outcome: Outcome) -> NDArray[np.float64]:
    """The ε that each example needs. A missing cell stays missing, and adds nothing."""
    distances, size = np.empty(len(outcome.attacked)), max(1, BATCH_NUMBERS // inputs.data.dim)
    for start in range(0, len(distances), size):
        part = slice(start, start + size)
        x = inputs.data.take(torch.from_numpy(outcome.attacked[part]))
        points = torch.from_numpy(outcome.examples[part].astype(np.float64))
        distances[part] = inputs.threat.distance(x.nan_to_num(), points.nan_to_num()).numpy()
    return distances
