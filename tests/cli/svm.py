"""The sample SVM, and its verdicts worked out with scikit-learn and numpy alone."""

import json
import pickle
from pathlib import Path

import numpy as np

MODEL, DATA = "sample_models/svm.pkl", "sample_models/digits.npz"
BOUND = ("bound", MODEL, DATA, "--effort", "theory")


def load():
    with np.load(DATA) as data:
        return pickle.loads(Path(MODEL).read_bytes()), data["x"], data["y"]


def verdicts(eps):
    """Under an ℓ2 adversary, from each sample's distance to the nearest decision boundary."""
    svm, x, y = load()
    scores = svm.decision_function(x.astype(float))
    margins = scores[np.arange(len(y)), y, None] - scores
    lengths = np.linalg.norm(svm.coef_[y, None] - svm.coef_, axis=2)
    distance = np.divide(margins, lengths, out=np.full_like(margins, np.inf), where=lengths > 0).min(1)
    return np.where(distance < 0, "misclassified", np.where(distance > eps, "certified", "attacked"))


def report_of(result):
    assert result.exit_code in (0, 1), result.stderr
    return json.loads(result.stdout)


def words(output):
    """Output without its line breaks."""
    return " ".join(output.split())
