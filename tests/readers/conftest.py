import pytest

from advaudit.readers import onnx, pytorch


@pytest.fixture
def bounded_only():
    """Take the opaque readers away, so that the objection of the others is raised."""
    lists = onnx.STRUCTURE_READERS, pytorch.STRUCTURE_READERS
    removed = [readers.pop() for readers in lists]
    yield
    for readers, reader in zip(lists, removed, strict=True):
        readers.append(reader)
