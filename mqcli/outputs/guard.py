"""The one decision, for every command, of whether an output may replace an existing file.

Result formats have no field for a checksum, so the SHA-256 of each output is recorded outside its
content: in an extended attribute, which follows a move and outlives the cache, and in the cache,
which outlives an editor that saves to a new inode. A file with no record is judged by its content.
"""

import os
import sys
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from hashlib import file_digest
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

from mqcli.errors import FileError, UsageError
from mqcli.utils.cache import DiskCache
from mqcli.utils.filesystem import (
    PathName,
    is_stream,
    remove_orphaned_files,
    require_writable,
    write_atomically,
)
from mqcli.utils.limits import MAX_TEXT_BYTES
from mqcli.utils.serialization import SafetensorsFormat

_DIGEST_ATTRIBUTE = "user.mq.sha256"
_RECORD_FORMAT = SafetensorsFormat("output", version=1)
_CACHE_KIND = "digests"


class OutputKind(NamedTuple):
    """A kind of output, and how to recognise one that mq wrote."""

    description: str  # for messages, such as "a reel"
    recognize: Callable[[Path], bool]  # by the content of a non-empty regular file
    # Whether every such file identifies itself, so that a recorded digest alone is insufficient.
    has_marker: bool = False

    @staticmethod
    def from_format(file_format: SafetensorsFormat) -> OutputKind:
        """Return the kind of the files of `file_format`."""
        recognize = partial(_is_unmodified_safetensors, file_format)
        return OutputKind(f"a {file_format.kind} file", recognize, has_marker=True)


class OutputGuard:
    """Permits writing to a new path, a device, a pipe or mq's own unmodified, writable output.

    `force` permits any file except those of `input_paths`, whichever link leads to them.
    """

    def __init__(self, input_paths: Iterable[PathName | None] = (), *, force: bool = False) -> None:
        self.force = force
        self.last_digest = ""  # of the last file that `write` finished
        self._input_paths = set(filter(None, input_paths))
        self._cache = DiskCache()
        self._cleaned_directories: set[Path] = set()

    def find_error(
        self, path: Path, kind: OutputKind, recorded_digest: str = ""
    ) -> FileError | None:
        """Return the reason why an output of `kind` must not be written to `path`, if any.

        `recorded_digest` is the SHA-256 that a manifest holds for `path`.
        """
        try:
            if is_stream(path):
                return None
            if _get_file_identity(path) in self._input_identities:
                return FileError(path, "is an input, and will not be overwritten")
            if path.is_dir():
                return FileError(path, "is a directory; expected a file")
            if self.force or not path.exists():
                return None
            if not path.stat().st_mode & 0o222 or not os.access(path, os.W_OK):
                cause: str | None = "is read-only"
            else:
                cause = self._find_provenance_problem(path, kind, recorded_digest)
        except OSError as error:
            return FileError(path, error)
        if not cause:
            return None
        return FileError(path, f"{cause}, and will not be overwritten without --force")

    def validate(self, path: Path, kind: OutputKind) -> None:
        """Check a command's only output before any work, and create its directory.

        Raises:
            UsageError: `path` must not be overwritten.
            FileError: Its directory is not writable.
        """
        if error := self.find_error(path, kind):
            raise UsageError(str(error))
        require_writable(path)
        self.clean_directory(path)

    def validate_safetensors(self, path: Path, file_format: SafetensorsFormat) -> None:
        """As `validate`, for a file of `file_format`, whose name must end in .safetensors."""
        if path.suffix.lower() != ".safetensors" and not is_stream(path):
            cause = f"the name of a {file_format.kind} file must end in .safetensors"
            raise UsageError(f"{path}: {cause}")
        self.validate(path, OutputKind.from_format(file_format))

    @contextmanager
    def write(
        self, path: Path, kind: OutputKind, *, has_manifest: bool = False
    ) -> Generator[BinaryIO]:
        """As `write_atomically`, and record the digest. The caller must leave the file open.

        With `has_manifest`, the caller has just called `find_error`, and will store `last_digest`.

        Raises:
            FileError: `path` cannot be written, or `find_error` rejects it once the new content is
                complete, as when it was edited during a long search.
        """
        if is_stream(path):
            with write_atomically(path) as file:
                yield file
            return
        self.clean_directory(path)
        needs_cache = not (has_manifest or kind.has_marker)
        with write_atomically(path) as file:
            yield file
            if not has_manifest and (error := self.find_error(path, kind)):
                raise error
            file.seek(0)
            digest = file_digest(cast(BufferedIOBase, file), "sha256").hexdigest()
            # These two precede the rename, so that a concurrent run never finds the file unmarked.
            if needs_cache:
                self._save_record(digest, digest)  # for a moved or restored copy
            if sys.platform == "linux":
                with suppress(OSError):  # the file system has no extended attributes
                    os.setxattr(file.fileno(), _DIGEST_ATTRIBUTE, digest.encode())
        if needs_cache:
            self._save_record(os.path.realpath(path), digest)
        self.last_digest = digest

    def clean_directory(self, output: Path) -> None:
        """Remove the temporary files of killed processes beside `output`, once per directory."""
        if output.parent not in self._cleaned_directories:
            self._cleaned_directories.add(output.parent)
            remove_orphaned_files(output.parent)

    @cached_property
    def _input_identities(self) -> set[object]:
        return set(map(_get_file_identity, self._input_paths))

    def _find_provenance_problem(
        self, path: Path, kind: OutputKind, recorded_digest: str
    ) -> str | None:
        # One descriptor, because a concurrent run may replace the file between these reads.
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            path_digest = self._load_record(os.path.realpath(path))
            digests = {recorded_digest, path_digest, _read_attribute(file)} - {""}
            is_hashed = digests or (not kind.has_marker and status.st_size <= MAX_TEXT_BYTES)
            digest = file_digest(file, "sha256").hexdigest() if is_hashed else ""
        if digest in digests or (digest and self._load_record(digest)):
            is_own = not kind.has_marker or kind.recognize(path)
        elif digests:
            return "has been edited or replaced since mq wrote it"
        else:
            is_own = not status.st_size or kind.recognize(path)
        return None if is_own else f"is not {kind.description} as mq wrote it"

    def _save_record(self, key: object, digest: str) -> None:
        save = partial(_RECORD_FORMAT.write, arrays={}, header={"sha256": digest})
        self._cache.put(_CACHE_KIND, ("output", key), save)

    def _load_record(self, key: object) -> str:
        record = self._cache.get(_CACHE_KIND, ("output", key), _RECORD_FORMAT.read)
        return str(record[1]["sha256"]) if record else ""


def _get_file_identity(path: PathName) -> object:
    """Return a value that is equal for all links to a file, and all spellings of its name."""
    try:
        status = Path(path).stat()
    except OSError:
        return os.path.realpath(path)
    except ValueError:  # a null byte
        return path
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path).casefold()


def _read_attribute(file: BinaryIO) -> str:
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(file.fileno(), _DIGEST_ATTRIBUTE).decode(errors="replace")
    return ""


def _is_unmodified_safetensors(file_format: SafetensorsFormat, path: Path) -> bool:
    with suppress(FileError), file_format.open(path):  # verifies the checksum
        return True
    return False
