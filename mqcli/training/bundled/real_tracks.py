"""Training tracks that are cut from real footage."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mqcli.training.bundled.tracks import Track, concatenate_tracks, sample_log_uniform
from mqcli.utils.arrays import FloatArray, normalize_l2

_REDUCED_DIM = 192
_MAX_SVD_SAMPLES = 3000


class AnnotatedFeatures(NamedTuple):
    """One video."""

    features: FloatArray  # (steps, feature_dim)
    segments: Mapping[str, FloatArray]  # by query: (moments, 2), in steps


class TextTrackSampler:
    """Real similarity curves of text queries, repeated, joined and rescaled to any length."""

    def __init__(
        self, videos: Sequence[AnnotatedFeatures], curves: Sequence[Sequence[FloatArray]]
    ) -> None:
        """`curves` has one curve for each query of each of `videos`."""
        self._videos: list[dict[str, Track]] = []
        self._tracks_by_query = defaultdict(list)
        for video, features, video_curves in zip(videos, _reduce(videos), curves, strict=True):
            self._videos.append(tracks := {})
            for (query, segments), curve in zip(video.segments.items(), video_curves, strict=True):
                tracks[query] = Track(features, curve, segments)
                self._tracks_by_query[query].append(tracks[query])

    def __call__(self, rng: Generator, step_count: int) -> Track:
        """Return a random track of at most `step_count` steps."""
        tracks = self._videos[rng.integers(len(self._videos))]
        present = [query for query, track in tracks.items() if len(track.segments)]
        query = rng.choice(present if present and rng.random() < 0.7 else list(tracks))
        factor = sample_log_uniform(rng, *((0.7, 1.5) if rng.random() < 0.7 else (0.5, 5)))
        parts, others = [tracks[query]], self._tracks_by_query[query]
        if parts[0].step_count * factor < 0.7 * step_count:
            mode = rng.choice(["alternate", "loop", "mix"], p=[0.15, 0.25, 0.6])
            while sum(part.step_count for part in parts) * factor < step_count:
                if mode == "mix":
                    parts.insert(rng.integers(len(parts) + 1), others[rng.integers(len(others))])
                else:
                    parts.append(parts[-1].reverse() if mode == "alternate" else parts[-1])
        track = concatenate_tracks(parts).rescale(factor)
        return _crop_randomly(rng, track.reverse() if rng.random() < 0.15 else track, step_count)


class ExemplarTrackSampler:
    """Curves on features that have no text encoder: the query is the action in other videos."""

    def __init__(self, videos: Sequence[AnnotatedFeatures]) -> None:
        self._features = _reduce(videos)
        occurrences = defaultdict(list)
        for index, (video, features) in enumerate(zip(videos, self._features, strict=True)):
            for action, segments in video.segments.items():
                start, end = segments[0].astype(int)
                if start < len(features):
                    direction = features[start : end + 1].mean(0) - features.mean(0)
                    occurrences[action].append((index, segments, normalize_l2(direction)))
        self._cases = [
            (index, segments, np.stack([vector for n, _, vector in group if n != index]))
            for group in occurrences.values()
            if len(group) > 1
            for index, segments, _ in group
        ]

    def __call__(self, rng: Generator, step_count: int) -> Track:
        """Return a random track of at most `step_count` steps, sped up to shorten its moments."""
        index, segments, directions = self._cases[rng.integers(len(self._cases))]
        features = self._features[index]
        query = normalize_l2(rng.choice(directions, rng.integers(1, 6)).sum(0))
        if rng.random() < 0.25:  # a caption that fits only loosely
            noise = rng.normal(size=6) @ (rng.choice(features, 6) - features.mean(0))
            query = query + rng.uniform(0.5, 2) * normalize_l2(noise)
            std = sample_log_uniform(rng, 0.2, 0.6)
            length = min(sample_log_uniform(rng, 10, 30), step_count / 2)
        else:
            std = sample_log_uniform(rng, 0.4, 0.9)
            length = sample_log_uniform(rng, 3, np.clip(0.6 * step_count, 5, 60))
        curve = features @ query
        curve = (curve - np.median(curve)) / curve.std() * std + rng.normal(1.6, 0.6)
        factor = np.clip(length / np.diff(segments).mean(), 0.7 * step_count / len(curve), 3)
        track = Track(features, curve, segments).rescale(float(factor))
        if rng.random() < 0.25:
            return _crop_randomly(rng, track, step_count).sample_frames(rng)
        start = track.segments[0].mean() - rng.random() * step_count
        start = np.clip(start, 0, max(track.step_count - step_count, 0))
        return track.crop(int(start), step_count).sample_frames(rng)


def _crop_randomly(rng: Generator, track: Track, step_count: int) -> Track:
    return track.crop(int(rng.integers(max(track.step_count - step_count, 0) + 1)), step_count)


def _reduce(videos: Sequence[AnnotatedFeatures]) -> list[FloatArray]:
    """Project features onto their leading singular vectors, which nearly keeps their cosines."""
    features = [normalize_l2(video.features.astype(np.float32)) for video in videos]
    stacked = np.vstack(features)
    _, _, axes = np.linalg.svd(stacked[:: len(stacked) // _MAX_SVD_SAMPLES + 1], False)
    return [normalize_l2(video_features @ axes[:_REDUCED_DIM].T) for video_features in features]
