"""Class-agnostic average recall by the average number of proposals per video (AR@AN)."""

from typing import NamedTuple

import numpy as np

from mqcli.annotations.types import LabeledSegment
from mqcli.evaluation.grouping import group_by_video, sort_by_score, stack_segments
from mqcli.moments.moments import compute_tiou
from mqcli.utils.arrays import FloatArray

_TIOUS = np.linspace(0.5, 1.0, 11)
_KEPT_FRACTIONS = np.arange(1, 201) / 200  # of each video's proposals: the points of the curve
_REPORTED_COUNTS = (1, 10, 50, 100, 200, 500)
_AUC_MAX_COUNT = 100


class ProposalScores(NamedTuple):
    """Points of the AR@AN curve, and the area under it, in percent."""

    average_recall: dict[int, float]  # by AN
    auc: float  # the mean of AR over AN from 0 to 100


def compute_proposal_scores(
    proposals: list[LabeledSegment], ground_truth: list[LabeledSegment], fps: float | None
) -> ProposalScores:
    """Return AR@AN when every video keeps the same fraction of its `proposals`, as in RTD-Net.

    With `fps`, segments are measured in frames and include their last frame.
    """

    def stack_bounds(entries: list[LabeledSegment]) -> FloatArray:
        segments = stack_segments(entries)
        return segments * fps + (0, 1) if fps else segments

    proposals_by_video, targets_by_video = group_by_video(proposals), group_by_video(ground_truth)
    video_count = len(proposals_by_video.keys() | targets_by_video.keys())
    hit_counts = np.zeros(len(_KEPT_FRACTIONS))  # averaged over _TIOUS
    # The order of a set varies between runs, and with it the rounding of the sum.
    for video in sorted(proposals_by_video.keys() & targets_by_video.keys()):
        ranked = sort_by_score(proposals_by_video[video])
        tiou_matrix = compute_tiou(stack_bounds(ranked), stack_bounds(targets_by_video[video]))
        # (proposals + 1, targets): row k is the maximum over the top k proposals
        max_tious = np.maximum.accumulate(np.pad(tiou_matrix, ((1, 0), (0, 0))))
        kept_counts = (len(ranked) * _KEPT_FRACTIONS).astype(int)
        hit_counts += (max_tious[kept_counts, :, None] >= _TIOUS).mean(2).sum(1)

    average_counts = np.append(0, _KEPT_FRACTIONS * len(proposals) / video_count)
    recalls = np.append(0, 100 * hit_counts / len(ground_truth))
    auc_counts = np.linspace(0, _AUC_MAX_COUNT, 10 * _AUC_MAX_COUNT + 1)
    area = np.trapezoid(np.interp(auc_counts, average_counts, recalls), auc_counts)
    return ProposalScores(
        {count: float(np.interp(count, average_counts, recalls)) for count in _REPORTED_COUNTS},
        float(area / _AUC_MAX_COUNT),
    )
