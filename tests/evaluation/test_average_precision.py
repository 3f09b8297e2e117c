import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqcli.annotations.types import LabeledSegment
from mqcli.evaluation.average_precision import compute_mean_average_precision

labeled_segments = st.builds(
    lambda video, label, start: LabeledSegment(video, label, start, start + 5, 1.0),
    st.sampled_from("ab"),
    st.sampled_from("xy"),
    st.integers(0, 20),
)


@given(st.lists(labeled_segments, min_size=1))
def test_map_of_ground_truth_is_100_despite_duplicates(ground_truth):
    assert compute_mean_average_precision(ground_truth, ground_truth, [0.9]) == pytest.approx([100])
