"""Conversion between stream time, which a file's timestamps give, and playback time."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer

from mqcli.errors import FileError
from mqcli.utils.limits import MAX_DURATION_SECONDS
from mqcli.video.container import AVI_FORMAT, MATROSKA_FORMAT
from mqcli.video.corruption import CorruptionReport

_DEFAULT_FRAME_RATE = 25
# A larger jump between consecutive frames is a discontinuity.
_MAX_BACKWARD_JUMP_SECONDS, _MAX_FORWARD_JUMP_SECONDS = 1.0, 10.0
# Their duration usually counts from timestamp 0, but with some muxers from the first frame.
_END_TIME_FORMATS = {MATROSKA_FORMAT, "flv", "nut", "asf"}
_AVI_PLACEHOLDER_FRAME_COUNT = 2**30  # in the header of a file that FFmpeg wrote to a pipe
_MAX_NEGLIGIBLE_START_SECONDS = 0.1
_MAX_CHECKED_FILE_BYTES = 2**28


def get_packet_seconds(packet: av.Packet[Any], *, at_end: bool = False) -> float:
    """Return the stream time at which `packet` starts, or ends if `at_end`; NaN without a PTS."""
    if packet.pts is None or not (time_base := packet.time_base):
        return math.nan
    timestamp = packet.pts + at_end * (packet.duration or 0)
    return timestamp * time_base.numerator / time_base.denominator


def _get_declared_seconds(container: InputContainer, stream: av.VideoStream) -> float | None:
    """Return the duration from the first frame on, unless FFmpeg could only guess it."""
    if container.format.name == AVI_FORMAT:
        # FFmpeg scales the duration by the file's size, but not the header's frame count.
        is_known = 0 < stream.frames < _AVI_PLACEHOLDER_FRAME_COUNT
        return float(stream.frames * stream.time_base) if is_known else None
    duration, start = container.duration or 0, container.start_time or 0
    if duration <= 0 or container.duration_estimation_method == "bitrate":
        return None
    if container.format.name in _END_TIME_FORMATS and 0 < start < duration:
        duration -= start
    return duration / av.time_base


class TimestampNormalizer:
    """Maps a file's timestamps to playback time, which starts at 0 and has no discontinuities.

    Attributes:
        origin_seconds: The stream time of playback time 0. Each discontinuity shifts it.
        read_seconds: The playback time at which the frames read so far end.
        declared_seconds: The duration that is known without reading the packets, if any.
        header_seconds: `declared_seconds`, unless that is derived from the last packets.
        is_duration_reliable: Whether `declared_seconds` can be shown without a check.
        allows_discontinuities: Whether the format's timestamps may jump, as in MPEG-TS.
        is_avi: AVI stores no PTS, and with B-frames FFmpeg's estimates are out of order.
    """

    def __init__(self, path: Path, container: InputContainer, stream: av.VideoStream) -> None:
        self._path = path
        self.read_seconds = 0.0
        self.origin_seconds = (container.start_time or 0) / av.time_base
        # FFmpeg guesses too low a rate if only some frames have timestamps, as in MPEG-PS.
        is_confirmed = stream.average_rate and stream.average_rate == stream.codec_context.framerate
        frame_rate = stream.average_rate if is_confirmed else stream.guessed_rate
        self.frames_per_second = float(frame_rate or _DEFAULT_FRAME_RATE)
        self.allows_discontinuities = bool(
            container.format.flags & av.format.Flags.ts_discont.value
        )
        self.is_avi = container.format.name == AVI_FORMAT
        self.declared_seconds = _get_declared_seconds(container, stream)
        is_derived = container.duration_estimation_method == "pts"
        self.header_seconds = None if is_derived else self.declared_seconds
        if is_derived:  # it is wrong after a discontinuity, but a check has to read the whole file
            is_reliable = (container.size or 0) > _MAX_CHECKED_FILE_BYTES
        else:  # muxers differ on whether it includes the start time
            is_reliable = self.origin_seconds < _MAX_NEGLIGIBLE_START_SECONDS
        self.is_duration_reliable = is_reliable and bool(self.declared_seconds)

    def get_seek_timestamp(self, seconds: float) -> int:
        """Return the argument of `InputContainer.seek` for the playback time `seconds`."""
        return int((self.origin_seconds + seconds) * av.time_base)

    def get_frame_seconds(
        self, frame: av.VideoFrame | av.AudioFrame | av.Packet[Any]
    ) -> float | None:
        """Return the playback time at which `frame` starts, or None if it has no timestamp."""
        timestamp = frame.dts if self.is_avi and isinstance(frame, av.VideoFrame) else frame.pts
        if timestamp is None or not (time_base := frame.time_base):
            return None
        return timestamp * time_base.numerator / time_base.denominator - self.origin_seconds

    def assign_timestamps[Frame: (av.VideoFrame, av.AudioFrame, av.Packet[Any])](
        self, frames: Iterable[Frame], corruption: CorruptionReport
    ) -> Iterator[tuple[Frame, float]]:
        """Yield each of `frames` with its playback start time, and advance `read_seconds`.

        A late frame that lies in a range of `corruption` is dropped.

        Raises:
            FileError: The playback time exceeds MAX_DURATION_SECONDS.
        """
        for index, frame in enumerate(frames):
            seconds = self.get_frame_seconds(frame)
            start = self.read_seconds if seconds is None else seconds
            jump = start - self.read_seconds
            if jump < -_MAX_BACKWARD_JUMP_SECONDS and corruption.overlaps_range(start, start + 1):
                continue  # it precedes the corrupt data, and was held in the reorder buffer
            is_signal_loss = jump > 0 and start < (self.declared_seconds or 0)
            is_continuous = -_MAX_BACKWARD_JUMP_SECONDS < jump < _MAX_FORWARD_JUMP_SECONDS
            if self.allows_discontinuities and index and not (is_continuous or is_signal_loss):
                # Concatenated MPEG-TS files restart their timestamps; players show no gap.
                self.origin_seconds, start = self.origin_seconds + jump, self.read_seconds
            duration = (frame.duration or 0) * float(frame.time_base or 0)
            duration = duration or 1 / self.frames_per_second
            self.read_seconds = max(self.read_seconds, start + duration)
            if self.read_seconds > MAX_DURATION_SECONDS:
                limit = f"the limit of {MAX_DURATION_SECONDS / (24 * 3600):g} days"
                raise FileError(self._path, f"a timestamp of {start:.0f} s exceeds {limit}")
            yield frame, start
