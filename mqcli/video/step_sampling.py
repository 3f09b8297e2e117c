"""Resampling of decoded frames at a fixed step, which every decoder uses for `iter_batches`."""

from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import av

from mqcli.errors import FileError
from mqcli.utils.filesystem import wrap_os_errors
from mqcli.video.decoder import FrameBatch
from mqcli.video.transforms import FrameConverter, Pixels

NO_FRAME_CAUSE = "no frame of the video can be decoded"


class TimedFrame(NamedTuple):
    """A frame that is displayed from the end of the previous frame until `end_seconds`."""

    load_frame: Callable[[], av.VideoFrame]  # lazy, so that only sampled frames need decoding
    end_seconds: float


def sample_step_batches(
    path: Path,
    frames: Iterable[TimedFrame],
    converter: FrameConverter,
    step_seconds: float,
    side_px: int | None,
    batch_frames: int,
    first_step: int,
) -> Iterator[FrameBatch]:
    """Implement `VideoDecoder.iter_batches`, whose parameters and errors this shares.

    Args:
        path: The file that errors name.
        frames: In display order, starting no later than the midpoint of `first_step`.
        converter: Converts each sampled frame to RGB, once.
    """

    def iter_samples() -> Iterator[tuple[Pixels, float]]:
        step, frame = first_step, None
        for frame in frames:
            pixels = None
            while (sample_seconds := (step + 0.5) * step_seconds) < frame.end_seconds:
                if pixels is None:
                    pixels = converter.convert_to_rgb(frame.load_frame(), side_px)
                yield pixels, sample_seconds
                step += 1
        if frame is None:
            raise FileError(path, NO_FRAME_CAUSE)
        if step == 0:  # the video is shorter than half a step
            yield converter.convert_to_rgb(frame.load_frame(), side_px), 0.0

    with wrap_os_errors(path):
        yield from map(FrameBatch.from_frames, batched(iter_samples(), batch_frames, strict=False))
