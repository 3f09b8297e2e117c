"""A Gaussian process classifier of one action's moments, with the text's score as its prior."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mqcli.feedback.descriptors import PIVOT_LOGIT, Descriptors, score_by_text
from mqcli.feedback.durations import DurationModel
from mqcli.feedback.reviewed import ReviewedSegments, stack_segments
from mqcli.moments.moments import Moments, compute_intersection
from mqcli.results import ActionDetections
from mqcli.search.steps import StepEmbeddings
from mqcli.utils.arrays import FloatArray, apply_sigmoid

_LOW_SCORE_PENALTY = 0.25  # for each logit that the text's score is below the default minimum
# In the likelihood. A flank is the time beside an accepted segment: a weak negative.
_VERDICT_WEIGHT, _FLANK_WEIGHT = 2.5, 1.0
_MIN_FLANK_SECONDS = 0.5
_MAX_OBSERVATIONS = 600  # fitting takes cubic time
_NEWTON_ITERATIONS = 10
_MIN_CURVATURE = 0.1  # damps Newton's steps where a verdict contradicts a confident prior
_PROPOSAL_ODDS = 0.5  # of a new segment, against one of the detector's with the same evidence
_MAX_SCORE = 0.999  # prints as less than the score of an accepted moment
_CHUNK_SIZE = 128  # the descriptors of this many segments stay in the CPU cache


class ReviewedVideo(NamedTuple):
    """One action in one video: what the text found, and the verdicts."""

    steps: StepEmbeddings
    detections: ActionDetections
    reviewed: ReviewedSegments


class ActionModel:
    """Learns a correction to the text's logit from the verdicts in `videos`, by MAP estimation.

    The correction fades with the distance from the reviewed segments, so few verdicts change
    little, and footage that resembles none of them keeps about the text's score.
    """

    def __init__(self, videos: Sequence[ReviewedVideo]) -> None:
        parts, labels, weights = zip(*map(_collect_observations, videos), strict=True)
        is_positive, weight = np.concatenate(labels), np.concatenate(weights)
        kept = _subsample_observations(is_positive, weight)
        self._observed = Descriptors.concatenate(list(parts)).select(kept)
        is_positive, weight = is_positive[kept], weight[kept]
        kernel = self._observed.compute_kernel(self._observed).astype(float)
        logits = prior = _compute_prior(self._observed)
        for _ in range(_NEWTON_ITERATIONS):
            scores = apply_sigmoid(logits)
            precisions = weight * (scores * (1 - scores)).clip(min=_MIN_CURVATURE)
            targets = logits - prior + weight * (is_positive - scores) / precisions
            self._coefficients = np.linalg.solve(kernel + np.diag(1 / precisions), targets)
            logits = prior + kernel @ self._coefficients
        self._step_weights = self._observed.compute_step_weights(self._coefficients)
        self._durations = DurationModel.fit(
            [
                (stack_segments(video.reviewed.accepted), video.detections.moments)
                for video in videos
            ]
        )

    def rescore(self, steps: StepEmbeddings, detections: ActionDetections) -> ActionDetections:
        """Return the text's `detections` in any video with new scores, and with added moments."""
        detected, added = detections.moments, stack_segments([])
        if self._durations:
            curve_sums = steps.sums @ self._step_weights[:, None]
            detected = self._durations.crop_moments(detected, steps, curve_sums)
            added = self._durations.propose_segments(steps, curve_sums)
        moments = Moments.concatenate([detected, score_by_text(added, detections.moments)])
        logits = np.zeros(len(moments))
        logits[len(detected) :] = np.log(_PROPOSAL_ODDS)
        for start in range(0, len(moments), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            logits[chunk] += self.predict_logits(Descriptors.compute(steps, moments[chunk]))
        scores = apply_sigmoid(logits).clip(max=_MAX_SCORE)
        ranked = replace(moments, scores=scores).sort_by_score()
        return ActionDetections(ranked, detections.timeline, detections.similarity)

    def predict_logits(self, descriptors: Descriptors) -> FloatArray:
        """Return the logit of each of `descriptors`. Rejections alone never raise one."""
        corrections = descriptors.compute_kernel(self._observed) @ self._coefficients
        logits = _compute_prior(descriptors) + corrections
        if not self._durations:
            return np.minimum(logits, descriptors.text_logits)
        return logits


def _collect_observations(video: ReviewedVideo) -> tuple[Descriptors, FloatArray, FloatArray]:
    """Return the descriptors, labels and weights of the reviewed segments and their flanks."""
    steps, detections, reviewed = video
    accepted, rejected = stack_segments(reviewed.accepted), stack_segments(reviewed.rejected)
    sample = accepted[:: len(accepted) // _MAX_OBSERVATIONS + 1]
    lengths = np.diff(sample)
    span = steps.timeline.start_seconds, steps.timeline.end_seconds
    flanks = np.vstack([sample - lengths, sample + lengths]).clip(*span)
    is_clear = compute_intersection(flanks, accepted).sum(1) < _MIN_FLANK_SECONDS
    flanks = flanks[is_clear & (np.diff(flanks)[:, 0] > _MIN_FLANK_SECONDS)]
    counts = [len(accepted), len(rejected), len(flanks)]
    moments = score_by_text(np.vstack([accepted, rejected, flanks]), detections.moments)
    return (
        Descriptors.compute(steps, moments),
        np.repeat([1.0, 0.0, 0.0], counts),
        np.repeat([_VERDICT_WEIGHT, _VERDICT_WEIGHT, _FLANK_WEIGHT], counts),
    )


def _subsample_observations(labels: FloatArray, weights: FloatArray) -> list[int]:
    """Return the indices of an even sample of each kind of observation."""
    kinds = np.where(labels, weights, -weights)
    kept: list[int] = []
    for kind in np.unique(kinds):
        indices = np.flatnonzero(kinds == kind)
        count = min(len(indices), _MAX_OBSERVATIONS // 3)
        kept += indices[np.arange(count) * len(indices) // count].tolist()
    return kept


def _compute_prior(descriptors: Descriptors) -> FloatArray:
    logits = descriptors.text_logits
    return logits - _LOW_SCORE_PENALTY * (PIVOT_LOGIT - logits).clip(min=0)
