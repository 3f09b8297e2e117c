"""Fitting `RescoringWeights` on videos that the detector has not been trained on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from mqcli.detectors.config import RescoringWeights
from mqcli.detectors.rescoring import Evidence, Predictors, compute_predictors
from mqcli.evaluation.average_precision import match_greedily
from mqcli.moments.moments import Moments, compute_tiou
from mqcli.utils.arrays import FloatArray

# The means of the Gaussian prior, fitted on several small data sets.
PRIOR_WEIGHTS = RescoringWeights(0.45, 1.45, -3.1, -0.3, 1.7)
NETWORK_PRIOR_WEIGHTS = RescoringWeights(0.0, 1.4, 0.0, 0.0, 1.3)  # without a sequence model
_PRIOR_STDS = np.array(RescoringWeights(0.08, 0.25, 0.6, 0.4, 0.4))
# More evidence never lowers a score, and a duplicate never gains.
_BOUNDS = [(0, 1), (0.5, None), (None, 0), (None, 0), (None, None)]
_HIT_TIOUS = (0.3, 0.5)
_FIT_ITERATIONS = 2  # redundancy depends on the weights


class CalibrationCase(NamedTuple):
    """One held-out video."""

    evidence: Evidence
    ground_truth: Moments
    label_mask: NDArray[np.bool_] | None = None  # see `LabeledVideo`


def fit_rescoring_weights(
    cases: Sequence[CalibrationCase], prior: RescoringWeights
) -> RescoringWeights:
    """Return the most probable weights for `cases`, under a Gaussian around `prior`."""
    weights = prior
    for _ in range(_FIT_ITERATIONS):
        table = np.hstack([_label_candidates(case, weights) for case in cases])
        weights = _minimize_cross_entropy(Predictors(*table[:-1]), table[-1], prior)
    return weights


def _label_candidates(case: CalibrationCase, weights: RescoringWeights) -> FloatArray:
    """Return a row for each predictor, then the fraction of `_HIT_TIOUS` with a hit."""
    evidence, ground_truth, label_mask = case
    candidates, predictors = compute_predictors(evidence, weights)
    order = np.argsort(-predictors.compute_logits(weights), kind="stable")
    targets = np.zeros(len(candidates))
    for label in np.unique(ground_truth.labels):
        indices = order[candidates.labels[order] == label]
        true_segments = ground_truth.segments[ground_truth.labels == label]
        tious = compute_tiou(candidates.segments[indices], true_segments)
        for threshold in _HIT_TIOUS:
            targets[indices[match_greedily(tious, threshold)]] += 1 / len(_HIT_TIOUS)
    table = np.vstack([*predictors, targets])
    if label_mask is None:
        return table
    centers = candidates.segments.mean(1).astype(int).clip(max=len(label_mask) - 1)
    return table[:, label_mask[centers, candidates.labels]]


def _minimize_cross_entropy(
    predictors: Predictors, targets: FloatArray, prior: RescoringWeights
) -> RescoringWeights:
    def compute_loss(values: FloatArray) -> float:
        logits = predictors.compute_logits(RescoringWeights(*values))
        deviations = (values - prior) / _PRIOR_STDS
        return (np.logaddexp(0, logits) - targets * logits).sum() + deviations @ deviations / 2

    fit = minimize(compute_loss, prior, bounds=_BOUNDS)
    return RescoringWeights(*fit.x.round(3).tolist())
