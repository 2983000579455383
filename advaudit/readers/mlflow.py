"""Find the model's file in a folder that MLflow saved."""

import os
import re
from pathlib import Path

from advaudit.errors import InputError
from advaudit.readers.files import existing_file

_MAX_BYTES = 2**26
# The keys under which the flavours for scikit-learn, XGBoost, LightGBM, ONNX and PyTorch name their file.
_FILE = re.compile(r"^ +(?:pickled_model|model_data|data): +['\"]?(.+?)['\"]? *$", re.MULTILINE)


def model_file(folder: Path) -> Path:
    names: list[str] = _FILE.findall(
        existing_file(folder / "MLmodel", _MAX_BYTES).read_text("utf-8", "replace")
    )
    for name in names:
        for path in (folder / name, folder / name / "model.pth", folder / name / "model.pt2"):
            if os.path.isfile(path) and not Path(name).is_absolute() and ".." not in Path(name).parts:
                return path
    raise InputError(
        f"{folder}: its MLmodel names no scikit-learn, XGBoost, LightGBM, ONNX or PyTorch file in it. "
        "Give the path of the model's own file."
    )
