"""A video's features, and the timeline that converts between their steps and seconds."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mqcli.features.config import FeatureConfig
from mqcli.moments.moments import Moments
from mqcli.utils.arrays import FloatArray
from mqcli.utils.times import TimeRange


@dataclass(frozen=True)
class Timeline:
    """The piecewise-linear map between step indices, counted from 0, and a video's seconds.

    Steps last `step_seconds`, except that the first is clipped to `start_seconds`, and the last is
    clipped or extended to `end_seconds`.
    """

    step_count: int
    step_seconds: float
    start_seconds: float
    end_seconds: float
    first_step: float = 0  # the position of step 0 in the whole video

    def pool(self, group_size: int) -> Timeline:
        """Return the timeline of `pool_steps` with `group_size`."""
        return replace(
            self,
            step_count=math.ceil(self.step_count / group_size),
            step_seconds=self.step_seconds * group_size,
            first_step=self.first_step / group_size,
        )

    def get_edges_seconds(self) -> FloatArray:
        """Return the start of every step, followed by the end of the last."""
        starts = (self.first_step + np.arange(self.step_count)) * self.step_seconds
        return np.append(starts.clip(self.start_seconds, self.end_seconds), self.end_seconds)

    def to_seconds(self, moments: Moments) -> Moments:
        """Convert `moments` from steps to seconds, clipping them to the timeline."""
        edges = self.get_edges_seconds()
        return replace(moments, segments=np.interp(moments.segments, np.arange(len(edges)), edges))

    def to_steps(self, moments: Moments) -> Moments:
        """Convert `moments` from seconds to steps, clipping them to the timeline."""
        edges = self.get_edges_seconds()
        return replace(moments, segments=np.interp(moments.segments, edges, np.arange(len(edges))))


@dataclass(frozen=True)
class Features:
    """One embedding for each step of a video, or of a time range of it.

    Embedding i covers the steps from `first_step` + i to `first_step` + i + 1. All times count
    from the start of the video, so for a time range `duration_seconds` is its end.
    """

    embeddings: FloatArray  # (steps, feature_dim)
    config: FeatureConfig
    duration_seconds: float
    first_step: int = 0
    start_seconds: float = 0.0
    corruption: str | None = None  # describes the unreadable ranges of the video
    corrupt_ranges: tuple[tuple[float, float], ...] = ()  # in seconds; an end can be infinite
    # (steps, tiles, feature_dim), if frames were split into tiles. `embeddings` is their mean.
    tile_embeddings: FloatArray | None = None

    @property
    def timeline(self) -> Timeline:
        """The map between the indices of `embeddings` and seconds."""
        return Timeline(
            step_count=len(self.embeddings),
            step_seconds=self.config.step_seconds,
            start_seconds=self.start_seconds,
            end_seconds=self.duration_seconds,
            first_step=self.first_step,
        )

    def compute_intact_mask(self) -> NDArray[np.bool_]:
        """Return, for each step, whether it overlaps none of `corrupt_ranges`."""
        edges, is_intact = self.timeline.get_edges_seconds(), np.ones(len(self.embeddings), bool)
        for start, end in self.corrupt_ranges:
            is_intact &= (edges[1:] <= start) | (end <= edges[:-1])
        return is_intact

    def find_intact_spans(self) -> NDArray[np.intp]:
        """Return the start and exclusive end of each run of intact steps, as (spans, 2)."""
        is_boundary = np.diff(self.compute_intact_mask(), prepend=False, append=False)
        return np.flatnonzero(is_boundary).reshape(-1, 2)

    def split_into_intact_parts(self) -> list[Features]:
        """Return the features of each of `find_intact_spans`, with their times in the video."""
        if not self.corrupt_ranges:
            return [self]
        edges = self.timeline.get_edges_seconds().tolist()
        return [
            replace(
                self._slice_steps(start, end),
                duration_seconds=edges[end],
                start_seconds=edges[start],
            )
            for start, end in self.find_intact_spans().tolist()
        ]

    def slice_time_range(self, time_range: TimeRange) -> Features:
        """Return the steps that overlap `time_range`, which must start before the video ends."""
        step_seconds, offset = self.config.step_seconds, self.first_step
        end_seconds = min(time_range.end_seconds, self.duration_seconds)
        last_step = offset + len(self.embeddings) - 1
        first_step = min(int(time_range.start_seconds / step_seconds), last_step)
        end_step = max(math.ceil(end_seconds / step_seconds), first_step + 1)
        return replace(
            self._slice_steps(first_step - offset, end_step - offset),
            duration_seconds=end_seconds,
            start_seconds=time_range.start_seconds,
        )

    def slice_clip(self, start_seconds: float, end_seconds: float) -> Features:
        """Return an Ego4D clip's features. As in Ego4D's baseline, its first step starts at 0 s."""
        first_step = int(start_seconds / self.config.step_seconds)
        last_step = int(end_seconds / self.config.step_seconds)
        shift = first_step * self.config.step_seconds
        return replace(
            self._slice_steps(first_step, last_step + 1),
            duration_seconds=min(end_seconds, self.duration_seconds) - start_seconds,
            first_step=0,
            start_seconds=0.0,
            corrupt_ranges=tuple(
                (start - shift, end - shift) for start, end in self.corrupt_ranges
            ),
        )

    def _slice_steps(self, start: int, end: int) -> Features:
        tiles = self.tile_embeddings
        return replace(
            self,
            embeddings=self.embeddings[start:end],
            first_step=self.first_step + start,
            tile_embeddings=None if tiles is None else tiles[start:end],
        )
