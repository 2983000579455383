import numpy as np
import pytest

from advaudit.errors import InputError
from advaudit.readers.data.labels import find_classes, match_labels


@pytest.mark.parametrize(
    ("labels", "classes", "numbers", "noted"),
    [
        ([2, 0, 1], (0, 1, 2), [2, 0, 1], False),
        ([[2.0], [0.0]], (0, 1, 2), [2, 0], False),
        ([7, 3], (3, 5, 7), [2, 0], False),
        ([1, 2], (1, 2, 3), [0, 1], False),
        (["2", " 1.0"], (0, 1, 2), [2, 1], False),
        ([10, 2], ("1", "10", "2"), [1, 2], False),
        ([b"owl", b"Cat "], ("cat", "owl"), [1, 0], False),
        (["a", "A"], ("A", "a"), [1, 0], False),
        (["cafe\u0301"], ("tea", "café"), [1], False),
        ([True, False], (0, 1), [1, 0], False),
        (["TRUE", "false"], (False, True), [1, 0], False),
        ([[0, 0, 1], [1, 0, 0]], ("a", "b", "c"), [2, 0], False),
        ([-1, 1], (-1, 1), [0, 1], False),
        ([-1, 1], (0, 1), [0, 1], True),
        ([1, 0], (-1, 1), [1, 0], True),
        ([1, 0], (1, -1), [0, 1], True),
        ([1, -1], ("no", "yes"), [1, 0], True),
        ([2, 0], ("a", "b", "c"), [2, 0], True),
    ],
)
def test_label_forms(labels, classes, numbers, noted):
    y, notes = match_labels(np.array(labels), classes, "file")
    assert (y.tolist(), bool(notes)) == (numbers, noted)


@pytest.mark.parametrize(
    ("labels", "classes", "message"),
    [
        ([1, 2, 3], (0, 1, 2), r"unknown labels: 3 \(first in row 2\).*--classes 1,2,3"),
        ([0, 1, 2], (1, 2, 3), "--classes 0,1,2"),
        (["owl", "cat"], (0, 1), "--classes cat,owl"),
        ([-1, 0, 1], (0, 1), "unknown labels: -1"),
        ([0, 0.5], (0, 1), "0.5"),
        (["aB"], ("ab", "AB"), "unknown"),
        ([0, np.nan], (0, 1), "row 1 has no label"),
        ([[1, 0], [1, 1]], (0, 1), "row 1 are not one-hot"),
        ([[0.9, 0.1]], (0, 1), "not one-hot"),
        ([[1, 0]], (0, 1, 2), "2 columns"),
    ],
)
def test_labels_are_never_guessed(labels, classes, message):
    with pytest.raises(InputError, match=message):
        match_labels(np.array(labels), classes, "file")


def test_classes_name_the_outputs(load, x, y):
    model, data = load((x, np.array(["owl", "cat", "fox"])[y]), classes=("owl", "cat", "fox"))
    assert (model.rule.classes, data.y.tolist()) == (("owl", "cat", "fox"), y.tolist())
    assert load((x, y + 1), classes=("1", "2", "3"))[0].rule.classes == (1, 2, 3)
    for classes in (("a", "b"), ("1", "1.0", "2")):
        with pytest.raises(InputError, match="--classes"):
            load((x, y), classes=classes)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([10.0, 2.0], (2, 10)),
        (["10", "2"], (2, 10)),
        (["b", "a", "1"], ("1", "a", "b")),
        (np.eye(3), (0, 1, 2)),
    ],
)
def test_classes_for_training(labels, classes):
    assert find_classes(np.array(labels), None, "file") == classes


@pytest.mark.parametrize(("labels", "message"), [([0.5, 1], "not whole"), ([1, 1], "two or more")])
def test_labels_that_cannot_be_trained_on(labels, message):
    with pytest.raises(InputError, match=message):
        find_classes(np.array(labels), None, "file")
