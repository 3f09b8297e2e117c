"""Digests of the installed code and bundled weights, for cache keys and version checks."""

import hashlib
from functools import cache
from pathlib import Path

from mqcli.utils.filesystem import WEIGHTS_DIR

_SOURCE_SUFFIXES = {".py", ".html", ".css", ".js"}


@cache
def compute_program_digest() -> str:
    """Return the SHA-256 of all source files and bundled weights, on which any result depends."""
    paths = sorted(Path(__file__).parents[1].rglob("*.*"))
    sources = (path.read_bytes() for path in paths if path.suffix in _SOURCE_SUFFIXES)
    return hashlib.sha256(b"".join([*sources, compute_weights_digest()])).hexdigest()


@cache
def compute_weights_digest() -> bytes:
    """Return the SHA-256 of the bundled weights."""
    paths = sorted(path for path in WEIGHTS_DIR.glob("*.*") if path.suffix != ".md")
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).digest()
