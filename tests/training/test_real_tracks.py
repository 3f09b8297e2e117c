"""Edits of training tracks keep the ground truth aligned with the similarity curve."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mqcli.training.bundled.real_tracks import (
    AnnotatedFeatures,
    ExemplarTrackSampler,
    TextTrackSampler,
)


def make_video(rng, start, end):
    """The first feature is 1 within the moment, and near 0 elsewhere."""
    features = rng.normal(0, 0.01, (80, 8)) + np.eye(8)[1]
    features[start:end, 0] = 1
    return AnnotatedFeatures(features, {"action": np.array([[start, end]], float)})


def get_mask(track, margin=0.0):
    centers = np.arange(track.step_count)[:, None] + 0.5
    starts, ends = track.segments.T
    return ((starts - margin < centers) & (centers < ends + margin)).any(1)


@given(seed=st.integers(0, 10**6), step_count=st.integers(2, 256))
def test_text_track_segments_match_similarity_curve(seed, step_count):
    rng = np.random.default_rng(seed)
    videos = [make_video(rng, 10, 30), make_video(rng, 60, 80)]
    sampler = TextTrackSampler(videos, [[video.features[:, 0]] for video in videos])
    track = sampler(rng, step_count)
    is_high = track.similarity > 0.5
    assert 0 < track.step_count <= step_count
    assert is_high[get_mask(track, margin=-1e-6)].all()
    # A moment that is mostly cropped has no segment.
    assert not (is_high & ~get_mask(track, margin=1e-6))[4:-4].any()


def test_exemplar_track_is_higher_inside_moments():
    rng = np.random.default_rng(0)
    sampler = ExemplarTrackSampler([make_video(rng, 10, 30), make_video(rng, 50, 60)])
    tracks = [sampler(rng, 60) for _ in range(100)]
    contrasts = [
        track.similarity[mask].mean() - track.similarity[~mask].mean()
        for track in tracks
        if 0 < (mask := get_mask(track)).mean() < 1
    ]
    assert len(contrasts) > 50
    assert np.mean(np.array(contrasts) > 0) > 0.85
