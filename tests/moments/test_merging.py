import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqcli.features.windows import compute_window_spans
from mqcli.moments.merging import merge_windows
from mqcli.moments.moments import Moments


@given(st.lists(st.integers(0, 500), min_size=2, max_size=12, unique=True), st.integers(500, 600))
def test_merge_windows_reconstructs_split_segments(boundaries, step_count):
    expected = np.sort(boundaries)[: len(boundaries) // 2 * 2].reshape(-1, 2)
    spans = compute_window_spans(step_count, 64, 0.25)
    window_moments = []
    for start, end in spans:
        fragments = Moments.from_segments(expected.clip(start, end) - start, 0.9)
        window_moments.append(fragments[fragments.ends > fragments.starts])
    merged = merge_windows(window_moments, spans)
    assert sorted(merged.segments.tolist()) == expected.tolist()
    assert merged.scores == pytest.approx(0.9)


def test_merge_windows_does_not_extend_by_low_scoring_detection():
    window_moments = [Moments.from_segments([20, 62], 0.9), Moments.from_segments([0, 60], 0.01)]
    merged = merge_windows(window_moments, [(0, 64), (48, 112)])
    assert (merged.segments[0].tolist(), merged.scores[0]) == ([20, 62], 0.9)


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        # Each window detects the moment on the other's half of the overlap.
        (([220, 250], 0.9), ([195, 225], 0.8), [[195, 225], [220, 250]]),
        # Only the window with less context gives a high score.
        (([230, 250], 0.9), ([231, 250], 0.05), [[230, 250]]),
        # The left window ends the moment early, and the right window detects the rest.
        (([100, 215], 0.9), ([192, 300], 0.9), [[100, 300]]),
    ],
)
def test_merge_windows_keeps_high_scores_when_windows_disagree(left, right, expected):
    window_moments = [Moments.from_segments(*left), Moments.from_segments(*right).shift_by(-192)]
    merged = merge_windows(window_moments, [(0, 256), (192, 448)])
    assert sorted(merged[merged.scores > 0.5].segments.tolist()) == expected


def test_merge_windows_keeps_labels_separate():
    left = Moments.from_segments([20, 64], labels=0)
    right = Moments.from_segments([0, 60], labels=1)
    merged = merge_windows([left, right], [(0, 64), (48, 112)])
    assert merged.segments.tolist() == [[20, 64], [48, 108]]
