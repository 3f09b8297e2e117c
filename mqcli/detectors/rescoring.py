"""The final moments of a trained detector, scored by a logistic regression. Times are in steps."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mqcli.detectors.config import RescoringWeights
from mqcli.detectors.text_prior import TextEvidence
from mqcli.moments.moments import Moments, compute_broadcast_tiou, stack_bounds
from mqcli.moments.nms import MIN_LENGTH_STEPS
from mqcli.moments.overlaps import find_overlapping_pairs
from mqcli.utils.arrays import FloatArray, apply_sigmoid

_RUN_THRESHOLDS = 2.0 ** -np.arange(1, 11)
_MAX_PEAK_RATIO = 3.0  # of a run's peak to its threshold, so each peak gives one or two runs
_FLANK_FRACTION = 0.5  # of a segment's length, on each side
# Added to the factors of a geometric mean, so that neither can make it zero.
_NETWORK_FLOOR, _POSTERIOR_FLOOR = 0.04, 0.001
_SUPPORT_EXPONENT = 0.7  # of the tIoU with a scored moment, whose boundaries are uncertain
_STRENGTH_FLOOR = 1e-4
_MAX_DUPLICATE_TIOU = 0.8


class Evidence(NamedTuple):
    """What a detector computes for one video, before rescoring."""

    moments: Moments  # of the network
    posteriors: FloatArray | None = None  # (steps, classes), if it has a sequence model
    text: TextEvidence | None = None  # only with `posteriors`
    exclusivity: FloatArray | None = None  # see `SequenceModel`; by default 1


class Predictors(NamedTuple):
    """The inputs of `RescoringWeights`, each (candidates,) and from 0 to about 1."""

    network: FloatArray
    sequence: FloatArray
    text: FloatArray
    text_share: FloatArray
    redundancy: FloatArray
    repetition: FloatArray

    def compute_strengths(self, weights: RescoringWeights) -> FloatArray:
        """Return the mean of the three sources of evidence."""
        share = weights.sequence_share
        learned = self.network ** (1 - share) * self.sequence**share
        return learned + self.text_share * (self.text - learned)

    def compute_logits(self, weights: RescoringWeights) -> FloatArray:
        """Return the log-odds that each candidate is a true moment."""
        logits = weights.slope * np.log(self.compute_strengths(weights) + _STRENGTH_FLOOR)
        penalties = weights.redundancy * self.redundancy + weights.repetition * self.repetition
        return logits + penalties + weights.bias


def rescore_moments(evidence: Evidence, weights: RescoringWeights) -> Moments:
    """Return the candidates of `evidence` by descending probability of being a true moment."""
    candidates, predictors = compute_predictors(evidence, weights)
    scores = apply_sigmoid(predictors.compute_logits(weights))
    return replace(candidates, scores=scores).sort_by_score()


def compute_predictors(evidence: Evidence, weights: RescoringWeights) -> tuple[Moments, Predictors]:
    """Return the candidates of `evidence` and their predictors.

    `weights` decide which of two overlapping candidates is the redundant one. Without a sequence
    model, the candidates are the network's moments, and any `weights` keep their order.
    """
    moments, posteriors, text, exclusivity = evidence
    if posteriors is None:
        scores, zeros = moments.scores, np.zeros(len(moments))
        return moments, Predictors(scores, scores, zeros, zeros, zeros, zeros)

    # The runs have a score of 0, so they support nothing.
    text_moments = text.moments if text else moments[:0]
    candidates = Moments.concatenate([moments, _find_runs(posteriors), text_moments])
    is_network = np.arange(len(candidates)) < len(moments)
    first, second = find_overlapping_pairs(candidates)
    bounds = stack_bounds(candidates.segments)
    tious = compute_broadcast_tiou(bounds[:, first], bounds[:, second])

    def compute_support(scores: FloatArray) -> FloatArray:
        np.maximum.at(scores, first, tious**_SUPPORT_EXPONENT * scores[second])
        return scores

    network = compute_support(candidates.scores * is_network) + _NETWORK_FLOOR
    sequence = _compute_agreement(candidates, posteriors) + _POSTERIOR_FLOOR
    if exclusivity is not None:
        sequence = network * (sequence / network) ** exclusivity[candidates.labels]
    predictors = Predictors(
        network=network,
        sequence=sequence,
        text=compute_support(candidates.scores * ~is_network),
        text_share=_compute_text_shares(candidates, text) if text else np.zeros(len(candidates)),
        redundancy=np.zeros(len(candidates)),
        repetition=np.ones(len(candidates)),
    )
    order = np.argsort(-predictors.compute_strengths(weights), kind="stable")
    ranks = order.argsort()
    outranked_tious, max_tious = tious * (ranks[second] < ranks[first]), np.zeros(len(candidates))
    np.maximum.at(max_tious, first, outranked_tious)
    lengths = bounds[2, first], bounds[2, second]
    intersections = outranked_tious / (1 + tious) * np.add(*lengths)
    np.maximum.at(predictors.redundancy, first, intersections / np.minimum(*lengths))
    predictors.repetition[order[np.unique(candidates.labels[order], return_index=True)[1]]] = 0

    is_distinct = max_tious <= _MAX_DUPLICATE_TIOU
    return candidates[is_distinct], Predictors(*(column[is_distinct] for column in predictors))


def _compute_text_shares(moments: Moments, text: TextEvidence) -> FloatArray:
    integrals = _integrate_curves(text.novelty[:, None], moments.segments, 0 * moments.labels)
    odds = text.odds[moments.labels] * integrals / (moments.ends - moments.starts)
    return odds / (1 + odds)


def _find_runs(posteriors: FloatArray) -> Moments:
    """Return the segments in which a class stays above about half of a peak, with a score of 0."""
    # Zeros around each class's curve separate the classes in one flat array.
    curves = np.pad(posteriors.T, ((0, 0), (1, 1)))
    flat, parts = curves.ravel(), []
    for threshold in _RUN_THRESHOLDS:
        crossings = np.flatnonzero(np.diff(flat >= threshold))
        peaks = np.maximum.reduceat(flat, crossings + 1)[::2]
        pairs = crossings.reshape(-1, 2)[peaks < _MAX_PEAK_RATIO * threshold]
        before, after = flat[pairs], flat[pairs + 1]
        labels, indices = np.divmod(pairs, curves.shape[1])
        segments = indices - 0.5 + (threshold - before) / (after - before)
        is_edge = indices == (0, len(posteriors))
        segments = np.where(is_edge, indices, segments)
        parts.append(Moments.from_segments(segments, 0, labels[:, 0]))
    runs = Moments.concatenate(parts)
    return runs[runs.ends - runs.starts >= MIN_LENGTH_STEPS]


def _compute_agreement(moments: Moments, posteriors: FloatArray) -> FloatArray:
    """Return the soft tIoU of each moment with its class's posterior, in and around it."""
    lengths = np.diff(moments.segments)
    extended = moments.segments + _FLANK_FRACTION * lengths * (-1, 1)
    inside, around = _integrate_curves(
        posteriors, np.stack([moments.segments, extended]), moments.labels
    )
    return inside / (lengths[:, 0] + around - inside)


def _integrate_curves(
    curves: FloatArray, segments: FloatArray, columns: NDArray[np.int64]
) -> FloatArray:
    """Sum one of the `columns` of `curves` over each of `segments` (..., moments, 2)."""
    sums = np.pad(curves.cumsum(0, np.float64), ((1, 0), (0, 0)))
    positions = segments.clip(0, len(curves))
    indices = positions.astype(int).clip(max=len(curves) - 1), columns[:, None]
    integrals = sums[indices] + (positions - indices[0]) * curves[indices]
    return np.diff(integrals)[..., 0].clip(min=0)
