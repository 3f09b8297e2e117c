"""Mean average precision (mAP), as the Ego4D and ActivityNet benchmarks define it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from mqcli.annotations.types import LabeledSegment
from mqcli.evaluation.grouping import group_by_class, group_by_video, sort_by_score, stack_segments
from mqcli.moments.moments import compute_tiou
from mqcli.utils.arrays import FloatArray

DEFAULT_TIOUS = (0.1, 0.2, 0.3, 0.4, 0.5)


def compute_mean_average_precision(
    predictions: Iterable[LabeledSegment],
    ground_truth: Iterable[LabeledSegment],
    tious: Sequence[float] = DEFAULT_TIOUS,
) -> FloatArray:
    """Return the mAP in percent at each of `tious`, over the classes in `ground_truth`."""
    predictions_by_class = group_by_class(predictions)
    average_precisions = []
    for label, targets in group_by_class(ground_truth).items():
        is_hit = match_predictions(predictions_by_class[label], targets, tious)
        average_precisions.append(compute_average_precision(is_hit, len(targets)))
    return 100 * np.mean(average_precisions, axis=0)


def compute_average_precision(is_hit: NDArray[np.bool_], ground_truth_count: int) -> FloatArray:
    """Return the interpolated AP, from 0 to 1, for each row of a mask of `match_predictions`."""
    precision = is_hit.cumsum(1) / np.arange(1, is_hit.shape[1] + 1)
    interpolated_precision = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    return (interpolated_precision * is_hit).sum(1) / ground_truth_count


def match_predictions(
    predictions: list[LabeledSegment], ground_truth: list[LabeledSegment], tious: Sequence[float]
) -> NDArray[np.bool_]:
    """Match one class's `predictions` one to one with its `ground_truth`, at each of `tious`.

    Returns the true-positive mask: one row for each threshold, with the predictions in the order
    of `sort_by_score`.
    """
    ranked, targets_by_video = sort_by_score(predictions), group_by_video(ground_truth)
    ranks_by_video = defaultdict(list)
    for rank, prediction in enumerate(ranked):
        ranks_by_video[prediction.video].append(rank)

    is_hit = np.zeros((len(tious), len(ranked)), bool)
    for video in targets_by_video.keys() & ranks_by_video.keys():
        ranks = np.array(ranks_by_video[video])
        segments = stack_segments(ranked[rank] for rank in ranks)
        tiou_matrix = compute_tiou(segments, stack_segments(targets_by_video[video]))
        for row, threshold in enumerate(tious):
            is_hit[row, ranks[match_greedily(tiou_matrix, threshold)]] = True
    return is_hit


def match_greedily(tiou_matrix: FloatArray, threshold: float) -> list[int]:
    """Return the indices of the rows that match a column at a tIoU of `threshold` or more.

    Rows are predictions by descending score, and columns are ground-truth segments. Each row takes
    the unmatched column with the highest tIoU.
    """
    row_by_column: dict[int, int] = {}
    for row in np.flatnonzero(tiou_matrix.max(1) >= threshold).tolist():
        for column in tiou_matrix[row].argsort()[::-1]:  # breaks ties as the official scripts do
            if tiou_matrix[row, column] < threshold:
                break
            if column not in row_by_column:
                row_by_column[column] = row
                break
    return list(row_by_column.values())
