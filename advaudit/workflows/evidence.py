"""Each sample's verdict and the adversarial examples, in the rows and shape of the user's data."""

import numpy as np
import torch

from advaudit.bounds.bound import AuditInputs
from advaudit.core.verdicts import VERDICTS, Outcome
from advaudit.results.evidence import Evidence, Example, Verdicts, Witnesses

EXAMPLES_SHOWN = 6


def collect_evidence(inputs: AuditInputs, outcome: Outcome) -> Evidence:
    data, labels = inputs.data, inputs.family.model.rule.classes
    y, found = data.y.numpy(), data.restore(outcome.examples)
    shown = outcome.attacked[:EXAMPLES_SHOWN]
    originals = data.restore(data.take(torch.from_numpy(shown)).numpy())
    examples = tuple(
        Example(int(data.rows[at]), labels[y[at]], labels[prediction], original, adversarial)
        for at, prediction, original, adversarial in zip(
            shown, outcome.example_predictions, originals, found, strict=False
        )
    )
    names = data.feature_names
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
        examples=examples,
        witnesses=Witnesses(data.rows[outcome.attacked], found) if inputs.options.keep_examples else None,
        input_shape=data.stored.shape[1:],
        feature_names=names and tuple(data.restore(np.array([names])).ravel().tolist()),
    )
