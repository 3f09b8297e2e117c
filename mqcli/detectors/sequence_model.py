"""A hidden Markov model of a whole video: which class, if any, is active at each step.

Class index `class_count` is the background. A class has three states: two consecutive halves, which
make very short moments unlikely, and the gap after it, which keeps the order across a pause.
"""

from typing import NamedTuple

import numpy as np

from mqcli.utils.arrays import FloatArray

# A video's mean is half scene and half action when the video is this many moments long.
_CENTERING_MOMENT_COUNT = 2.0
_MIN_PROBABILITY = 1e-15  # a product of two does not underflow in float32
_MAX_LEAVING_PROBABILITY = 0.9
_TRUNCATION_PROBABILITY = 0.02  # that a video ends where no training video does


class SceneFilter(NamedTuple):
    """Most of a feature vector is the room and the person, which a moving average estimates."""

    window_steps: int
    max_weight: float  # below 1 if one class fills much of a video, and so shifts its mean
    moment_steps: float  # the estimate is the better, the more such moments it spans

    def remove_scene(self, values: FloatArray) -> FloatArray:
        """Return `values` (steps, channels) less the weighted moving average."""
        if len(values) <= self.window_steps:
            scene = values.mean(0)
        else:
            # Not scipy.ndimage, whose import would take longer than most queries.
            size = self.window_steps
            padded = np.pad(values, ((size // 2 + 1, (size - 1) // 2), (0, 0)), "symmetric")
            sums = padded.cumsum(0, np.float64)
            scene = ((sums[size:] - sums[:-size]) / size).astype(values.dtype)
        span = min(len(values), self.window_steps)
        reliability = span / (span + _CENTERING_MOMENT_COUNT * self.moment_steps)
        return values - self.max_weight * reliability * scene


def compute_trends(values: FloatArray) -> FloatArray:
    """Return the mean of the next two rows of `values` less that of the previous two."""
    padded = np.pad(values, ((2, 2), (0, 0)), "edge")
    return (padded[3:-1] + padded[4:] - padded[:-4] - padded[1:-3]) / 2


class SequenceModel(NamedTuple):
    """The parameters, which `fit_sequence_model` computes in closed form."""

    # (2, feature_dim, classes + 1): log-likelihoods from `remove_scene` and `compute_trends`.
    weights: FloatArray
    biases: FloatArray  # (classes + 1,)
    mean: FloatArray  # (feature_dim,): of the training features
    # (classes + 1, classes + 1): the next class. The background starts and ends a sequence.
    transitions: FloatArray
    duration_steps: FloatArray  # (classes + 1,): the mean length; for the background, of a gap
    gap_probability: FloatArray  # (): that a gap follows a moment
    scene_steps: FloatArray  # (): the length of the moving average that estimates the scene
    max_scene_weight: FloatArray  # (): see `SceneFilter`
    # (classes,): how far the posteriors apply, from 0 to 1. Simultaneous classes share one.
    exclusivity: FloatArray

    @staticmethod
    def get_shapes(feature_dim: int, class_count: int) -> dict[str, tuple[int, ...]]:
        """Return the shape of each field."""
        size = class_count + 1
        return {
            "weights": (2, feature_dim, size),
            "biases": (size,),
            "mean": (feature_dim,),
            "transitions": (size, size),
            "duration_steps": (size,),
            "gap_probability": (),
            "scene_steps": (),
            "max_scene_weight": (),
            "exclusivity": (class_count,),
        }

    def compute_posteriors(self, embeddings: FloatArray) -> FloatArray:
        """Return each class's probability at each step of `embeddings`: (steps, classes)."""
        # The filter is linear, so it can follow the projection, on far fewer channels.
        projections = embeddings @ self.weights - (self.mean @ self.weights)[:, None]
        moment_steps = float(self.duration_steps[:-1].mean())
        scene_filter = SceneFilter(
            int(self.scene_steps), float(self.max_scene_weight), moment_steps
        )
        levels, trends = scene_filter.remove_scene(projections[0]), compute_trends(projections[1])
        return self._run_forward_backward(levels + trends + self.biases)

    def _run_forward_backward(self, log_likelihoods: FloatArray) -> FloatArray:
        likelihoods = np.exp(log_likelihoods - log_likelihoods.max(1, keepdims=True))
        likelihoods = likelihoods.astype(np.float32).clip(min=_MIN_PROBABILITY)
        # (3, classes + 1): the probability of leaving each state in one step.
        rates = np.tile(2 / self.duration_steps, (3, 1))
        rates[2] = 1 / self.duration_steps[-1]
        rates = rates.clip(max=_MAX_LEAVING_PROBABILITY)
        # A state advances to the next one of its class, or exits to the first of any class.
        retention, advance, exits = 1 - rates, rates[:2].copy(), rates.copy()
        advance[1] *= self.gap_probability
        exits[:2] -= advance

        def apply_likelihoods(states: FloatArray, step_likelihoods: FloatArray) -> FloatArray:
            states[:2] *= step_likelihoods
            states[2] *= step_likelihoods[-1]
            return np.maximum(states / states.sum(), _MIN_PROBABILITY)

        posteriors = np.empty((len(likelihoods), *rates.shape), np.float32)
        states = np.zeros_like(rates)
        states[0] = self.transitions[-1]
        states[2, -1] = 1
        for step, step_likelihoods in enumerate(likelihoods):
            posteriors[step] = previous = apply_likelihoods(states, step_likelihoods)
            states = retention * previous
            states[1:] += advance * previous[:2]
            states[0] += (exits * previous).sum(0) @ self.transitions
        states = np.tile(self.transitions[:, -1] + _TRUNCATION_PROBABILITY, (3, 1))
        states[:, -1] = 1
        for step in reversed(range(len(likelihoods))):
            posteriors[step] *= states
            following = apply_likelihoods(states, likelihoods[step])
            states = retention * following + exits * (self.transitions @ following[0])
            states[:2] += advance * following[1:]
        return posteriors[:, :2, :-1].sum(1) / posteriors.sum((1, 2))[:, None]
