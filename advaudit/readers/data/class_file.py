"""--classes FILE: the name of each of a model's outputs."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

from advaudit.errors import InputError
from advaudit.readers.files import existing_file
from advaudit.results.counts import Label

MAX_BYTES = 2**26
_FORMS = "Write one name a line, a JSON list, or a JSON object that pairs the names with 0, 1, 2, …"


def class_names(given: Sequence[Label]) -> Sequence[Label]:
    """Return the names of --classes. No model has just one class, so a single entry is a file."""
    if len(given) != 1:
        return given
    if not os.path.exists(str(given[0])):
        raise InputError(f"--classes {given[0]}: there is no such file. Give a file, or every class: A,B,…")
    path = existing_file(str(given[0]), MAX_BYTES)
    try:
        text = path.read_text("utf-8-sig").strip()
        names = _from_json(json.loads(text)) if text.startswith(("[", "{")) else text.splitlines()
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as a list of classes ({error}). {_FORMS}") from error
    names = [name.strip() for name in (names[0].split(",") if len(names) == 1 else names) if name.strip()]
    # ImageNet has two classes named crane, and two named maillot.
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({at})" for at, name in enumerate(names)]


def _from_json(found: Any) -> list[str]:
    """Read a list, a Hugging Face configuration, Keras's class index or torchvision's class_to_idx."""
    if isinstance(found, dict):
        found = found["id2label"] if isinstance(found.get("id2label"), dict) else found
        if all(isinstance(value, int) for value in found.values()):
            found = {str(position): name for name, position in found.items()}
        found = [found[str(position)] for position in range(len(found))]
    return [" ".join(name) if isinstance(name, list) else str(name) for name in found]
