"""Eviction in `DiskCache`."""

import os
import time

import numpy as np

from mqcli.utils.cache import DiskCache
from mqcli.utils.serialization import SafetensorsFormat

FORMAT = SafetensorsFormat("sample", version=1)
ARRAYS = {"vector": np.ones(2000, np.float32)}


def test_put_evicts_least_recently_used_entries_and_no_foreign_file(cache_directory, monkeypatch):
    monkeypatch.setenv("MQ_CACHE_LIMIT_GB", "0.0001")
    cache = DiskCache()
    foreign_path = cache_directory / "phrases" / "notes.safetensors"
    foreign_path.parent.mkdir(parents=True)
    foreign_path.write_bytes(bytes(200_000))
    os.utime(foreign_path, (0, 0))
    for key in range(40):
        cache.put("phrases", key, lambda path: FORMAT.write(path, ARRAYS, {}))
        time.sleep(0.005)  # the resolution of file timestamps
        assert cache.get("phrases", 0, FORMAT.read) is not None
        assert sum(entry.size_bytes for entry in cache.list_entries()) <= 100_000
    assert cache.get("phrases", 1, FORMAT.read) is None
    assert cache.get("phrases", 39, FORMAT.read) is not None
    assert foreign_path.exists()
