"""Choose a reader by what a file holds."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from advaudit.readers.data.arrays import read_npz
from advaudit.readers.data.options import DataOptions
from advaudit.readers.data.samples import Samples


def open_data(data: object, options: DataOptions, for_training: bool) -> Samples:
    if isinstance(data, Path):
        return read_npz(data, options, for_training)
    x, y = data
    return Samples("The data", np.asarray(x), np.asarray(y))
