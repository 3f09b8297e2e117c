from mqcli.moments.moments import Moments
from mqcli.moments.nms import apply_boundary_voting, apply_nms


def test_apply_nms_suppresses_within_each_label():
    segments = [[0, 10], [1, 10], [1, 10], [8, 20]]
    moments = Moments.from_segments(segments, scores=[0.9, 0.8, 0.7, 0.6], labels=[0, 0, 1, 0])
    assert apply_nms(moments, max_tiou=0.4).scores.tolist() == [0.9, 0.7, 0.6]


def test_apply_boundary_voting_ignores_low_weight_and_disjoint_voters():
    voters = Moments.from_segments([[10, 20], [8, 20], [10, 26], [50, 60]], [0.5, 0.45, 0.05, 1.0])
    refined = apply_boundary_voting(voters[:1], voters, min_tiou=0.2, quantile=0.35)
    assert refined.segments.tolist() == [[8, 20]]
