"""The uniform bound of a trained model, computed as an audit of the training data computes it.

The bound holds for all linear models at once: its prior, its split of the rows and its shares of δ depend on
the data alone. So any number of fits may be compared by it, with the same δ.
"""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

from advaudit.bounds.bound import AuditInputs
from advaudit.bounds.holdout.draws import distinct_counts
from advaudit.bounds.uniform.best import with_counts
from advaudit.bounds.uniform.bound import UniformBound
from advaudit.core.classifier import Classifier
from advaudit.core.dataset import Dataset
from advaudit.core.verdicts import Outcome
from advaudit.readers.data.copies import mark_copies
from advaudit.readers.models import read_model
from advaudit.results.uniform import UniformRisk


def with_copies_marked(data: Dataset) -> Dataset:
    """Copies of a row are no independent draws. They are looked for in the whole file, before --limit."""
    originals = mark_copies(data if data.whole is None else data.whole).originals
    return data if originals is None else replace(data, originals=originals[data.rows])


def uniform_risk(inputs: AuditInputs, outcome: Outcome) -> UniformRisk:
    bound = UniformBound().evaluate(inputs, {}, None)["uniform_bound"]
    return with_counts(bound, outcome.counts, distinct_counts(inputs.data, outcome))


def read_back(content: bytes) -> Classifier:
    """Read the model as an audit would, so that its guarantee covers the file and its runtime."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.onnx")).write_bytes(content)
        return read_model(path)
