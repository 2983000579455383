"""The files of XGBoost and LightGBM, read without those libraries."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from advaudit.core.classifier import Classifier
from advaudit.errors import InputError
from advaudit.families.trees.nodes import InvalidTrees
from advaudit.readers.trees import lightgbm, xgboost
from advaudit.readers.trees.common import Refusal


def read_xgboost(path: Path) -> Classifier:
    with _reporting(path):
        return xgboost.read(xgboost.parse(path.read_bytes()))


def read_lightgbm(path: Path) -> Classifier:
    with _reporting(path):
        return lightgbm.read(path.read_bytes().decode("utf-8-sig"))


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Refusal as error:
        raise InputError(f"{path}: {error}") from None
    except InvalidTrees as error:
        raise InputError(f"{path}: the model cannot be read, because {error}.") from None
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: the model is truncated or damaged ({type(error).__name__}: {error!s:.200}). "
            "Save or download it again."
        ) from error
