"""Recall@kx: the recall of a video's top k * x predictions for a class that occurs x times."""

from collections.abc import Sequence

import numpy as np

from mqcli.annotations.types import LabeledSegment
from mqcli.evaluation.grouping import group_by_video, sort_by_score, stack_segments
from mqcli.moments.moments import compute_intersection, compute_tiou
from mqcli.utils.arrays import FloatArray

RECALL_MULTIPLES = (1, 2, 3, 4, 5)  # the values of k


def compute_class_recall(
    predictions: list[LabeledSegment],
    ground_truth: list[LabeledSegment],
    tious: Sequence[float],
    *,
    is_official: bool,
) -> FloatArray:
    """Return one class's Recall@kx, from 0 to 1, for each of RECALL_MULTIPLES and `tious`.

    `is_official` follows Ego4D's script, which keeps the order of `predictions` and requires a
    tIoU above the threshold. ActionFormer's sorts by score, and accepts the threshold itself.
    """
    compute_overlap = _compute_hull_tiou if is_official else compute_tiou
    passes_threshold = np.greater if is_official else np.greater_equal
    hit_counts = np.zeros((len(RECALL_MULTIPLES), len(tious)))
    predictions_by_video = group_by_video(predictions)
    for video, targets in group_by_video(ground_truth).items():
        ranked = predictions_by_video[video]
        if not is_official:
            ranked = sort_by_score(ranked)
        segments = stack_segments(ranked[: RECALL_MULTIPLES[-1] * len(targets)])
        tiou_matrix = compute_overlap(segments, stack_segments(targets))
        for row, multiple in enumerate(RECALL_MULTIPLES):
            max_tious = tiou_matrix[: multiple * len(targets)].max(0, initial=0)  # (targets,)
            hit_counts[row] += passes_threshold(max_tious[:, None], tious).sum(0)
    return hit_counts / len(ground_truth)  # (multiples, tious)


def _compute_hull_tiou(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the tIoU with the pair's hull as the union, as Ego4D's script computes it.

    It differs from `compute_tiou` in rounding only, which decides a tIoU exactly at a threshold.
    """
    ends = np.maximum.outer(first[:, 1], second[:, 1])
    starts = np.minimum.outer(first[:, 0], second[:, 0])
    return compute_intersection(first, second) / (ends - starts).clip(min=1e-300)
