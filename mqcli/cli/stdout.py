"""Standard streams: UTF-8 output in any locale, and no traceback if one is closed or fails."""

import errno
import io
import os
import sys
from typing import Any

from mqcli.errors import FileError


class BrokenPipeExit(SystemExit):
    """The reader closed the pipe, as `head` does. The process exits silently with code 0."""


class _RawStdout(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            # Discard buffered data, whose flush would fail again at interpreter exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            is_windows_pipe_error = sys.platform == "win32" and error.errno == errno.EINVAL
            if isinstance(error, BrokenPipeError) or is_windows_pipe_error:
                raise BrokenPipeExit(0) from None
            raise FileError("standard output", error) from error


class _ClosedStdin(io.RawIOBase):
    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        raise FileError("standard input", "is closed")


def replace_closed_streams() -> None:
    """If the shell closed them, make `sys.stdin` raise FileError, and `sys.stderr` discard."""
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BufferedReader(_ClosedStdin()), "utf-8")
    sys.stderr = sys.stderr or io.StringIO()


def configure_stdout() -> None:
    """Make `sys.stdout` UTF-8. If redirected, it raises BrokenPipeExit or FileError on failure."""
    if sys.stdout is None:  # closed by the shell
        sys.stdout = io.StringIO()
    elif not sys.stdout.isatty():
        stream = io.BufferedWriter(_RawStdout(sys.stdout.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(stream, "utf-8", newline="")
    elif isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
