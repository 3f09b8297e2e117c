"""Merging the detections of overlapping windows, so that each moment appears once and unsplit."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from mqcli.moments.moments import Moments, compute_containment, compute_intersection, compute_tiou

_MIN_CONTAINMENT = 0.5  # for two detections to be the same moment
_MIN_MATCH_SCORE_RATIO = 0.2  # a low-scoring detection must not extend a high-scoring one
_MIN_COVERING_SCORE_RATIO = 0.5


def merge_windows(window_moments: Sequence[Moments], spans: Sequence[tuple[int, int]]) -> Moments:
    """Return the moments of all windows on one timeline, by descending score.

    `spans` holds each window's start and end step, in ascending order. The times of
    `window_moments[i]` are relative to the start of `spans[i]`.
    """
    finished: list[Moments] = []
    pending = window_moments[0].shift_by(spans[0][0])
    for moments, (left_span, right_span) in zip(window_moments[1:], pairwise(spans), strict=True):
        start, end = right_span[0], left_span[1]  # of the two windows' overlap
        is_finished = pending.ends <= start
        finished.append(pending[is_finished])
        left, right = pending[~is_finished], moments.shift_by(start)
        merged_by_label = [
            _merge_overlap(left[left.labels == label], right[right.labels == label], start, end)
            for label in np.union1d(left.labels, right.labels)
        ]
        pending = Moments.concatenate(merged_by_label)
    return Moments.concatenate([*finished, pending]).sort_by_score()


def _merge_overlap(left: Moments, right: Moments, start: float, end: float) -> Moments:
    """Merge one label's detections from two windows that overlap from `start` to `end`.

    Each window takes precedence on its own half of the overlap, where it has more context.
    """
    midpoint = (start + end) / 2
    left_indices, right_indices = _match_detections(left, right, start, end)
    matched = _merge_pairs(left[left_indices], right[right_indices], midpoint)

    left_only = left[np.setdiff1d(np.arange(len(left)), left_indices)]
    right_only = right[np.setdiff1d(np.arange(len(right)), right_indices)]
    unmatched = Moments.concatenate([left_only, right_only])
    has_precedence = np.concatenate(
        [left_only.segments.mean(1) < midpoint, right_only.segments.mean(1) >= midpoint]
    )
    primary = Moments.concatenate([matched, unmatched[has_precedence]])
    secondary = unmatched[~has_precedence]
    return Moments.concatenate([primary, secondary[~_is_covered(secondary, primary)]])


def _match_detections(
    left: Moments, right: Moments, start: float, end: float
) -> tuple[list[int], list[int]]:
    """Return the indices of a greedy one-to-one matching, by tIoU times the lower score.

    Segments are compared between `start` and `end` only, the range that both windows contain.
    """
    clipped = left.segments.clip(start, end), right.segments.clip(start, end)
    min_scores = np.minimum.outer(left.scores, right.scores)
    max_scores = np.maximum.outer(left.scores, right.scores)
    can_match = compute_containment(*clipped) >= _MIN_CONTAINMENT
    can_match &= min_scores >= _MIN_MATCH_SCORE_RATIO * max_scores
    affinity = compute_tiou(*clipped) * min_scores * can_match  # (left, right)
    rows, columns = affinity.nonzero()
    order = np.argsort(-affinity[rows, columns], kind="stable")
    column_by_row: dict[int, int] = {}
    matched_columns = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in column_by_row and column not in matched_columns:
            column_by_row[row] = column
            matched_columns.add(column)
    return list(column_by_row), list(column_by_row.values())


def _merge_pairs(left: Moments, right: Moments, midpoint: float) -> Moments:
    """Merge `left[i]` with `right[i]`, weighting each score by the length on its side."""
    starts = np.where(left.starts < midpoint, left.starts, right.starts)
    ends = np.where(right.ends > midpoint, right.ends, left.ends)
    left_weights = ((midpoint - starts) / (ends - starts)).clip(0, 1)
    scores = left_weights * left.scores + (1 - left_weights) * right.scores
    return Moments(np.stack([starts, ends], axis=1), scores, left.labels)


def _is_covered(moments: Moments, covering: Moments) -> NDArray[np.bool_]:
    """Return a mask of the `moments` that a detection of comparable score in `covering` covers."""
    lengths = (moments.ends - moments.starts)[:, None]
    intersection = compute_intersection(moments.segments, covering.segments)
    has_comparable_score = covering.scores >= _MIN_COVERING_SCORE_RATIO * moments.scores[:, None]
    return np.any((intersection >= _MIN_CONTAINMENT * lengths) & has_comparable_score, axis=1)
