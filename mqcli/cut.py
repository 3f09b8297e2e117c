"""The Python API of `mq cut`: a clip of each moment, or one compilation (reel) of all."""

import math
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

from mqcli.errors import FileError, UsageError
from mqcli.features.sources import Source
from mqcli.outputs.guard import OutputGuard, OutputKind
from mqcli.results import Moment
from mqcli.utils.filesystem import PathName, is_stream
from mqcli.utils.progress import Progress, ignore_progress
from mqcli.video.encoder import VideoFormat, VideoSegment, probe_video_format, write_segments
from mqcli.video.provenance import ContentId, has_marker, write_marker

_COMPILATION_CONTENT_ID = "reel"  # hashed into the provenance marker of existing files
_MAX_NAME_PART_BYTES = 90  # two parts and the times fit in a file name of 255 bytes
# Control characters, spaces, ASCII punctuation, surrogates and bidirectional formatting marks.
_UNSAFE_NAME_CHARACTERS = re.compile(r"[\x00-/:-@\[-`{-\xa0\ud800-\udfff\u200e-\u202e]+")


def cut_clips(
    moments: Iterable[Moment],
    folder: PathName,
    *,
    pad_seconds: float = 0.0,
    force: bool = False,
    moments_path: PathName | None = None,
) -> Iterator[Path | FileError]:
    """Write each of `moments` to an MP4 file that is named after its video, action and times.

    An unmodified clip that mq wrote of the same moment is replaced. If any other file has the
    name, the new clip gets a numeric suffix.

    Args:
        folder: The output directory, which is created if necessary.
        pad_seconds: Added before and after each moment.
        force: Whether to replace any file that has the name, unless it is an input.
        moments_path: The file that `moments` came from, which is an input too.

    Yields:
        For each moment in order, the path of its finished clip, or the error that prevented it.

    Raises:
        UsageError: `folder` is a file, or `pad_seconds` is negative or not finite.
    """
    moments, output_directory, used_names = list(moments), Path(folder), set[str]()
    guard = OutputGuard([moments_path, *(moment.input for moment in moments)], force=force)
    if output_directory.is_file():
        raise UsageError(f"{folder}: is a file; expected a directory, or an .mp4 path for a reel")
    for moment in moments:
        try:
            segment = _make_segment(moment, pad_seconds)
            output_format = probe_video_format(segment)
            path = _find_clip_path(output_directory, moment, used_names, guard)
            with _open_output(path, _get_content_id(moment), guard) as file:
                write_segments([segment], output_format, file)
        except FileError as error:
            yield error
        else:
            used_names.add(path.name.casefold())
            yield path


def cut_reel(
    moments: Iterable[Moment],
    output: PathName,
    *,
    pad_seconds: float = 0.0,
    force: bool = False,
    moments_path: PathName | None = None,
    progress: Progress = ignore_progress,
) -> list[FileError]:
    """Concatenate `moments`, in order, into the MP4 file `output`.

    The output has the frame size of the first moment and the highest frame rate of all. Nothing
    is written if no moment is readable.

    Args:
        pad_seconds: Added before and after each moment.
        force: Whether to replace a file that mq did not write, or that is edited or read-only.
        moments_path: The file that `moments` came from, which is an input too.
        progress: Receives the count of finished moments.

    Returns:
        An error for each moment that was skipped because its first frame is unreadable.

    Raises:
        UsageError: `output` is an input or requires `force`, or `pad_seconds` is negative or not
            finite.
        FileError: `output` is not writable, or a moment overlaps a corrupt range.
    """
    moments, output = list(moments), Path(output)
    guard = OutputGuard([moments_path, *(moment.input for moment in moments)], force=force)
    guard.validate(output, _get_output_kind(_COMPILATION_CONTENT_ID))
    formats: list[VideoFormat] = []
    segments, errors = [], []
    for moment in moments:
        try:
            segment = _make_segment(moment, pad_seconds)
            formats.append(probe_video_format(segment))
            segments.append(segment)
        except FileError as error:
            errors.append(error)
    if segments:
        output_format = formats[0]._replace(
            frame_rate=max(segment_format.frame_rate for segment_format in formats),
            has_audio=any(segment_format.has_audio for segment_format in formats),
        )
        with (
            _open_output(output, _COMPILATION_CONTENT_ID, guard) as file,
            progress("Cutting", len(segments)) as report,
        ):
            write_segments(segments, output_format, file, report_progress=report)
    return errors


def _make_segment(moment: Moment, pad_seconds: float) -> VideoSegment:
    if not 0 <= pad_seconds < math.inf:
        raise UsageError(f"--pad must be 0 seconds or more, not {pad_seconds}")
    if not Source.from_path(path := Path(moment.input)).is_video:
        raise FileError(path, "is a feature file, not a video; query the video itself to cut it")
    return VideoSegment(path, max(moment.start - pad_seconds, 0), moment.end + pad_seconds)


def _get_content_id(moment: Moment) -> ContentId:
    return os.path.realpath(moment.input), moment.action


def _get_output_kind(content_id: ContentId) -> OutputKind:
    description = "a reel" if content_id == _COMPILATION_CONTENT_ID else "a clip of this moment"
    return OutputKind(description, partial(has_marker, content_id=content_id), has_marker=True)


@contextmanager
def _open_output(path: Path, content_id: ContentId, guard: OutputGuard) -> Generator[BinaryIO]:
    """Yield a seekable file, as the MP4 muxer needs, and write it to `path` with its marker."""
    with guard.write(path, _get_output_kind(content_id)) as file:
        if is_stream(path):
            with tempfile.TemporaryFile() as spool:
                yield cast(BinaryIO, spool)
                spool.seek(0)
                shutil.copyfileobj(spool, file)
        else:
            yield file
            write_marker(file, content_id)


def _find_clip_path(
    directory: Path, moment: Moment, used_names: set[str], guard: OutputGuard
) -> Path:
    """Return the first path for the clip of `moment` that is writable and not in `used_names`."""
    parts = (_sanitize_name_part(text) for text in (Path(moment.input).stem, moment.action))
    stem = "_".join([*filter(None, parts), f"{moment.start:07.2f}-{moment.end:07.2f}"])
    path, copy_number = directory / f"{stem}.mp4", 1
    kind = _get_output_kind(_get_content_id(moment))
    while path.name.casefold() in used_names or (
        os.path.lexists(path) and guard.find_error(path, kind)
    ):
        copy_number += 1
        path = directory / f"{stem}_{copy_number}.mp4"
    return path


def _sanitize_name_part(text: str) -> str:
    encoding = sys.getfilesystemencoding()
    encoded = _UNSAFE_NAME_CHARACTERS.sub("-", text).encode(encoding, "ignore")
    return encoded[:_MAX_NAME_PART_BYTES].decode(encoding, "ignore").strip("-")
