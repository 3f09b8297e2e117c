"""Round trips, checksums and error messages of `SafetensorsFormat`."""

import time
import zlib
from unittest.mock import Mock

import numpy as np
import pytest
import safetensors.numpy

from mqcli.errors import FileError
from mqcli.utils.serialization import (
    SafetensorsFormat,
    has_corrupt_header,
    read_format_kind,
)

FORMAT = SafetensorsFormat("sample", version=2)
ARRAYS = {"matrix": np.arange(6, dtype=np.float32).reshape(2, 3).T}


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "file.safetensors"
    FORMAT.write(path, ARRAYS, {"name": "é"})
    return path


@pytest.mark.parametrize("reader_version", [2, 3])
def test_read_returns_written_arrays_and_header(path, reader_version):
    arrays, header = SafetensorsFormat("sample", reader_version).read(path)
    np.testing.assert_equal(arrays, ARRAYS)
    assert (header["name"], header["version"]) == ("é", 2)


def test_read_detects_any_changed_byte(path):
    content = path.read_bytes()
    for index, byte in enumerate(content):
        path.write_bytes(content[:index] + bytes([byte ^ 1]) + content[index + 1 :])
        with pytest.raises(FileError, match=r"file\.safetensors: .*corrupt"):
            FORMAT.read(path)


def test_checksum_is_computed_once_until_file_changes(tmp_path, monkeypatch):
    features_format, path = SafetensorsFormat("features", 1), tmp_path / "a.safetensors"
    features_format.write(path, ARRAYS, {})
    time.sleep(0.05)
    monkeypatch.setattr(zlib, "crc32", crc32 := Mock(wraps=zlib.crc32))
    assert (read_format_kind(path), has_corrupt_header(path)) == ("features", False)
    crc32.assert_not_called()
    for _ in range(3):
        features_format.read(path)
    assert crc32.call_count == 2  # before and after the checksum field
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    with pytest.raises(FileError, match="does not match its checksum"):
        features_format.read(path)


def test_read_accepts_file_without_checksum(path):
    safetensors.numpy.save_file(ARRAYS, path, {"mq": '{"kind":"sample","version":1}'})
    assert FORMAT.read(path)[0].keys() == ARRAYS.keys()
    assert not has_corrupt_header(path)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[:-1],
        lambda content: bytes(64) + content[64:],
        lambda content: content.replace(b'"mq"', b'"mp"'),
        lambda content: content.replace(b"kind", b"kine"),
        lambda content: content.replace(b"sample", b"simple"),
    ],
    ids=["empty", "truncated", "zeroed", "metadata key", "kind key", "kind"],
)
def test_has_corrupt_header_distinguishes_corrupt_from_foreign_file(path, corrupt):
    path.write_bytes(corrupt(path.read_bytes()))
    assert (read_format_kind(path), has_corrupt_header(path)) == (None, True)
    safetensors.numpy.save_file(ARRAYS, path, {"format": "pt"})
    assert (read_format_kind(path), has_corrupt_header(path)) == (None, False)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "corrupt one: .*header"),
        (lambda path: safetensors.numpy.save_file({}, path), 'no "mq" header'),
        (lambda path: safetensors.numpy.save_file({}, path, {"mq": "{}"}), "missing key 'kind'"),
        (lambda path: SafetensorsFormat("other", 1).write(path, {}, {}), 'its kind is "other"'),
        (lambda path: SafetensorsFormat("sample", 3).write(path, {}, {}), "version 3.*upgrade"),
    ],
    ids=["truncated", "no header", "empty header", "other kind", "later version"],
)
def test_read_error_includes_cause(path, write, cause):
    write(path)
    with pytest.raises(FileError, match=rf"file\.safetensors: .*{cause}"):
        FORMAT.read(path)


def test_open_includes_cause_raised_by_caller(path):
    with pytest.raises(FileError, match=r"not an mq sample file.*: step is -1"), FORMAT.open(path):
        raise ValueError("step is -1")
    with pytest.raises(FileError, match="absent"), FORMAT.open(path) as (_, file):
        file.get_tensor("absent")


def test_read_format_kind_follows_replaced_file(path):
    assert read_format_kind(path) == "sample"
    SafetensorsFormat("other", 1).write(path, {}, {})
    assert read_format_kind(path) == "other"
    path.write_text("text")
    assert read_format_kind(path) is None
