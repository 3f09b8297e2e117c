import numpy as np
import pytest

from mqcli.moments.moments import compute_containment, compute_tiou, make_tiou_lookup


@pytest.mark.filterwarnings("error")
def test_overlap_measures_are_zero_for_disjoint_and_empty_segments():
    first = np.array([[0.0, 10.0], [5.0, 5.0]])
    second = np.array([[5.0, 20.0], [30.0, 40.0], [5.0, 5.0]])
    assert compute_tiou(first, second).tolist() == [[0.25, 0, 0], [0, 0, 0]]
    assert compute_containment(first, second).tolist() == [[0.5, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tiou_lookup_equals_compute_tiou(dtype):
    segments = np.random.default_rng(0).uniform(1, 20, (30, 2)).cumsum(1).astype(dtype)
    get_tious = make_tiou_lookup(segments)
    actual = [get_tious(index) for index in range(len(segments))]
    np.testing.assert_array_equal(actual, compute_tiou(segments, segments))
