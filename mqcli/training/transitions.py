"""Estimating which class follows which, from the order of the annotated moments."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mqcli.moments.moments import Moments
from mqcli.utils.arrays import FloatArray

_SKIP_WEIGHTS = (1.0, 0.35, 0.12, 0.04)  # of the next moment, the one after it, and so on
_FOLD_COUNT = 5
# Pseudo-counts of transitions that each model of `_estimate_models` explains.
_PRIOR_COUNTS = np.array([2.0, 1.0, 2.0])
_EM_ITERATIONS = 30

_LabelSequence = NDArray[np.int64]


def estimate_transitions(videos: Sequence[Moments], class_count: int) -> FloatArray:
    """Return the probability of each class (column) after each class (row) in `videos`.

    Index `class_count` is the start and the end of a video. The result interpolates three models
    with the weights that predict held-out videos best, so an order counts only if it recurs.
    """
    sequences = [
        np.r_[class_count, moments.labels[moments.starts.argsort(kind="stable")], class_count]
        for moments in videos
    ]
    fold_likelihoods: list[FloatArray] = [np.empty((len(_PRIOR_COUNTS), 0))]
    for fold in range(min(_FOLD_COUNT, len(sequences))):
        others = [labels for index, labels in enumerate(sequences) if index % _FOLD_COUNT != fold]
        models = _estimate_models(others, class_count)
        held_out = sequences[fold::_FOLD_COUNT]
        fold_likelihoods += (models[:, labels[:-1], labels[1:]] for labels in held_out)
    likelihoods = np.hstack(fold_likelihoods)
    weights = _PRIOR_COUNTS / _PRIOR_COUNTS.sum()
    for _ in range(_EM_ITERATIONS):
        joint = weights[:, None] * likelihoods
        counts = (joint / joint.sum(0)).sum(1) + _PRIOR_COUNTS
        weights = counts / counts.sum()
    return np.tensordot(weights, _estimate_models(sequences, class_count), 1)


def _estimate_models(sequences: Sequence[_LabelSequence], class_count: int) -> FloatArray:
    """Return the transitions by succession, by co-occurrence in a video, and by frequency."""
    counts = np.zeros((3, class_count + 1, class_count + 1))
    frequencies = np.ones(class_count + 1)
    for labels in sequences:
        for offset, weight in enumerate(_SKIP_WEIGHTS, 1):
            np.add.at(counts[0], (labels[:-offset], labels[offset:]), weight)
        present, occurrences = np.unique(labels[1:], return_counts=True)
        counts[1][np.ix_(present, present)] += occurrences - np.eye(len(present))
        frequencies[present] += occurrences
    counts = np.where(counts.any(2, keepdims=True), counts, frequencies)
    return counts / counts.sum(2, keepdims=True)
