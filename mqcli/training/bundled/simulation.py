"""Synthetic tracks, for the kinds of footage that the licensed data sets lack.

Every track draws its own noise levels, so that the detector cannot rely on any one of them.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import expit

from mqcli.training.bundled.tracks import Track, sample_log_uniform
from mqcli.utils.arrays import FloatArray, normalize_l2

_FEATURE_DIM = 48  # enough for random vectors to be nearly orthogonal


class _Scene(NamedTuple):
    features: FloatArray  # (steps, _FEATURE_DIM)
    similarity: FloatArray  # (steps,)
    is_positive: NDArray[np.bool_]  # (steps,)


def simulate_scenes(rng: Generator, step_count: int) -> Track:
    """Return scenes that are cut into shots, or one uncut scene with several activities.

    The action fills some scenes, fills parts of others, and is absent from the rest.
    """
    is_edited = rng.random() < (0.85 if step_count > 100 else 0.3)
    if is_edited:
        median = rng.uniform(10, 20) if rng.random() < 0.6 else sample_log_uniform(rng, 4, 120)
        lengths = _split_steps(rng, step_count, min(median, step_count / 3), rng.uniform(0.3, 0.7))
    else:
        lengths = np.array([step_count])
    baseline = rng.normal(0.4, 0.55)
    # Usually the action is in one scene or none, but it may be the subject of the video.
    presence = min(0.8 / len(lengths), 0.85) if rng.random() < 0.92 else rng.uniform(0.1, 0.85)
    hard_negatives = rng.random(len(lengths)) < 0.4 * rng.random() ** 2
    scenes = [
        _simulate_scene(rng, n, baseline + is_hard * 1.1, rng.random() < presence, is_edited)
        for n, is_hard in zip(lengths, hard_negatives, strict=True)
    ]
    features, similarity, is_positive = (np.concatenate(part) for part in zip(*scenes, strict=True))
    features = normalize_l2(features * rng.uniform(0.75, 1.2) + _sample_directions(rng, 1))
    edges = np.flatnonzero(np.diff(is_positive, prepend=False, append=False)).reshape(-1, 2)
    jitter = rng.uniform(-0.4, 0.4, edges.shape) * (edges % step_count > 0)
    return Track(features, similarity, (edges + jitter).clip(0, step_count)).sample_frames(rng)


def simulate_fixed_camera(rng: Generator, step_count: int) -> Track:
    """Return an empty scene with events in it, of which none, some or all are the action."""
    is_long = rng.random() < 0.2  # such events may outlast the window
    duration = sample_log_uniform(rng, *((40, 600) if is_long else (3, 40)))
    gap = min(duration, 60) * sample_log_uniform(rng, 0.2, 3)
    sigma, height = rng.uniform(0.05, 0.6), sample_log_uniform(rng, 0.6, 3.2)
    presence = rng.choice([0, 0.3, 0.6, 1], p=[0.2, 0.2, 0.2, 0.4])
    negative_level, event_size = rng.uniform(-0.2, 0.55), sample_log_uniform(rng, 0.2, 0.9)
    action_direction, times = _sample_directions(rng, 1), np.arange(step_count) + 0.5
    features = _sample_directions(rng, 1) + rng.normal(0, 0.008, (step_count, _FEATURE_DIM))
    baseline = rng.normal(3.1 if presence else 2.4, 0.6) - height
    similarity = baseline + rng.normal(0, 0.06, step_count)
    segments, end = [], -rng.random() * (gap + duration) * (rng.random() < 0.7)
    while end < step_count:
        start = end + max(gap * rng.lognormal(0, sigma), 2)
        end = start + max(duration * rng.lognormal(0, sigma), 2)
        if is_positive := rng.random() < presence:
            segments.append((start, end))
        distances = np.array([times - start, end - times]) + rng.normal(0, 0.5, (2, 1))
        visibility = expit(distances / sample_log_uniform(rng, 0.1, 0.8)).prod(0)
        memory_steps = sample_log_uniform(rng, 1, 12 if is_long else 4)
        noise = _sample_noise(rng, step_count, _FEATURE_DIM + 1, memory_steps, white=1)
        level = rng.uniform(0.75, 1.2) if is_positive else rng.normal(negative_level, 0.12)
        similarity += visibility * height * (level + noise[:, 0] * rng.uniform(0.03, 0.2))
        appearance = 0.7 * is_positive * action_direction + 0.6 * _sample_directions(rng, 1)
        features += visibility[:, None] * event_size * (appearance + 0.07 * noise[:, 1:])
    track = Track(normalize_l2(features), similarity, np.reshape(segments, (-1, 2)))
    return track.crop(0, step_count).sample_frames(rng)


def _simulate_scene(
    rng: Generator, step_count: int, baseline: float, has_action: bool, is_edited: bool
) -> _Scene:
    fills_scene = has_action and (step_count < 6 or rng.random() < (0.92 if is_edited else 0.06))
    if fills_scene:
        level = rng.normal(2.9 if is_edited else 3.3, 0.8) + 0.3 * (baseline - 0.4)
    elif has_action:
        level = rng.normal(1.6, 0.7)  # the location and the people already match in part
    else:
        level = baseline + rng.normal(0 if is_edited else 0.4, 0.7)
    shot_steps = sample_log_uniform(rng, 3, 14) if is_edited and rng.random() < 0.5 else np.inf
    features, similarity = _simulate_shots(rng, step_count, level, shot_steps)
    if fills_scene or (is_edited and not has_action and step_count < 30):
        return _Scene(features, similarity, np.full(step_count, fills_scene))
    offsets = _simulate_activities(rng, step_count, has_action)
    return _Scene(features + offsets.features, similarity + offsets.similarity, offsets.is_positive)


def _simulate_shots(
    rng: Generator, step_count: int, level: float, shot_steps: float
) -> tuple[FloatArray, FloatArray]:
    lengths = _split_steps(rng, step_count, shot_steps, sigma=0.7)
    count = len(lengths)
    variances = rng.uniform(0.2, 0.85, (count, 1))  # of each shot's features about the scene's
    levels = level + rng.normal(0, 0.3, count) * (count > 1)
    # A cutaway belongs to the scene, but differs from it in features and in similarity.
    cutaways = (rng.random(count) < 0.3) & (np.arange(count) != rng.integers(count))
    levels[cutaways] += rng.uniform(0.3, 1) * (rng.normal(0.4, 0.9, cutaways.sum()) - level)
    variances[cutaways] = np.sqrt(variances[cutaways])
    means = np.sqrt(1 - variances) * _sample_directions(rng, 1)
    means += np.sqrt(variances) * _sample_directions(rng, count)
    noise = _sample_noise(rng, step_count, _FEATURE_DIM + 1, sample_log_uniform(rng, 1, 8), 1.5)
    noise *= sample_log_uniform(rng, 0.1, 0.55)
    features = 0.85 * means.repeat(lengths, axis=0) + noise[:, 1:] / np.sqrt(_FEATURE_DIM)
    return features, levels.repeat(lengths) + noise[:, 0] * rng.uniform(0.4, 1.2)


def _simulate_activities(rng: Generator, step_count: int, has_action: bool) -> _Scene:
    """Return gradual changes within a scene. Other activities move the similarity too."""
    is_brief = rng.random() < 0.25  # over in seconds, but clearly visible
    median = rng.uniform(12, 22) if rng.random() < 0.8 else sample_log_uniform(rng, 8, 100)
    median = rng.uniform(3, 9) if is_brief else median
    lengths = _split_steps(rng, step_count, min(median, step_count / 2.5), sigma=0.35)
    is_positive = rng.random(len(lengths)) < rng.choice([0, 0.2], p=[0.85, 0.15])
    is_positive[rng.integers(len(lengths))] = True
    is_positive &= has_action
    height = sample_log_uniform(rng, 1 if is_brief else 0.15, 2)
    values = np.column_stack(_sample_offsets(rng, is_positive, height)).repeat(lengths, axis=0)
    # The visual change is gradual, and lags or leads the annotated boundary.
    times = np.arange(step_count)
    lags = _sample_noise(rng, step_count, 1, memory_steps=12) * rng.uniform(0, min(4, median / 4))
    fade_steps = sample_log_uniform(rng, 0.3, 0.6 if is_brief else 2)
    kernel = np.exp(-np.abs(times[:, None] + lags - times) / fade_steps)
    values = kernel / kernel.sum(1, keepdims=True) @ values
    return _Scene(values[:, 1:], values[:, 0], is_positive.repeat(lengths))


def _sample_offsets(
    rng: Generator, is_positive: NDArray[np.bool_], height: float
) -> tuple[FloatArray, FloatArray]:
    """Return what each activity adds to its scene's similarity and features."""
    count = len(is_positive)
    # The objects of an action are often visible before and after it.
    is_adjacent = np.convolve(is_positive, [1, 0, 1])[1:-1] > 0
    partial = (rng.random(count) < np.where(is_adjacent, 0.5, 0.2)) * rng.uniform(0.3, 1, count)
    fractions = np.where(is_positive, rng.uniform(0.7, 1.3, count), partial * is_positive.any())
    levels = rng.normal(0, rng.uniform(0.05, 0.35), count) + height * fractions
    features = _sample_directions(rng, count) * sample_log_uniform(rng, 0.15, 0.5)
    features *= 0.7 + 0.4 * height
    if rng.random() < 0.5:  # the camera moves between locations, with a few activities in each
        locations = (rng.random(count) < 0.4).cumsum()
        has_action = np.bincount(locations, is_positive) > 0
        location_levels = rng.normal(0, 0.3, len(has_action)) + rng.random() * (has_action - 0.5)
        levels += location_levels[locations]
        features += _sample_directions(rng, len(has_action))[locations] * rng.uniform(0.2, 0.7)
    return levels, features


def _split_steps(rng: Generator, step_count: int, median: float, sigma: float) -> NDArray[np.int64]:
    """Return log-normal lengths that sum to `step_count`; the first may be truncated."""
    lengths = (median * rng.lognormal(0, sigma, step_count)).clip(1, 1e6)
    lengths[0] *= 1 if rng.random() < 0.5 else rng.uniform(0.2, 1)
    ends = np.unique(np.ceil(lengths.cumsum()).astype(np.int64))
    return np.diff(ends[ends < step_count - 1], prepend=0, append=step_count)


def _sample_noise(
    rng: Generator, step_count: int, dim: int, memory_steps: float, white: float = 0.0
) -> FloatArray:
    """Return (step_count, dim) noise of unit variance that is correlated in time."""
    lags = np.abs(np.arange(step_count)[:, None] - np.arange(step_count))
    kernel = (np.exp(-np.arange(step_count) / memory_steps))[lags] + white * (lags == 0)
    return normalize_l2(kernel) @ rng.standard_normal((step_count, dim))


def _sample_directions(rng: Generator, count: int) -> FloatArray:
    return normalize_l2(rng.standard_normal((count, _FEATURE_DIM)))
