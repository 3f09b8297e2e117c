"""Frame sampling: which frames of a video a backbone encodes.

Any change in the sampled pixels needs a new `FeatureConfig.sampling` name.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mqcli.backbones.base import ClipBatch
from mqcli.backbones.tiling import TileLayout, read_tile_layout
from mqcli.utils.arrays import FloatArray
from mqcli.video.changes import compute_cell_sums, has_changed
from mqcli.video.decoder import DecodeMode, VideoDecoder

SIDE_MULTIPLE_PX = 16  # a `FrameSampler` compares frames on a grid that must divide their side
_HISTOGRAM_WEIGHT = 0.3


@dataclass(frozen=True)
class FrameSampler:
    """One clip for each run of steps that look alike: for an image model, its middle frame."""

    step_seconds: float
    side_px: int
    batch_steps: int = 32
    batches_per_chunk: int = 4
    max_frames_per_batch: int = 12  # if it equals `batch_steps`, static frames are encoded too
    max_run_steps: int = 5  # longer runs are merged last
    decode_mode: DecodeMode = DecodeMode.SKIP_STATIC
    tile_layout: TileLayout | None = None
    clip_frames: int = 1
    frames_per_step: int = 1  # odd, so that one of them is in the middle of the step

    @property
    def batch_seconds(self) -> float:
        return self.batch_steps * self.step_seconds

    @property
    def tile_count(self) -> int:
        return self.tile_layout.tile_count if self.tile_layout else 1

    @property
    def repeat_period(self) -> int:
        return self.batches_per_chunk if self.max_frames_per_batch < self.batch_steps else 1

    def is_repeat(self, original: ClipBatch, batch: ClipBatch) -> bool:
        """Return whether both batches are static, and show the same."""
        if not len(original.pixels) == len(batch.pixels) == self.tile_count:
            return False
        sums = (compute_cell_sums(clips.pixels[:, 0]) for clips in (original, batch))
        return not any(map(has_changed, *sums, strict=True))

    def select_quality(self, quality: str) -> FrameSampler:
        """Return this sampler, which has the default quality, at `quality`."""
        if quality == "fast":
            mode = DecodeMode.KEY_FRAMES
            return replace(self, max_frames_per_batch=5, max_run_steps=10, decode_mode=mode)
        if quality == "best":
            mode = DecodeMode.EXACT
            return replace(self, max_frames_per_batch=self.batch_steps, decode_mode=mode)
        return self

    def adapt_to_video(self, path: Path) -> FrameSampler:
        """Return a sampler that splits frames into tiles if they are very wide or very tall."""
        return replace(self, tile_layout=read_tile_layout(path))

    def sample_batches(self, video: VideoDecoder, first_batch: int = 0) -> Iterator[ClipBatch]:
        """Yield a batch of clips for every `batch_steps` steps of `video`."""
        first_frame = first_batch * self._batch_frames
        if self.tile_layout:
            return self._sample_tiles(video, first_frame, self.tile_layout)
        batches = video.iter_batches(
            self._frame_seconds, self.side_px, self._batch_frames, first_frame, self.decode_mode
        )
        return (self._select_clips(frames.pixels) for frames in batches)

    @property
    def _frame_seconds(self) -> float:
        return self.step_seconds / self.frames_per_step

    @property
    def _batch_frames(self) -> int:
        return self.batch_steps * self.frames_per_step

    def _sample_tiles(
        self, video: VideoDecoder, first_frame: int, layout: TileLayout
    ) -> Iterator[ClipBatch]:
        """Each tile has its own runs, so a static tile costs one frame for each batch.

        No GOP is skipped, as an event in one tile is too small a part of the frame to be noticed.
        """
        frames = video.iter_batches(self._frame_seconds, None, 1, first_frame)
        tiles = (layout.split_frame(frame.pixels[0], self.side_px) for frame in frames)
        for steps in batched(tiles, self._batch_frames, strict=False):
            by_tile = (self._select_clips(np.stack(tile)) for tile in zip(*steps, strict=True))
            pixels, step_counts = zip(*by_tile, strict=True)
            yield ClipBatch(np.concatenate(pixels), np.concatenate(step_counts))

    def _select_clips(self, pixels: NDArray[np.uint8]) -> ClipBatch:
        """A clip spreads over its run, or over `clip_frames` consecutive frames around it."""
        stride, frame_count = self.frames_per_step, len(pixels)
        run_lengths = self._find_runs(pixels[min(stride // 2, frame_count - 1) :: stride])
        if self.clip_frames == 1:
            return ClipBatch(pixels[get_middle_steps(run_lengths), None], run_lengths)
        spans = np.maximum(stride * run_lengths, self.clip_frames).clip(max=frame_count)
        centers = stride * (run_lengths.cumsum() - run_lengths / 2)
        starts = (centers - spans / 2).clip(0, frame_count - spans)
        fractions = (np.arange(self.clip_frames) + 0.5) / self.clip_frames
        indices = (starts[:, None] + spans[:, None] * fractions).astype(np.intp)
        return ClipBatch(pixels[indices], run_lengths)

    def _find_runs(self, pixels: NDArray[np.uint8]) -> NDArray[np.int64]:
        """Return the lengths of the runs of steps, given the middle frame of each step."""
        if self.max_frames_per_batch >= self.batch_steps:
            return np.ones(len(pixels), np.int64)
        run_lengths = self._find_static_runs(pixels)
        if len(run_lengths) > self.max_frames_per_batch:
            run_lengths = self._merge_similar_runs(_compute_frame_descriptors(pixels), run_lengths)
        return run_lengths

    def _find_static_runs(self, pixels: NDArray[np.uint8]) -> NDArray[np.int64]:
        """Return the lengths of the runs of frames in which nothing changes."""
        starts, sums = [0], compute_cell_sums(pixels)
        for step in range(1, len(pixels)):
            if has_changed(sums[starts[-1]], sums[step]):
                starts.append(step)
        return np.diff(starts, append=len(pixels))

    def _merge_similar_runs(
        self, descriptors: FloatArray, lengths: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        """Merge the most similar adjacent runs first (Ward's method), which preserves cuts."""
        while len(lengths) > self.max_frames_per_batch:
            means = np.add.reduceat(descriptors, lengths.cumsum() - lengths) / lengths[:, None]
            merged = lengths[:-1] + lengths[1:]
            costs = np.square(np.diff(means, axis=0)).sum(1) * lengths[:-1] * lengths[1:] / merged
            best = np.lexsort((merged, costs, merged > self.max_run_steps))[0]
            lengths = np.concatenate([lengths[:best], merged[[best]], lengths[best + 2 :]])
        return lengths


@dataclass(frozen=True)
class SlidingClipSampler:
    """For video models: one centre-cropped clip for each step, at a fixed frame rate."""

    frames_per_second: int
    clip_frames: int
    stride_frames: int
    side_px: int
    batches_per_chunk: int = 8

    @property
    def batch_steps(self) -> int:
        return 1

    @property
    def batch_seconds(self) -> float:
        return self.stride_frames / self.frames_per_second

    @property
    def tile_count(self) -> int:
        return 1

    @property
    def repeat_period(self) -> int:
        return 1

    def is_repeat(self, original: ClipBatch, batch: ClipBatch) -> bool:
        """Return False: Ego4D's extractor encodes every clip."""
        return False

    def adapt_to_video(self, path: Path) -> SlidingClipSampler:
        """Return this sampler: weights trained on Ego4D's features expect the centre crop."""
        return self

    def sample_batches(self, video: VideoDecoder, first_batch: int = 0) -> Iterator[ClipBatch]:
        """Yield a batch of one clip for every `stride_frames` frames of `video`.

        The last clip is shifted back to end with the video, or else padded with the last frame.
        """
        frames = deque[NDArray[np.uint8]](maxlen=self.clip_frames)
        missing_count, step_counts = self.clip_frames, np.ones(1, np.int64)
        first_frame = first_batch * self.stride_frames
        for batch in video.iter_batches(1 / self.frames_per_second, None, 1, first_frame):
            frames.append(_resize_and_crop(batch.pixels, self.side_px))
            missing_count -= 1
            if not missing_count:
                yield ClipBatch(np.stack(frames)[None], step_counts)
                missing_count = self.stride_frames
        if frames and (len(frames) < self.clip_frames or missing_count != self.stride_frames):
            padding = [frames[-1]] * (self.clip_frames - len(frames))
            yield ClipBatch(np.stack([*frames, *padding])[None], step_counts)


def get_middle_steps(run_lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the index of the middle step of each of consecutive runs."""
    return run_lengths.cumsum() - (run_lengths + 1) // 2


def _compute_frame_descriptors(pixels: NDArray[np.uint8]) -> FloatArray:
    """Return a 4 x 4 thumbnail and a 64-bin colour histogram of each frame, as one vector."""
    subsampled = pixels[:, 2::4, 2::4]
    frame_count, side = subsampled.shape[:2]
    bands = subsampled.reshape(frame_count, 4, side // 4, -1).sum(2, dtype=np.int32)
    sums = bands.reshape(frame_count, 16, side // 4, 3).sum(2).reshape(frame_count, -1)
    thumbnails = sums / (side // 4) ** 2 / 255 / np.sqrt(sums.shape[1])
    red, green, blue = (subsampled.reshape(frame_count, -1, 3) >> 6).transpose(2, 0, 1)
    bins = 16 * red + 4 * green + blue
    histograms = np.stack([np.bincount(frame, minlength=64) for frame in bins]) / side**2
    return np.hstack([thumbnails, _HISTOGRAM_WEIGHT * np.sqrt(histograms)])


def _resize_and_crop(pixels: NDArray[np.uint8], side_px: int) -> NDArray[np.uint8]:
    """(1, height, width, RGB) -> (side_px, side_px, RGB), with Ego4D's filter and rounding."""
    import torch

    size = [int(side / min(pixels.shape[1:3]) * side_px) for side in pixels.shape[1:3]]
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(images, size, mode="bilinear")
    top, left = (round((side - side_px) / 2) for side in size)
    return resized[0, :, top : top + side_px, left : left + side_px].permute(1, 2, 0).numpy()
