"""Skipping the decoding of frames that no step samples and no other frame references."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

import av

from mqcli.video.timestamps import get_packet_seconds

_LOOKAHEAD_PACKETS = 8  # about the largest distance between decode order and display order
_TOLERANCE_SECONDS = 1e-4


def skip_unsampled_frames(
    packets: Iterator[av.Packet[Any]],
    stream: av.VideoStream,
    origin_seconds: float,
    step_seconds: float,
) -> Iterator[av.Packet[Any]]:
    """Yield the `packets` of `stream` that sampling at the midpoint of each step may need.

    Unsampled packets of an intra-only codec are dropped. For H.264 this sets the decoder's
    `skip_frame` for each packet, so the caller must decode a packet before it takes the next.

    Args:
        packets: In decode order, with reliable PTS values.
        origin_seconds: The stream time at which step 0 starts.
    """
    context = stream.codec_context
    is_intra_only = context.codec.intra_only
    # HEVC's "non-reference" frames can be referenced from another temporal layer.
    if not is_intra_only and context.codec.canonical_name != "h264":
        yield from packets
        return

    pending = deque[tuple["av.Packet[Any]", float]]()
    neighbor_starts = deque[float](maxlen=2 * _LOOKAHEAD_PACKETS)
    for incoming in chain(packets, repeat(None, _LOOKAHEAD_PACKETS)):
        if incoming is not None:
            stream_seconds = math.nan if incoming.is_discard else get_packet_seconds(incoming)
            pending.append((incoming, stream_seconds - origin_seconds))
            neighbor_starts.append(stream_seconds - origin_seconds)
        if pending and (incoming is None or len(pending) > _LOOKAHEAD_PACKETS):
            packet, start = pending.popleft()
            next_midpoint = start + (step_seconds / 2 - start + _TOLERANCE_SECONDS) % step_seconds
            is_unsampled = any(
                start < neighbor_start < next_midpoint - 2 * _TOLERANCE_SECONDS
                for neighbor_start in neighbor_starts
            )
            if not is_intra_only:
                context.skip_frame = "NONREF" if is_unsampled else "DEFAULT"
            if not (is_intra_only and is_unsampled):
                yield packet
    context.skip_frame = "DEFAULT"
