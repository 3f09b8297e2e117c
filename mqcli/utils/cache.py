"""A size-limited key-value store on disk. The owner of each kind of entry serialises it."""

import logging
import math
import os
import re
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from mqcli.errors import FileError, UsageError
from mqcli.utils.file_snapshot import FileSnapshot
from mqcli.utils.filesystem import hash_key, wrap_os_errors
from mqcli.utils.serialization import SafetensorsFormat

# The subdirectories. Their names are on users' disks, so they do not follow renames.
KINDS = ("features", "parts", "indexes", "phrases", "answers", "unfinished", "digests")
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.safetensors|\.mq-[0-9a-f]{16}\.partial")
_DIGEST_FORMAT = SafetensorsFormat("digest", version=1)
_DEFAULT_LIMIT_GB = 20
_MAX_WRITE_SECONDS = 60  # an older temporary file was left by a killed process
_FILL_RATIO_AFTER_EVICTION = 0.9
_WRITTEN_RATIO_PER_EVICTION = 0.01  # of the limit


class CacheEntry(NamedTuple):
    """One file of the cache."""

    last_used: float  # a POSIX timestamp
    size_bytes: int
    kind: str
    path: str


class DiskCache:
    """Evicts the least recently used entries. An I/O error is a cache miss, never a failure.

    MQ_CACHE_DIR sets `path`, and MQ_CACHE_LIMIT_GB sets `limit_bytes`.
    """

    def __init__(self) -> None:
        self.path = Path(os.environ.get("MQ_CACHE_DIR") or user_cache_path("mq")).expanduser()
        self.limit_bytes = _read_limit_bytes()
        self._has_warned = self._has_evicted = False
        self._digests: dict[Hashable, str] = {}

    def get[T](self, kind: str, key: object, load: Callable[[Path], T]) -> T | None:
        """Return `load(path)` of the entry for `key`, or None if it is missing or corrupt.

        `kind` is one of KINDS. `key` is identified by its `repr`. `load` must read a
        `SafetensorsFormat`, which verifies the checksum.
        """
        path = self._get_path(kind, key)
        try:
            value = load(path)
        except FileError:
            return None
        with suppress(OSError):
            os.utime(path)
        return value

    def put(self, kind: str, key: object, save: Callable[[Path], None]) -> None:
        """Store an entry for `key` by `save(path)`, which must write a `SafetensorsFormat`."""
        path = self._get_path(kind, key)
        try:
            with wrap_os_errors(self.path):
                # Features reveal the content of a video, so only their owner may read them.
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            save(path)
        except FileError as error:
            if not self._has_warned:
                logging.getLogger(__name__).warning("working without the cache: %s", error)
            self._has_warned = True
        with suppress(OSError):
            if self._is_eviction_due(path):
                self._evict_entries()

    def delete(self, kind: str, key: object) -> None:
        """Remove the entry for `key`, if there is one."""
        with suppress(OSError):
            self._get_path(kind, key).unlink()

    def take_snapshot(self, path: Path) -> FileSnapshot:
        """Return a snapshot of `path` with its `digest`. An unchanged file is hashed only once.

        Raises:
            FileError: `path` is not a readable, regular, non-empty file, or changes meanwhile.
        """
        snapshot = FileSnapshot(path)
        key = (snapshot.signature,)
        if digest := self._digests.get(key) or self.get("digests", key, _load_digest):
            snapshot.digest = self._digests[key] = digest
            return snapshot
        snapshot.compute_digest()
        if snapshot.is_stable:
            header = {"sha256": snapshot.digest}
            self.put("digests", key, lambda entry: _DIGEST_FORMAT.write(entry, {}, header))
            self._digests[key] = snapshot.digest
        return snapshot

    def get_content_digest(self, path: Path) -> str:
        """Return the SHA-256 of the file at `path`. Raises FileError as `take_snapshot` does."""
        return self.take_snapshot(path).digest

    def list_entries(self, *kinds: str) -> list[CacheEntry]:
        """Return the entries of `kinds` (default: all), without files that mq did not write."""
        entries = []
        for kind in kinds or KINDS:
            with suppress(OSError), os.scandir(self.path / kind) as files:
                for file in (file for file in files if _ENTRY_NAME.fullmatch(file.name)):
                    with suppress(FileNotFoundError):  # another process removed it
                        status = file.stat(follow_symlinks=False)
                        is_recent = time.time() - status.st_mtime < _MAX_WRITE_SECONDS
                        if not (is_recent and file.name.endswith(".partial")):
                            entries.append(
                                CacheEntry(status.st_mtime, status.st_size, kind, file.path)
                            )
        return entries

    def clear(self) -> None:
        """Remove all entries. Raises FileError if one cannot be removed."""
        for path in (Path(entry.path) for entry in self.list_entries()):
            with wrap_os_errors(path):
                path.unlink(missing_ok=True)

    def _get_path(self, kind: str, key: object) -> Path:
        return self.path / kind / f"{hash_key(key)}.safetensors"

    def _is_eviction_due(self, written_path: Path) -> bool:
        """Listing a full cache is slow, so a write triggers it with a probability set by its size.

        The file name is a hash and supplies the random number, so processes share no counter.
        """
        if written_path.parent.name == "features" and not self._has_evicted:
            return True
        random_fraction = int(written_path.name[:8], 16) / 16**8
        threshold_bytes = random_fraction * _WRITTEN_RATIO_PER_EVICTION * self.limit_bytes
        return written_path.stat().st_size >= threshold_bytes

    def _evict_entries(self) -> None:
        entries, self._has_evicted = sorted(self.list_entries(), reverse=True), True
        size_bytes = sum(entry.size_bytes for entry in entries)
        if size_bytes <= self.limit_bytes:
            return
        while size_bytes > _FILL_RATIO_AFTER_EVICTION * self.limit_bytes:
            size_bytes -= (oldest := entries.pop()).size_bytes
            Path(oldest.path).unlink(missing_ok=True)


def _load_digest(path: Path) -> str:
    return str(_DIGEST_FORMAT.read(path)[1]["sha256"])


def _read_limit_bytes() -> float:
    raw_value = os.environ.get("MQ_CACHE_LIMIT_GB") or str(_DEFAULT_LIMIT_GB)
    with suppress(ValueError):
        if 0 <= float(raw_value) < math.inf:
            return float(raw_value) * 1e9
    raise UsageError(f'MQ_CACHE_LIMIT_GB is "{raw_value}"; expected a number such as 20 or 0.5')
