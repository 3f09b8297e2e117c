import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mqcli.moments.moments import Moments, compute_tiou
from mqcli.moments.selection import DEFAULT_MIN_SCORE, Selection


@given(st.lists(st.tuples(st.floats(0, 100), st.floats(0.5, 40), st.floats(0, 1)), max_size=20))
def test_default_selection_is_thresholded_sorted_and_disjoint(detections):
    starts, lengths, scores = np.reshape(detections, (-1, 3)).T
    moments = Moments.from_segments(np.stack([starts, starts + lengths], axis=1), scores)
    selected = Selection().apply(moments)
    assert (selected.scores >= DEFAULT_MIN_SCORE).all()
    assert (np.diff(selected.scores) <= 0).all()
    assert not np.triu(compute_tiou(selected.segments, selected.segments), 1).any()
    assert bool(len(selected)) == (scores >= DEFAULT_MIN_SCORE).any()


def test_default_selection_trims_small_overlap_and_drops_large_one():
    moments = Moments.from_segments([[0, 10], [9, 20], [2, 12]], [0.9, 0.8, 0.7])
    assert Selection().apply(moments).segments.tolist() == [[0, 10], [10, 20]]
