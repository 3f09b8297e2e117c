import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mqcli.features.windows import compute_window_spans


@given(st.integers(1, 2000), st.integers(8, 300))
def test_window_spans_overlap_and_cover_all_steps(step_count, window_steps):
    starts, ends = np.array(compute_window_spans(step_count, window_steps, 0.25)).T
    assert (starts[0], ends[-1]) == (0, step_count)
    assert (ends - starts == min(window_steps, step_count)).all()
    assert (ends[:-1] - starts[1:] >= window_steps // 4).all()
