"""Output directories: one file per input, and no file shared by two inputs."""

import os
from contextlib import suppress
from pathlib import Path, PurePath
from urllib.parse import quote, unquote

from mqcli.errors import FileError
from mqcli.utils.filesystem import hash_key, wrap_os_errors

_PATH_ERROR_HANDLER = "surrogateescape"  # a file name may hold any bytes


def parse_output_path(output: str | None) -> tuple[Path | None, Path | None]:
    """Return the value of --output as (file, None) or (None, directory); (None, None) for stdout.

    It is a directory if it ends in a slash, exists as one, or is a new name without an extension.
    """
    if output is None or output in ("", "-"):
        return None, None
    path = Path(output)
    if output.endswith(("/", os.sep)) or (path.is_dir() if path.exists() else not path.suffix):
        return None, path
    return path, None


class Manifest:
    """An append-only file that maps the files of its directory to values. The last entry wins.

    Several processes may share it: each lookup first reads what has been appended.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._values: dict[str, str] = {}
        self._size_bytes = self._last_line_offset = 0

    def get(self, file: Path) -> str | None:
        """Return the value that was last recorded for `file`, or None."""
        with suppress(OSError):
            if self._path.stat().st_size != self._size_bytes:
                self._read_new_entries()
        return self._values.get(self._get_key(file))

    def record(self, file: Path, value: str) -> None:
        """Append `value`, one line of ASCII, for `file`. Raises FileError if that fails."""
        key = self._get_key(file)
        with wrap_os_errors(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as manifest_file:
                # The newline comes first, to terminate a line that a killed process truncated.
                manifest_file.write(f"\n{key} {value}")

    def _read_new_entries(self) -> None:
        with self._path.open("rb") as manifest_file:
            # The last line is read again, because it may have been incomplete.
            manifest_file.seek(self._last_line_offset)
            content = manifest_file.read()
        self._size_bytes = self._last_line_offset + len(content)
        self._last_line_offset += content.rfind(b"\n") + 1
        for line in content.decode(errors="replace").splitlines():
            key, _, value = line.strip().partition(" ")
            self._values[key] = value

    def _get_key(self, file: Path) -> str:
        return hash_key(file.relative_to(self._path.parent).as_posix())[:32]


class OutputDirectory:
    """Assigns each input a file that ends in `suffix`, and detects conflicts between inputs.

    Raises:
        FileError: `path` exists and is not a directory.
    """

    def __init__(self, path: Path, suffix: str) -> None:
        with wrap_os_errors(path):
            if path.exists() and not path.is_dir():
                raise FileError(path, "is a file; expected an output directory")
        self.path, self._suffix = path, suffix
        self._reservations: dict[str, str] = {}  # case-folded output path -> input id
        self._input_manifest = Manifest(path / ".mq-inputs")

    def reserve_path(self, stem_path: PurePath, input_id: str) -> Path:
        """Return the output path for `stem_path`, reserved for `input_id` during this run.

        Raises:
            FileError: `stem_path` leaves the directory, or another input has reserved the path.
        """
        # Stems also come from annotation and HDF5 files, so they can hold anything.
        if stem_path.anchor or ".." in stem_path.parts or "\0" in str(stem_path):
            raise FileError(str(stem_path), "cannot be the name of an output file")
        output = self.path / f"{stem_path}{self._suffix}"
        # Many file systems are case-insensitive.
        first_id = self._reservations.setdefault(str(output).casefold(), input_id)
        if first_id != input_id:
            raise FileError(input_id, f"would be written to {output}, as {first_id} is; rename one")
        return output

    def find_conflict(self, output: Path, input_path: Path) -> FileError | None:
        """Return an error if an earlier run wrote `output` from a file other than `input_path`.

        A recorded input that no longer exists was moved or renamed, so it is no conflict.
        """
        with suppress(OSError, ValueError):
            entry = unquote(self._input_manifest.get(output) or "", errors=_PATH_ERROR_HANDLER)
            previous = self.path.resolve() / entry
            if os.path.lexists(output) and previous.is_file() and not previous.samefile(input_path):
                return FileError(
                    input_path,
                    f"would be written to {output}, which was made from {previous.resolve()}; "
                    "use another output directory, or pass --force",
                )
        return None

    def record_input(self, output: Path, input_path: Path) -> None:
        """Record that `output` is written from `input_path`, for `find_conflict` in later runs.

        The stored path is relative, so it stays valid if inputs and outputs are copied together.
        """
        stored_path = input_path.resolve()
        with suppress(ValueError):  # on another drive
            stored_path = Path(os.path.relpath(stored_path, self.path.resolve()))
        entry = quote(str(stored_path), errors=_PATH_ERROR_HANDLER)
        if self._input_manifest.get(output) != entry:
            self._input_manifest.record(output, entry)
