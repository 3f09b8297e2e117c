"""The detector's attention weights for one moment, on the video's timeline."""

from pathlib import Path

import numpy as np

from mqcli.detectors.config import ModelSpec
from mqcli.features.windows import compute_window_spans
from mqcli.moments.moments import Moments, compute_intersection
from mqcli.results import AttentionMap, LayerAttention, Moment
from mqcli.search.backend import DetectorInput
from mqcli.utils.arrays import FloatArray

_MIN_SEGMENT_STEPS = 1e-3  # the times of a `Moment` are rounded, and so can be equal


def compute_attention_map(
    detector_input: DetectorInput, moment: Moment, video: Path | None
) -> AttentionMap:
    """Return each layer's attention from `moment`, over the window that best contains it.

    `video` is the source's file, or None for a feature file.

    Raises:
        UsageError: The detector has no attention layers.
    """
    from mqcli.detectors.attention_maps import compute_attention_weights

    timeline, detector, get_window, label = detector_input
    segment = timeline.to_steps(Moments.from_segments([moment.start, moment.end])).segments
    segment[0, 1] = max(segment[0, 1], segment[0, 0] + _MIN_SEGMENT_STEPS)
    start, end = _select_window(segment, timeline.step_count, detector.spec)
    edges = timeline.get_edges_seconds()[start : end + 1]
    # (steps,): the fraction of each step that lies inside the moment
    overlaps = np.diff(edges.clip(moment.start, moment.end)) / np.diff(edges).clip(min=1e-9)
    by_layer = compute_attention_weights(detector, get_window(start, end), segment - start, label)
    layers = [
        LayerAttention(name, level, 2**level * timeline.step_seconds, weights, weights @ overlaps)
        for name, level, weights in by_layer
    ]
    return AttentionMap(moment, edges, layers, video)


def _select_window(segment: FloatArray, step_count: int, spec: ModelSpec) -> tuple[int, int]:
    """Return the span that overlaps `segment` (1, 2) most; of several, the best centred one."""
    spans = np.array(compute_window_spans(step_count, spec.clip_steps, spec.clip_overlap))
    overlaps = compute_intersection(segment, spans)[0].round(3)
    center_distances = np.abs(spans.mean(1) - segment.mean())
    start, end = spans[np.lexsort([center_distances, -overlaps])[0]]
    return start, end
