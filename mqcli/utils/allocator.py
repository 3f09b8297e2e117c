"""Tuning of the C library's memory allocator."""

import ctypes
import platform

# The parameter numbers of `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def configure_allocator() -> None:
    """Make glibc reuse large freed blocks, process-wide. Does nothing with another C library.

    By default glibc returns the memory of large tensors to the kernel, and the page faults of the
    next allocation take a third of a forward pass.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, 2**28):
            mallopt(_M_TRIM_THRESHOLD, 2**30)
