"""A damaged file is read or refused with a message. It never crashes."""

import numpy as np
import pandas as pd
import pytest

from advaudit.errors import InputError

WRITERS = {
    "npz": lambda stream, x, y: np.savez(stream, x=x, y=y),
    "compressed": lambda stream, x, y: np.savez_compressed(stream, x=x, y=y),
    "npy": lambda stream, x, y: np.save(stream, x),
    "objects": lambda stream, x, y: np.save(stream, x.astype(object)),
    "csv": lambda stream, x, y: pd.DataFrame(x, columns=list("abcd")).assign(label=y).to_csv(stream),
    "headerless": lambda stream, x, y: np.savetxt(stream, np.c_[y, x], fmt="%g", delimiter=";"),
    "parquet": lambda stream, x, y: pd.DataFrame(x, columns=list("abcd")).assign(label=y).to_parquet(stream),
}
ROUNDS = 80


def mutated(contents, rng):
    at, change = rng.integers(len(contents)), rng.integers(5)
    if change == 0:
        return contents[:at]
    if change == 1:
        return contents[:at] + contents[at + rng.integers(1, 20) :]
    if change == 2:
        return contents[:at] + bytes([rng.choice(list(b'",;\n\t #-.e9'))]) + contents[at:]
    return contents[:at] + rng.bytes(1) + contents[at + 1 :]


@pytest.mark.parametrize("kind", WRITERS)
def test_mutated_files(load, tmp_path, x, y, kind):
    path, rng, refused = tmp_path / "data", np.random.default_rng(0), 0
    with path.open("wb") as stream:
        WRITERS[kind](stream, x, y)
    np.save(tmp_path / "data.y.npy", y)
    labels = tmp_path / "data.y.npy" if kind in ("npy", "objects") else None
    contents = path.read_bytes()
    for _ in range(ROUNDS):
        path.write_bytes(mutated(contents, rng))
        try:
            data = load(path, labels=labels)[1]
        except InputError as error:
            assert str(error).startswith(str(path))
            refused += 1
        else:
            assert data.take(slice(None)).isfinite().all() and data.y.shape == (len(data),)
    assert refused
