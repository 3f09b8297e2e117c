"""Deciding which axis of external training features is time."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mqcli.annotations.types import VideoAnnotation
from mqcli.errors import UsageError
from mqcli.evaluation.grouping import group_by_class, stack_segments
from mqcli.features.io import get_tolerance_seconds, matches_duration
from mqcli.features.layouts import LAYOUTS, Layout, read_layouts
from mqcli.training.splits import AnnotatedSource
from mqcli.utils.arrays import FloatArray

_INSPECTED_FILE_COUNT = 16
_MAX_MISMATCH_FRACTION = 0.25  # of the inspected files; a few annotations may be wrong
_MIN_COVERAGE = 0.5
_MIN_CONTRAST_RATIO = 3.0
_LOG = logging.getLogger(__name__)


class _LayoutScores(NamedTuple):
    """How well the annotations of a source agree with one layout."""

    has_length_mismatch: bool  # a moment ends after the features, or the stated duration differs
    coverage: float  # the fraction of the features that the annotated times reach
    contrast: float  # see `_compute_contrast`


def infer_layout(
    pairs: Sequence[AnnotatedSource], step_seconds: float, is_transposed: bool | None
) -> Layout:
    """Return the layout of one source of `pairs`; `is_transposed` is from --layout.

    The feature dimension is the size that all files share. If both axes are constant, the time
    axis is the one that the annotated times fit, or else the one along which they mark a change.

    Raises:
        UsageError: Neither the shapes nor the annotations decide.
    """
    layouts = read_layouts(pairs[0][1])
    if is_transposed is not None:
        return next((item for item in layouts if item.is_transposed == is_transposed), layouts[0])
    for _, source in pairs[1:]:
        if len(layouts) == 1:
            break
        shared_dims = {layout.feature_dim for layout in layouts}
        others = [layout for layout in read_layouts(source) if layout.feature_dim in shared_dims]
        layouts = others or layouts[:1]  # loading the data set reports the mismatch
    if len(layouts) == 1:
        return layouts[0]

    annotated = [pair for pair in pairs if pair[0].moments][:_INSPECTED_FILE_COUNT]
    scores: list[list[_LayoutScores]] = [[], []]
    for pair in annotated:
        for layout in read_layouts(pair[1]):
            scores[layout.is_transposed].append(_score_layout(layout, pair, step_seconds))
    mismatches, coverages, contrasts = np.transpose([np.mean(rows, axis=0) for rows in scores])
    stored_fits, transposed_fits = mismatches <= _MAX_MISMATCH_FRACTION
    if not transposed_fits:
        return layouts[0]  # if it does not fit either, loading the data set reports the step
    # With too small a step, times also overrun a short time axis and fit a long feature axis.
    if not stored_fits and coverages[1] >= _MIN_COVERAGE:
        layout = layouts[1]
    elif contrasts.max() > _MIN_CONTRAST_RATIO * max(contrasts.min(), 1):
        layout = layouts[contrasts.argmax()]
    else:
        options = " or ".join(
            f"--layout {name} for {item.step_count} steps of dimension {item.feature_dim}"
            for name, item in zip(LAYOUTS, layouts, strict=True)
        )
        raise UsageError(f"{pairs[0][1].display_path}: either axis could be time; give {options}")
    _LOG.info("the annotated times imply --layout %s", list(LAYOUTS)[layout.is_transposed])
    return layout


def _score_layout(layout: Layout, pair: AnnotatedSource, step_seconds: float) -> _LayoutScores:
    annotation, source = pair
    seconds, annotated_seconds = layout.step_count * step_seconds, source.annotated_seconds
    start_seconds = source.span_seconds[0] if source.span_seconds else 0.0
    end_seconds = start_seconds + max(moment.end_seconds for moment in annotation.moments)
    is_overrun = end_seconds > seconds + get_tolerance_seconds(step_seconds)
    times = (np.arange(layout.step_count) + 0.5) * step_seconds - start_seconds
    return _LayoutScores(
        has_length_mismatch=is_overrun
        or not matches_duration(seconds, annotated_seconds, step_seconds),
        coverage=(annotated_seconds or end_seconds) / seconds,
        contrast=_compute_contrast(layout, annotation, times),
    )


def _compute_contrast(layout: Layout, annotation: VideoAnnotation, times: FloatArray) -> float:
    """Return the largest F statistic of a class's steps against the others; about 1 by chance."""
    matrix = np.nan_to_num(layout.build_matrix().astype(np.float64), posinf=0, neginf=0)
    matrix -= matrix.mean(0)
    contrast, variance = 0.0, np.square(matrix).mean()
    for moments in group_by_class(annotation.moments).values():
        starts, ends = stack_segments(moments).T[:, :, None]
        is_inside = ((starts <= times) & (times < ends)).any(0)
        if scale := len(times) * is_inside.var() * variance:
            sums = matrix[is_inside].sum(0)
            contrast = max(contrast, float(np.square(sums).mean() / scale))
    return contrast
