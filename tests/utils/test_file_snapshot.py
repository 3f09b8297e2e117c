"""`FileSnapshot`, and the digests that `DiskCache` derives from it."""

import hashlib
import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from mqcli.errors import FileError
from mqcli.utils import file_snapshot
from mqcli.utils.cache import DiskCache
from mqcli.utils.file_snapshot import FileChangedError, FileSnapshot


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "v.mp4").write_bytes(b"original")
    return path


def test_change_supersedes_the_error_that_it_causes(path):
    with pytest.raises(FileChangedError, match=r"v\.mp4: changed"), FileSnapshot(path):
        path.unlink()
        raise FileError(path, "no frame of the video can be decoded")


def test_recent_file_is_compared_by_content(path, monkeypatch):
    monkeypatch.setattr(file_snapshot, "_get_signature", lambda *_: "equal timestamps")
    snapshot = DiskCache().take_snapshot(path)
    snapshot.require_unchanged()
    path.write_bytes(b"modified")
    with pytest.raises(FileChangedError):
        snapshot.require_unchanged()


def test_file_that_grows_while_it_is_hashed_has_no_digest(path, monkeypatch):
    def hash_and_append(file, name):
        path.write_bytes(content := file.read() + b"appended")
        return hashlib.new(name, content)

    monkeypatch.setattr(hashlib, "file_digest", hash_and_append)
    with pytest.raises(FileChangedError):
        DiskCache().get_content_digest(path)
    assert not DiskCache().list_entries()


def test_digest_is_cached_if_stat_reports_creation_time_as_on_windows(path, monkeypatch):
    get_status, later = Path.stat, time.time() + 10

    def get_windows_status(self, **options):
        status = get_status(self, **options)
        fields = {name: getattr(status, name) for name in dir(os.stat_result) if name[:3] == "st_"}
        return SimpleNamespace(**fields | {"st_ctime": 1.0, "st_ctime_ns": 10**9})

    monkeypatch.setattr(Path, "stat", get_windows_status)
    monkeypatch.setattr(time, "time", lambda: later)
    expected = DiskCache().get_content_digest(path)
    monkeypatch.delattr(hashlib, "file_digest")
    assert DiskCache().get_content_digest(path) == expected
