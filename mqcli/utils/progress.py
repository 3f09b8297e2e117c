"""The callback through which long tasks report their progress."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

# Called with a task's description and its total (None if unknown). The context lasts as long as
# the task, and its value is a function that receives the amount completed so far.
Progress = Callable[[str, float | None], AbstractContextManager[Callable[[float], None]]]


def ignore_progress(
    task: str, total: float | None
) -> AbstractContextManager[Callable[[float], None]]:
    """A `Progress` that discards all updates."""
    return nullcontext(lambda completed: None)
