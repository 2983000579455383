"""Results as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

SCHEMA_VERSION = 1


def document(**sections: Any) -> dict[str, Any]:
    """A versioned document of JSON's own types, in which None stands for any number that is not finite."""
    return {"schema_version": SCHEMA_VERSION} | {name: _as_json(value) for name, value in sections.items()}


def to_json(content: Mapping[str, Any]) -> str:
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def _as_json(value: Any) -> Any:
    if is_dataclass(value):
        return {item.name: _as_json(getattr(value, item.name)) for item in fields(value) if item.repr}
    if hasattr(value, "_asdict"):
        return _as_json(value._asdict())
    if isinstance(value, Mapping):
        return {key: _as_json(entry) for key, entry in value.items()}
    if isinstance(value, tuple | list):
        return [_as_json(entry) for entry in value]
    if hasattr(value, "item"):  # a numpy scalar
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
