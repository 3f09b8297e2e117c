"""Measuring how much a search by class name should count beside the training examples."""

import math

import numpy as np

from mqcli.annotations.types import LabeledSegment
from mqcli.detectors.text_prior import PROTOTYPE_COUNT, TextPrior
from mqcli.evaluation.average_precision import compute_mean_average_precision
from mqcli.evaluation.coverage import drop_unreviewed
from mqcli.evaluation.grouping import group_by_class
from mqcli.training.dataset import Dataset, TextSpace
from mqcli.utils.arrays import FloatArray, normalize_l2
from mqcli.utils.text import normalize_label

MAX_EXAMPLE_COUNT = 30  # with more moments, a class's name is not searched for
_PERFECT_NAME_EXAMPLE_COUNT = 8.0  # what a name with an average precision of 1 counts as
_PRIOR_MOMENT_COUNT = 3  # of the mean of all names, in the precision of each
_MAX_SEARCHED_VIDEOS = 100


def fit_text_prior(dataset: Dataset, text_space: TextSpace) -> TextPrior:
    """Fit the prior to `dataset.training`, which must not be pooled."""
    counts = dataset.count_moments()
    is_rare = counts <= MAX_EXAMPLE_COUNT
    odds = np.zeros(len(counts))
    if is_rare.any():
        precisions = _measure_name_precisions(dataset, text_space, np.flatnonzero(is_rare).tolist())
        odds[is_rare] = _PERFECT_NAME_EXAMPLE_COUNT * precisions**2 / counts[is_rare].clip(min=1)
    return TextPrior(text_space.class_embeddings, odds, _sample_prototypes(dataset))


def _measure_name_precisions(
    dataset: Dataset, text_space: TextSpace, labels: list[int]
) -> FloatArray:
    """Return the average precision of a search for each of `labels`, shrunk towards their mean."""
    names = [normalize_label(dataset.classes[label]) for label in labels]
    videos = dataset.training[:: math.ceil(len(dataset.training) / _MAX_SEARCHED_VIDEOS)]
    predictions: list[LabeledSegment] = []
    for video in videos:
        features = video.load_features()
        moments = text_space.search(features, names, text_space.class_embeddings[labels])
        predictions += video.label_moments(features.timeline.to_seconds(moments), names)
    annotations = [video.annotation for video in videos]
    found = group_by_class(drop_unreviewed(predictions, annotations))
    true = group_by_class(moment for annotation in annotations for moment in annotation.moments)
    counts = np.array([len(true[name]) for name in names])
    sums = [
        count and count * compute_mean_average_precision(found[name], true[name]).mean() / 100
        for name, count in zip(names, counts, strict=True)
    ]
    mean = np.sum(sums) / max(counts.sum(), 1)
    return (np.array(sums) + _PRIOR_MOMENT_COUNT * mean) / (counts + _PRIOR_MOMENT_COUNT)


def _sample_prototypes(dataset: Dataset) -> FloatArray:
    """Return evenly spaced steps of the concatenated training videos."""
    ends = np.cumsum([video.step_count for video in dataset.training])
    steps = np.linspace(0, ends[-1], PROTOTYPE_COUNT, endpoint=False).astype(int)
    video_indices = ends.searchsorted(steps, "right")
    rows = [  # indexed from the end of each video
        dataset.training[index]
        .load_features()
        .embeddings[steps[video_indices == index] - ends[index]]
        for index in np.unique(video_indices).tolist()
    ]
    return normalize_l2(np.vstack(rows).astype(np.float32))
