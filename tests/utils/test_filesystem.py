import os
import sys

import pytest

from mqcli.utils.filesystem import remove_orphaned_files, write_atomically


@pytest.mark.skipif(sys.platform != "linux", reason="needs O_TMPFILE")
def test_unfinished_file_has_no_name(tmp_path):
    with write_atomically(tmp_path / "out") as file:
        file.write(b"content")
        assert not list(tmp_path.iterdir())
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"content"]


def test_only_unlocked_temporary_files_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY, raising=False)  # fails with O_RDWR
    for name in (".mq-0123456789abcdef.partial", "user.partial"):
        (tmp_path / name).write_text("content")
    with write_atomically(tmp_path / "out") as file:
        file.write(b"content")
        file.flush()
        remove_orphaned_files(tmp_path)
        assert len(list(tmp_path.glob(".mq-*"))) == 1
    assert {path.name for path in tmp_path.iterdir()} == {"out", "user.partial"}
