"""Hold a model that was read against the library's own answers."""

import numpy as np
import pytest
import torch
from sklearn.utils.multiclass import _ovr_decision_function

from advaudit.core.votes import Votes
from advaudit.errors import InputError
from advaudit.readers.models import read_model


def labels(model, x):
    scores = model.function.forward(torch.tensor(x))
    return [model.rule.classes[number] for number in model.rule.predict(scores)]


def assert_same(model, x, their_labels, their_scores, tolerance=1e-9):
    """`their_scores` may be raw, probabilities, or the library's summary of one-vs-one duels."""
    ours, theirs = model.function.forward(torch.tensor(x)), np.asarray(their_scores).reshape(len(x), -1)
    if any("stripped" in note for note in model.notes):
        ours = torch.cat([-ours, ours], 1).sigmoid() if ours.shape[1] == 1 else ours.softmax(1)
    elif isinstance(model.rule, Votes) and ours.shape != theirs.shape:
        ours = _ovr_decision_function(ours.numpy() < 0, -ours.numpy(), len(model.rule.classes))
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
    assert labels(model, x) == their_labels.tolist()


def refusal(source, **options):
    with pytest.raises(InputError) as caught:
        read_model(source, **options)
    return str(caught.value)
