"""The score of a moment in a search by text: its predictors, and their logistic regression."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mqcli.moments.moments import (
    Moments,
    compute_containment,
    compute_step_overlaps,
)
from mqcli.search.calibration import ScoreWeights
from mqcli.utils.arrays import FloatArray, apply_sigmoid

_MIN_STEP_OVERLAP = 0.25
# The detector's score is clipped to a function of the window's peak similarity, which bounds the
# scores of a window without running it. Below 2.6, 1 window in 100 reaches its limit.
_PEAK_SIMILARITIES, _MAX_DETECTOR_SCORES = (1.75, 2.6), (0.6, 0.85)


class ScoreInputs(NamedTuple):
    """The predictors of `ScoreWeights`, each (moments,)."""

    detector_logit: FloatArray
    peak_similarity: FloatArray
    redundancy: FloatArray  # from 0 to 1: overlap with a moment that the detector ranks higher
    log_word_count: FloatArray

    def predict_scores(self, weights: ScoreWeights) -> FloatArray:
        """Return each moment's score, from 0 to 1."""
        logits = np.sum([getattr(weights, name) * x for name, x in self._asdict().items()], axis=0)
        return apply_sigmoid(logits + weights.bias)


def compute_score_inputs(moments: Moments, similarity: FloatArray, word_count: int) -> ScoreInputs:
    """Return the predictors of `moments`, which come from `suppress_and_refine`."""
    overlaps = compute_step_overlaps(moments.segments, len(similarity))
    is_inside = overlaps >= overlaps.max(1, keepdims=True).clip(max=_MIN_STEP_OVERLAP)
    return ScoreInputs(
        _compute_logits(moments.scores, similarity.max(keepdims=True)),
        np.where(is_inside, similarity, -np.inf).max(1),
        _compute_redundancy(moments),
        np.full(len(moments), np.log(word_count)),
    )


def compute_upper_bounds(
    peaks: FloatArray,
    word_counts: NDArray[np.int64] | int,
    weights: ScoreWeights,
    detector_score: float = 1,
) -> FloatArray:
    """Return a score that no moment exceeds, for windows whose highest similarities are `peaks`.

    `detector_score` is the highest in those windows, if the detector has run.
    """
    ones = np.ones(len(peaks))
    logits = _compute_logits(ones * detector_score, peaks)
    log_word_counts = ones * np.log(word_counts)
    return ScoreInputs(logits, ones * peaks, 0 * ones, log_word_counts).predict_scores(weights)


def _compute_logits(detector_scores: FloatArray, window_peaks: FloatArray) -> FloatArray:
    limits = np.interp(window_peaks, _PEAK_SIMILARITIES, _MAX_DETECTOR_SCORES)
    clipped = np.minimum(detector_scores, limits)
    return np.log(clipped / (1 - clipped))


def _compute_redundancy(ranked: Moments) -> FloatArray:
    """Return the squared containment of each moment in or around a higher-ranked one."""
    overlaps = compute_containment(ranked.segments, ranked.segments)
    redundancy = np.zeros(len(ranked))
    for index in range(1, len(ranked)):
        # A redundant moment does not make others redundant: a separate one may lie inside it.
        redundancy[index] = (overlaps[index, :index] * (1 - redundancy[:index])).max() ** 2
    return redundancy
