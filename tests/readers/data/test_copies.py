import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris

RNG = np.random.default_rng(0)
IRIS, DIGITS = load_iris().data, load_digits().data


def standardised(x):
    return (x - x.mean(0)) / x.std(0)


@pytest.fixture
def judged(load):
    def run(x, **options):
        return load((x, np.zeros(len(x), int)), shape=x.shape[1:], scale=1, **options)[1]

    return run


ORIGINALS = {
    "float64": RNG.normal(size=(10, 5)),
    "float32": RNG.normal(size=(10, 5)).astype(np.float32),
    "float16": RNG.normal(size=(10, 5)).astype(np.float16),
    "big-endian": RNG.normal(size=(10, 5)).astype(">f8"),
    "one feature": RNG.normal(size=(10, 1)),
    "one row": RNG.normal(size=(1, 3)),
    "two rows": RNG.normal(size=(2, 3)),
    "alike as float32": 1.7e9 + RNG.random((10, 2)),
    "flags and one measurement": np.c_[RNG.integers(2, size=(10, 1)), RNG.random(10), np.ones((10, 30))],
    "one decimal": IRIS[::15],
    "all of iris": np.unique(IRIS, axis=0),
    "prices": RNG.integers(10**6, size=(10, 2)),
    "uint8 images": RNG.integers(256, size=(10, 8, 8), dtype=np.uint8),
    "black and white images": RNG.random((10, 28, 28)) < 0.2,
    "digits": DIGITS[:10].astype(int),
    "scaled digits": DIGITS[:10] / 16,
}


@pytest.mark.parametrize("times", [2, 100])
@pytest.mark.parametrize("kind", ORIGINALS)
def test_copies_count_once(judged, kind, times):
    rows = ORIGINALS[kind]
    data = judged(rows[np.random.default_rng(1).permutation(len(rows) * times) % len(rows)])
    assert (len(data), data.independent) == (len(rows) * times, len(rows))
    assert f"only {len(rows)} are distinct" in data.notes[-1]


COUNTS = RNG.integers(3, size=(2000, 4))
DISCRETE = {
    "counts": COUNTS,
    "counts as floats": COUNTS.astype(np.float32),
    "standardised counts": standardised(COUNTS).astype(np.float32),
    "logarithms of counts": np.log1p(COUNTS),
    "flags": RNG.random((2000, 6)) < 0.5,
    "one flag": RNG.integers(2, size=(2000, 1)),
    "one scaled rating": RNG.integers(5, size=(2000, 1)) / 7,
    "age": RNG.integers(18, 90, size=(2000, 1)),
    "one-hot": np.eye(50)[RNG.integers(50, size=2000)],
    "standardised one-hot": standardised(np.eye(3)[COUNTS].reshape(2000, -1)),
}


@pytest.mark.parametrize("kind", DISCRETE)
def test_discrete_data_keeps_its_size(judged, kind):
    x = DISCRETE[kind]
    assert (np.unique(x, axis=0, return_counts=True)[1] > 1).mean() > 0.5
    assert judged(x).independent == len(x)


@pytest.mark.parametrize("repeated, independent", [(0, 20), (1, 70), (10, 520), (11, 20)])
def test_most_distinct_rows_must_recur(judged, repeated, independent):
    x = np.random.default_rng(2).normal(size=(20, 3))
    assert judged(np.r_[x, np.tile(x[:repeated], (50, 1))]).independent == independent


def test_the_sign_of_zero_does_not_make_a_row_distinct(judged):
    x = ORIGINALS["float64"]
    assert judged(np.r_[np.c_[x, np.zeros(10)], np.c_[x, -np.zeros(10)]]).independent == 10


def test_copies_are_judged_on_the_whole_file_and_counted_in_the_subsample(judged):
    data = judged(np.tile(np.random.default_rng(3).normal(size=(200, 3)), (5, 1)), limit=100)
    counts = np.unique(data.stored, axis=0, return_counts=True)[1]
    assert (counts > 1).mean() < 0.5
    assert data.independent == len(counts) < 100
