"""Errors that a user can correct. The CLI prints each as one line, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class MqError(Exception):
    """The base class of all errors that mq raises on purpose."""


class UsageError(MqError):
    """An argument, option or environment variable is invalid."""


class FileError(MqError):
    """The file at `path` cannot be used. Other files can still be processed."""

    def __init__(self, path: Path | str, cause: str | OSError) -> None:
        if isinstance(cause, OSError):
            cause = (cause.strerror or str(cause)).lower()
        self.path = str(path)
        # `args` must match this signature, so that a Ray worker's error can be unpickled.
        super().__init__(self.path, cause)

    def __str__(self) -> str:
        return ": ".join(self.args)


class CorruptVideoError(FileError):
    """Part of a video cannot be decoded. The remainder is usable."""


class DownloadError(MqError):
    """A pretrained model cannot be downloaded. Cached results are still available."""


@contextmanager
def require_extra(option: str, packages: str) -> Iterator[None]:
    """Convert an ImportError to a UsageError that names `option` and the `packages` to install."""
    try:
        yield
    except ImportError as error:
        raise UsageError(
            f"{option} needs packages that are missing ({error}); run: pip install {packages}"
        ) from error
