"""Dotted paths into a JSON report, such as `per_class.0.attacked`."""

from typing import Any


def lookup(document: Any, path: str) -> Any:
    """Return the value at `path`. Every field inside a null section is null too.

    Raises LookupError if the document has no such field.
    """
    node = document
    for step in path.split("."):
        if node is None:
            break
        try:
            node = node[int(step) if isinstance(node, list) else step]
        except (TypeError, ValueError):
            raise LookupError(path) from None
    return node


def section_of(path: str) -> str:
    """Return the top-level field that `path` lies in."""
    return path.partition(".")[0]
