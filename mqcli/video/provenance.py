"""The provenance marker, by which mq recognises an unmodified MP4 file that it wrote.

The marker is a trailing `free` box, which players ignore. It holds a SHA-256 of the size of the
file and of a content ID. A metadata tag is unsuitable: editors copy tags into derived files.
"""

import hashlib
import os
from pathlib import Path
from typing import BinaryIO

# What a file contains: a constant for a compilation, or a clip's source path and action.
type ContentId = str | tuple[str, str]

_MARKER_BYTES = 40  # box size, box type and digest


def write_marker(file: BinaryIO, content_id: ContentId) -> None:
    """Append the marker for `content_id` to the finished MP4 `file`."""
    file.write(_build_marker(file.seek(0, os.SEEK_END), content_id))


def has_marker(path: Path, content_id: ContentId) -> bool:
    """Return whether `path` is a file that ends with the marker for `content_id` and its size."""
    if not path.is_file() or (offset := path.stat().st_size - _MARKER_BYTES) < 0:
        return False
    with path.open("rb") as file:
        file.seek(offset)
        return file.read() == _build_marker(offset, content_id)


def _build_marker(offset: int, content_id: ContentId) -> bytes:
    # The digest input is a stored format: (1234, 'reel') or (1234, ('/a.mp4', 'run')).
    if isinstance(content_id, str):
        id_text = _quote_string(content_id)
    else:
        id_text = f"({', '.join(map(_quote_string, content_id))})"
    digest = hashlib.sha256(f"({offset}, {id_text})".encode()).digest()
    return _MARKER_BYTES.to_bytes(4) + b"free" + digest


def _quote_string(text: str) -> str:
    """Return `text` as an ASCII string literal, in single quotes unless double avoid escapes."""
    escaped = text.encode("unicode_escape").decode()
    if "'" in text and '"' not in text:
        return f'"{escaped}"'
    return "'" + escaped.replace("'", r"\'") + "'"
