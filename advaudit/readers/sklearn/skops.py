"""Read a skops archive, which is a JSON tree with .npy files beside it, into the inert tree."""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from advaudit.readers.files import in_units, inflates, open_archive, unpacked_limit
from advaudit.readers.sklearn.inert import EstimatorError, Name, Record, is_library_name

MAX_SCHEMA_BYTES = 64 * 2**20


def read_tree(path: Path) -> tuple[object, list[str]]:
    """The tree, and the custom classes that really loading the file would instantiate."""
    with open_archive(path) as archive:
        if archive.getinfo("schema.json").file_size > MAX_SCHEMA_BYTES:
            raise EstimatorError(
                f"its schema.json is above the limit of {in_units(MAX_SCHEMA_BYTES)}, far more than a model "
                "that can be audited needs. Save the fitted estimator alone."
            )
        reader = _Archive(path, archive)
        return reader.node(json.loads(archive.read("schema.json"))), list(reader.code)


class _Archive:
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path, self.archive = path, archive
        self.unpacked = 0
        self.members: dict[str, object] = {}
        self.code: dict[str, None] = {}

    def node(self, node: dict[str, Any]) -> object:
        name = f"{node['__module__']}.{node['__class__']}"
        if not re.fullmatch(r"[\w.<>-]{1,400}", name):
            raise ValueError("it has a malformed class name")
        match node["__loader__"]:
            case "JsonNode":
                return json.loads(node["content"])
            case "ListNode" | "SetNode":
                return [self.node(child) for child in node["content"]]
            case "TupleNode":
                return tuple(self.node(child) for child in node["content"])
            case "DictNode":
                return {key: self.node(child) for key, child in node["content"].items()}
            case "NdArrayNode" if node["type"] == "json":
                values = [self.node(child) for child in node["content"]]
                return np.fromiter(values, object, len(values))
            case "NdArrayNode" | "SparseMatrixNode":
                return self._member(node["file"], name)
            case "DTypeNode":  # it is stored as an empty array of that type
                return np.asarray(self.node(node["content"])).dtype
            case "BytesNode" | "BytearrayNode":
                return self._unpack(self.archive, node["file"])
            case "TreeNode":
                return Record(name, state=self.node(node["content"]))
            case "FunctionNode" | "TypeNode":
                return Name(name)
            case "ObjectNode":
                if not is_library_name(name) and name not in ("builtins.object", "builtins.range"):
                    self.code[name] = None
                return Record(name, state=self.node(node["content"]) if "content" in node else None)
        return Record(name)  # random generators, loss functions and the like: no prediction depends on them

    def _member(self, file: str, name: str) -> object:
        """An array, or a sparse matrix as it would be pickled. A file that nodes share is read once."""
        if file not in self.members:
            if file.endswith(".npz"):
                with zipfile.ZipFile(io.BytesIO(self._unpack(self.archive, file))) as inner:
                    state: dict[str, Any] = {
                        member.removesuffix(".npy"): self._array(inner, member) for member in inner.namelist()
                    }
                self.members[file] = Record(
                    name, state={**state, "_shape": tuple(state["shape"][:3].tolist())}
                )
            else:
                self.members[file] = self._array(self.archive, file)
        return self.members[file]

    def _array(self, archive: zipfile.ZipFile, member: str) -> NDArray[Any]:
        return np.lib.format.read_array(io.BytesIO(self._unpack(archive, member)), allow_pickle=False)

    def _unpack(self, archive: zipfile.ZipFile, member: str) -> bytes:
        """Archives inside the archive count towards the same limit."""
        size = archive.getinfo(member).file_size
        self.unpacked += size
        if self.unpacked > (allowed := unpacked_limit(self.path)):
            raise inflates(self.path, allowed)
        with archive.open(member) as stream:
            return stream.read(size)
