"""With `limit`, a torch Dataset is read only where the draw falls."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch.utils.data import DataLoader, Dataset, Subset

import advaudit

X = np.random.default_rng(0).standard_normal((200, 3)).astype(np.float32)
Y = (X.sum(1) > 0).astype(np.int64)
MODEL = LogisticRegression().fit(X, Y)


class Counting(Dataset):
    def __init__(self, train=False):
        self.reads, self.train = 0, train

    def __len__(self):
        return len(X)

    def __getitem__(self, at):
        self.reads += 1
        return torch.from_numpy(X[at]), Y[at]


@pytest.mark.parametrize(
    "wrap",
    [lambda items: items, lambda items: DataLoader(items, 7), lambda items: DataLoader(items, 7, True)],
)
def test_only_the_drawn_items_are_read_and_they_are_those_of_an_array(wrap):
    items = Counting()
    report = advaudit.audit(MODEL, wrap(items), 0.3, limit=30, seed=4)
    expected = advaudit.audit(MODEL, (X, Y), 0.3, limit=30, seed=4)
    assert items.reads == 30
    assert report.data == expected.data
    assert report.samples == expected.samples


@pytest.mark.parametrize("options", [{"feature_scale": "std"}, {"source": "1"}])
def test_options_that_need_every_row_get_them(options):
    report = advaudit.audit(MODEL, Counting(), 0.3, limit=30, **options)
    expected = advaudit.audit(MODEL, (X, Y), 0.3, limit=30, **options)
    assert (report.data, report.threat, report.samples) == (expected.data, expected.threat, expected.samples)


def test_training_data_is_still_recognised():
    assert not advaudit.audit(SVC(kernel="linear").fit(X, Y), Counting(), 0.3, limit=10).data.held_out
    assert not advaudit.audit(MODEL, Subset(Counting(train=True), range(99)), 0.3, limit=10).data.held_out
