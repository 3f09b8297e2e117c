"""Reading a video's audio as a gapless stream at a fixed sample rate and channel layout."""

from collections.abc import Iterator

import av
import numpy as np
from numpy.typing import NDArray

from mqcli.video.pyav import PyAvDecoder

# Drift up to this is not corrected: timestamps are rounded, and the resampler has a delay.
_MAX_DRIFT_MILLISECONDS = 10


class AudioReader:
    """Reads the main audio stream of `video` sequentially, from `start_seconds` on.

    Wherever the file has no audio, including after its end, the output is silence.

    Args:
        video: Must not be read by anything else, because it has one read position.
        sample_rate: Of the output, in Hz.
        layout: FFmpeg's name of the output's channel layout, such as "mono" or "stereo".
    """

    def __init__(
        self, video: PyAvDecoder, start_seconds: float, *, sample_rate: int, layout: str
    ) -> None:
        self._sample_rate, self._layout = sample_rate, layout
        self._channel_count = av.AudioLayout(layout).nb_channels
        self._chunks = self._iter_chunks(video, start_seconds)
        self._buffer = self._make_silence(0)  # (channels, samples)

    def read_samples(self, sample_count: int) -> av.AudioFrame:
        """Return the next `sample_count` samples as a planar float frame without a PTS."""
        while self._buffer.shape[1] < sample_count:
            chunk = next(self._chunks, self._make_silence(sample_count))
            self._buffer = np.hstack([self._buffer, chunk])
        samples, self._buffer = np.split(self._buffer, [sample_count], axis=1)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", self._layout)
        frame.sample_rate = self._sample_rate
        return frame

    def _iter_chunks(
        self, video: PyAvDecoder, start_seconds: float
    ) -> Iterator[NDArray[np.float32]]:
        """Yield contiguous chunks: a timestamp gap is filled with silence, an overlap trimmed."""
        rate, position = self._sample_rate, 0  # in samples since `start_seconds`
        max_drift = rate * _MAX_DRIFT_MILLISECONDS // 1000
        for chunk, seconds in self._resample_frames(video.iter_audio_from(start_seconds)):
            gap = round((seconds - start_seconds) * rate) - position
            if abs(gap) > max_drift or not position:
                for offset in range(0, gap, rate):  # a second at a time, to bound memory
                    yield self._make_silence(min(gap - offset, rate))
                position, chunk = position + max(gap, 0), chunk[:, max(-gap, 0) :]
            position += chunk.shape[1]
            yield chunk

    def _resample_frames(
        self, frames: Iterator[tuple[av.AudioFrame, float]]
    ) -> Iterator[tuple[NDArray[np.float32], float]]:
        input_format, resampler = None, None
        for frame, seconds in frames:
            # A broadcast can switch between stereo and surround; a resampler has one input format.
            frame_format = frame.format.name, frame.layout.name, frame.sample_rate
            if resampler is None or frame_format != input_format:
                # Integer output, because a float downmix is not normalised and would overshoot.
                resampler = av.AudioResampler("s16p", self._layout, self._sample_rate)
                input_format = frame_format
            frame.pts = None
            parts = [part.to_ndarray() / 2**15 for part in resampler.resample(frame)]
            yield np.hstack([self._make_silence(0), *parts]).astype(np.float32), seconds

    def _make_silence(self, sample_count: int) -> NDArray[np.float32]:
        return np.zeros((self._channel_count, sample_count), np.float32)
