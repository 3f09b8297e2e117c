"""Detection of data that a demuxer skips, or never reaches, without raising an error."""

import math
from typing import Any

import av
from av.container import InputContainer

from mqcli.video.container import MATROSKA_FORMAT
from mqcli.video.structure import Completeness
from mqcli.video.timestamps import get_packet_seconds

# Their demuxers silently resynchronise after bytes that they cannot parse.
_RESYNCING_FORMATS = {MATROSKA_FORMAT, "asf", "flv", "mpeg", "mpegts", "mxf", "nut", "ogg", "rm"}
# Upper bound of the container's own bytes between two packets.
_MAX_OVERHEAD_BYTES, _MAX_OVERHEAD_RATIO = 4096, 0.1
# A timestamp gap must exceed both to count as a loss.
_MIN_GAP_SECONDS, _MIN_GAP_FRAMES = 0.5, 3
_MAX_REORDER_SECONDS = 1.0
_CONTINUITY_ERROR_WINDOW_PACKETS = 32
_TRUNCATION_TOLERANCE_SECONDS = 1.5
# The unread bytes at the end of an MPEG-TS file must exceed both to be reported.
_MAX_TRAILING_BYTES, _MAX_TRAILING_RATIO = 2**16, 0.02


class PacketLossDetector:
    """Tracks the timestamps and byte offsets of the packets of one sequential read.

    Times are stream times, as from `get_packet_seconds`, unless a parameter says otherwise.
    """

    def __init__(self, container: InputContainer) -> None:
        self._is_resyncing_format = container.format.name in _RESYNCING_FORMATS
        self._is_mpegts = container.format.name == "mpegts"
        self._file_bytes = container.size or 0
        self._packets_since_continuity_error = math.inf
        self._start_seconds = self._end_seconds = (container.start_time or 0) / av.time_base
        self._is_last_packet_partial: dict[int, bool] = {}  # by stream index
        self.last_packet = range(0)  # the byte offsets of the packet that ends furthest
        # Since `_previous_seconds`: how far the file offset advanced, and the packets' total size.
        self._advanced_bytes = self._payload_bytes = 0
        self._previous_seconds = self._previous_gap_seconds = math.nan

    def add_packet(self, packet: av.Packet[Any]) -> None:
        """Account for the next `packet` of any stream."""
        if (end_seconds := get_packet_seconds(packet, at_end=True)) > self._end_seconds:
            self._end_seconds = end_seconds
        self._payload_bytes += packet.size
        self._packets_since_continuity_error += 1
        if packet.size:
            self._is_last_packet_partial[packet.stream_index] = packet.is_corrupt
        if packet.is_corrupt:
            self._packets_since_continuity_error = 0
        if packet.pos is not None and packet.pos + packet.size > self.last_packet.stop:
            previous_offset = self.last_packet.stop or packet.pos
            self.last_packet = range(packet.pos, packet.pos + packet.size)
            self._advanced_bytes += self.last_packet.stop - previous_offset

    def detect_loss(self, packet: av.Packet[Any]) -> float | None:
        """Return the time at which a loss before `packet` starts, or None if there is no loss.

        Call this after `add_packet` for every packet of the decoded stream. A loss skips both
        time and bytes, whereas a paused recording skips only time.
        """
        seconds = get_packet_seconds(packet)
        # A frame that starts inside a PES packet has no offset, so the next one shows the loss.
        if not self._is_resyncing_format or math.isnan(seconds) or packet.pos is None:
            return None
        gap_start_seconds, gap_seconds = self._previous_seconds, seconds - self._previous_seconds
        min_gap_seconds = max(_MIN_GAP_SECONDS, _MIN_GAP_FRAMES * self._previous_gap_seconds)
        max_expected_bytes = _MAX_OVERHEAD_BYTES + (1 + _MAX_OVERHEAD_RATIO) * self._payload_bytes
        is_loss = gap_seconds > min_gap_seconds and self._advanced_bytes > max_expected_bytes
        if self._is_mpegts:
            # Null packets fill its pauses with bytes, but only a loss breaks the continuity count.
            is_loss &= self._packets_since_continuity_error <= _CONTINUITY_ERROR_WINDOW_PACKETS
        is_reordered = -_MAX_REORDER_SECONDS <= gap_seconds <= 0
        if not is_reordered:
            self._previous_seconds, self._previous_gap_seconds = seconds, gap_seconds
            self._advanced_bytes = self._payload_bytes = 0
        return gap_start_seconds if is_loss else None

    def describe_truncation(
        self, read_seconds: float, header_seconds: float | None, completeness: Completeness
    ) -> str | None:
        """Return the text for `CorruptionReport.truncation`, once every packet has been added.

        Args:
            read_seconds: The playback time at which the last frame ends.
            header_seconds: The duration that the file states, if any.
            completeness: Unless it is UNKNOWN, it overrules `header_seconds`, which can be wrong.
        """
        if completeness is Completeness.COMPLETE:
            return None
        description = f"cut off after {read_seconds:.1f} s"
        end_seconds = max(self._end_seconds - self._start_seconds, read_seconds)
        if end_seconds < (header_seconds or 0) - _TRUNCATION_TOLERANCE_SECONDS:
            return f"{description} of {header_seconds:.1f} s"
        trailing_bytes = self._file_bytes - self.last_packet.stop
        max_trailing_bytes = max(_MAX_TRAILING_BYTES, _MAX_TRAILING_RATIO * self._file_bytes)
        if self._is_mpegts and trailing_bytes > max_trailing_bytes:
            fraction = f"{trailing_bytes / self._file_bytes:.0%} of the file"
            return f"after {read_seconds:.1f} s, {fraction} is damaged or is another recording"
        if completeness is Completeness.TRUNCATED or any(self._is_last_packet_partial.values()):
            return description
        return None
