"""Handling of out-of-memory errors on a GPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from mqcli.errors import MqError

# Only CUDA's allocator raises torch.OutOfMemoryError. Other failures are a plain RuntimeError.
_OOM_MESSAGES = (
    "out of memory",  # from the CUDA driver and from the MPS allocator
    "Invalid buffer size",  # one tensor exceeds Metal's maximum buffer length
    "_STATUS_ALLOC_FAILED",  # from cuBLAS and cuDNN
)


def run_with_oom_fallback[T, R](
    function: Callable[[Sequence[T]], Sequence[R]], batch: Sequence[T]
) -> list[R]:
    """Return `function(batch)`, halving `batch` recursively while the GPU is out of memory.

    Raises:
        MqError: A single item does not fit.
    """
    if len(batch) == 1:
        with wrap_oom_errors():
            return list(function(batch))
    # Retry outside the handler: the exception's traceback holds the failed attempt's tensors.
    with suppress_oom_errors():
        return list(function(batch))
    middle = len(batch) // 2
    halves = batch[:middle], batch[middle:]
    return [result for half in halves for result in run_with_oom_fallback(function, half)]


@contextmanager
def suppress_oom_errors() -> Iterator[None]:
    """Suppress a GPU out-of-memory error, so that the caller can retry with a smaller batch."""
    try:
        yield
    except RuntimeError as error:
        if not _is_oom_error(error):
            raise


@contextmanager
def wrap_oom_errors() -> Iterator[None]:
    """Convert a GPU out-of-memory error to an MqError, for work that cannot be split."""
    try:
        yield
    except RuntimeError as error:
        if not _is_oom_error(error):
            raise
        raise MqError(
            "the GPU is out of memory; close other programs that use it, or pass --device cpu"
        ) from error


def _is_oom_error(error: RuntimeError) -> bool:
    has_oom_message = any(message in str(error) for message in _OOM_MESSAGES)
    return has_oom_message or isinstance(error, torch.OutOfMemoryError)
