"""Opening a container and selecting its video stream."""

import errno
import io
from collections.abc import Generator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import av
from av.container import InputContainer

from mqcli.errors import FileError
from mqcli.utils.limits import MAX_FRAME_SIDE_PX

# FFmpeg's names of three demuxers.
MP4_FORMAT, MATROSKA_FORMAT, AVI_FORMAT = "mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm", "avi"

# It bounds allocations. The margin lets `validate_frame_size` name the size of a frame that is
# just too large, whereas FFmpeg's own error is the same as for corrupt data.
_DECODER_OPTIONS = {"max_pixels": str(2 * MAX_FRAME_SIDE_PX**2)}
_OPEN_OPTIONS = {
    **_DECODER_OPTIONS,
    "protocol_whitelist": "none",  # so a playlist can open neither a URL nor another file
    "resync_size": str(2**31 - 1),  # by default, MPEG-TS fails after 64 KB of corrupt data
    "fflags": "+sortdts",  # AVI is then read by its index, so lost frames shift no timestamps
}
# FFmpeg also demuxes text files and still images as video.
_NON_VIDEO_FORMATS = {"tty", "bin", "xbin", "adf", "idf", "image2", "ico"}
_IMAGE_CODECS = {"mjpeg", "png", "bmp", "gif", "webp", "tiff"}
_DEFAULT_STREAM_BONUS_PIXELS = 5_000_000


class _TolerantSeekFile(io.FileIO):
    """A file whose `seek` returns -1 for an invalid offset, as FFmpeg expects.

    Demuxers try offsets that they read from corrupt data. PyAV would raise the OSError.
    It is only a fallback: PyAV discards a KeyboardInterrupt that is raised in a Python callback.
    """

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        try:
            return super().seek(offset, whence)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            return -1


@contextmanager
def open_container(path: Path, **options: str) -> Generator[InputContainer]:
    """Open `path` for demuxing. Raise a FileError if FFmpeg cannot parse it."""

    def open_with(file_class: type[io.FileIO]) -> InputContainer:
        file = resources.enter_context(file_class(path))
        try:
            return av.open(file, "r", options=_OPEN_OPTIONS | options)
        except av.FFmpegError as error:
            raise FileError(path, "not a video, or too corrupt to open") from error

    with ExitStack() as resources:
        try:
            container = open_with(io.FileIO)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            container = open_with(_TolerantSeekFile)
        yield resources.enter_context(container)


def list_video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Return the video streams of `container` that are not marked as cover art."""
    cover_art = av.stream.Disposition.attached_pic
    return [stream for stream in container.streams.video if not stream.disposition & cover_art]


def select_video_stream(path: Path, container: InputContainer) -> av.VideoStream:
    """Return the video stream of `container` that the `ffmpeg` program selects, but no cover art.

    Raises:
        FileError: `path` has no such stream, its codec is unsupported, or its frames are too large.
    """
    format_name = container.format.name
    if format_name in _NON_VIDEO_FORMATS or format_name.endswith("_pipe"):
        raise FileError(path, "not a video")
    if not (streams := list_video_streams(container)):
        cause = "has only audio, no video stream" if container.streams.audio else "not a video"
        raise FileError(path, cause)
    stream = max(streams, key=_rank_stream)
    if stream.codec_context is None:
        raise FileError(path, "the codec of its video stream is not supported")
    if stream.codec_context.name in _IMAGE_CODECS:
        # It may be cover art without that disposition. FFmpeg prefers a stream of many frames.
        best_stream = container.streams.best("video")
        if best_stream in streams:
            assert isinstance(best_stream, av.VideoStream)
            stream = best_stream if best_stream.codec_context else stream
    context = stream.codec_context
    context.options.update(_DECODER_OPTIONS)
    validate_frame_size(path, context.width, context.height)
    if not context.width:
        # Probing erases a size above `max_pixels`. Without decoders, it keeps the header's size.
        with open_container(path, codec_whitelist="none") as probe:
            for candidate in probe.streams.video:
                if candidate.index == stream.index and (header := candidate.codec_context):
                    validate_frame_size(path, header.width, header.height)
    return stream


def validate_frame_size(path: Path, width_px: int, height_px: int) -> None:
    """Raise a FileError that names `path` if `width_px` x `height_px` exceeds the size limit."""
    if width_px * height_px > MAX_FRAME_SIDE_PX**2:
        limit = f"the limit is the pixel count of {MAX_FRAME_SIDE_PX} x {MAX_FRAME_SIDE_PX}"
        raise FileError(path, f"its frames are {width_px} x {height_px}; {limit}")


def _rank_stream(stream: av.VideoStream) -> tuple[bool, int]:
    """Rank as `ffmpeg` does: by whether probing found packets, then by size and default flag."""
    if not (context := stream.codec_context):
        return False, -1
    is_default = bool(stream.disposition & av.stream.Disposition.default)
    score = context.width * context.height + is_default * _DEFAULT_STREAM_BONUS_PIXELS
    return stream.start_time is not None, score
