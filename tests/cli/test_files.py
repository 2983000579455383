import os

import pytest

from advaudit.cli.files import replacing, write_atomically
from advaudit.errors import AuditError


def test_a_failure_halfway_leaves_the_earlier_file(tmp_path):
    target = tmp_path / "report"
    target.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), replacing(target) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert target.read_text() == "earlier" and list(tmp_path.iterdir()) == [target]


def test_a_link_and_the_permissions_survive(tmp_path):
    target, link = tmp_path / "report", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    write_atomically(link, "new")
    assert link.is_symlink() and target.read_text() == "new" and target.stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, "through")
        assert reader.read() == b"through" and pipe.is_fifo()


def test_the_error_names_the_file(tmp_path):
    with pytest.raises(AuditError, match="report: cannot be written"):
        write_atomically(tmp_path / "gone" / "report", "lost")
