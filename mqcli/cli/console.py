"""Standard error: messages, log records and progress bars."""

import logging
import os
import sys
from collections.abc import Callable, Generator, Iterable, Sized
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from mqcli.errors import MqError
from mqcli.utils.progress import Progress, ignore_progress
from mqcli.utils.text import escape_control_characters

if TYPE_CHECKING:
    from rich.console import Console


def print_message(message: object) -> None:
    """Print `message` to standard error as one line, with control characters escaped."""
    print(f"mq: {escape_control_characters(str(message))}", file=sys.stderr)


def print_write_counts(directory: Path, written_count: int, skipped_count: int) -> None:
    """Print how many files were written to `directory`, and how many were skipped."""
    print_message(f"{written_count} written to {directory}; {skipped_count} up to date")


class ErrorReporter:
    """Prints each distinct error once: one cause, such as a failed download, fails many inputs."""

    def __init__(self) -> None:
        self._messages: set[str] = set()

    @property
    def has_errors(self) -> bool:
        """Whether any error has been reported."""
        return bool(self._messages)

    def report(self, error: MqError | None, hint: str | None = None) -> None:
        """Print `error`, followed by `hint`, unless it is None or has been printed already."""
        if error and str(error) not in self._messages:
            self._messages.add(str(error))
            print_message(f"{error}; {hint}" if hint else error)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


def configure_logging(quiet: bool) -> Progress:
    """Send mq's log records to standard error, and return the progress display to use.

    `quiet` hides progress bars and records below WARNING. Bars are shown only on a terminal.
    """
    logger = logging.getLogger("mqcli")
    logger.handlers = [_StderrHandler()]
    logger.propagate = False
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    if quiet:
        os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    return _show_progress_bar if sys.stderr.isatty() and not quiet else ignore_progress


def track_progress[T](inputs: Iterable[T], progress: Progress) -> Generator[T]:
    """Yield `inputs`, and report their count to `progress` unless there is exactly one."""
    total = len(inputs) if isinstance(inputs, Sized) else None
    with (ignore_progress if total == 1 else progress)("Inputs", total) as report_progress:
        for completed_count, item in enumerate(inputs):
            report_progress(completed_count)
            yield item


@contextmanager
def _show_progress_bar(description: str, total: float | None) -> Generator[Callable[[float], None]]:
    from rich import progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=_get_console(),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bar:
        task_id = bar.add_task(escape_control_characters(description), total=total)
        yield lambda completed: bar.update(task_id, completed=completed)


@cache
def _get_console() -> Console:
    """Return the console of all progress bars: Rich stacks nested bars only if they share one."""
    from rich.console import Console

    return Console(stderr=True)
