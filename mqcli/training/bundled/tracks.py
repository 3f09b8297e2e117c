"""One query over one video, and the edits that turn it into training samples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mqcli.backbones.registry import SIGLIP2_SAMPLER
from mqcli.backbones.sampling import get_middle_steps
from mqcli.utils.arrays import FloatArray

_MIN_VISIBLE_FRACTION, _MIN_VISIBLE_STEPS = 0.3, 4  # of a cropped moment; either keeps it


class Track(NamedTuple):
    """Times are in steps."""

    features: FloatArray  # (steps, any dimension), of unit length
    similarity: FloatArray  # (steps,), in the units of SimilarityScorer
    segments: FloatArray  # (moments, 2): the ground truth

    @property
    def step_count(self) -> int:
        return len(self.similarity)

    def reverse(self) -> Track:
        """Return the track played backwards."""
        segments = self.step_count - self.segments[::-1, ::-1]
        return Track(self.features[::-1], self.similarity[::-1], segments)

    def rescale(self, factor: float) -> Track:
        """Return the track at `factor` times its length."""
        step_count = max(round(self.step_count * factor), 1)
        factor = step_count / self.step_count
        indices = ((np.arange(step_count) + 0.5) / factor).astype(int)
        return Track(self.features[indices], self.similarity[indices], self.segments * factor)

    def crop(self, start: int, step_count: int) -> Track:
        """Return at most `step_count` steps from `start` on."""
        end = min(start + step_count, self.step_count)
        segments = self.segments.clip(start, end) - start
        min_lengths = (_MIN_VISIBLE_FRACTION * np.diff(self.segments)).clip(max=_MIN_VISIBLE_STEPS)
        is_visible = (np.diff(segments) >= min_lengths)[:, 0]
        return Track(self.features[start:end], self.similarity[start:end], segments[is_visible])

    def sample_frames(self, rng: Generator) -> Track:
        """Imitate extraction: runs of steps share a frame, and large changes tend to start one."""
        indices = _choose_frames(rng, self.features)
        return Track(self.features[indices], self.similarity[indices], self.segments)


def concatenate_tracks(tracks: Sequence[Track]) -> Track:
    """Join `tracks` end to end. Moments less than a step apart become one."""
    offsets = np.cumsum([0, *(track.step_count for track in tracks[:-1])])
    segments = np.vstack([track.segments + n for track, n in zip(tracks, offsets, strict=True)])
    merged: list[list[float]] = []
    for start, end in sorted(segments.tolist()):
        if merged and start - merged[-1][1] < 1:
            merged[-1][1] = max(end, merged[-1][1])
        else:
            merged.append([start, end])
    return Track(
        np.vstack([track.features for track in tracks]),
        np.concatenate([track.similarity for track in tracks]),
        np.reshape(merged, (-1, 2)),
    )


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a value from `low` to `high` whose logarithm is uniform."""
    return low * (high / low) ** rng.random()


def _choose_frames(rng: Generator, features: FloatArray) -> NDArray[np.int64]:
    step_count = len(features)
    if rng.random() < 0.25:  # one frame a second
        return np.arange(step_count) // 2 * 2
    distances = np.linalg.norm(np.diff(features, axis=0), axis=1)
    distances *= rng.lognormal(0, 0.2, step_count - 1)
    distances[rng.integers(4) :: 4] += 0.25  # static footage is sampled too
    batch_frames = SIGLIP2_SAMPLER.max_frames_per_batch
    frame_count = max(batch_frames, step_count * batch_frames // SIGLIP2_SAMPLER.batch_steps)
    starts = np.sort(np.argsort(-distances)[: frame_count - 1] + 1)
    run_lengths = np.diff(starts, prepend=0, append=step_count).astype(np.int64)
    return get_middle_steps(run_lengths).repeat(run_lengths)
