import numpy as np
import pytest

from mqcli.detectors.rescoring import Evidence, rescore_moments
from mqcli.detectors.text_prior import TextEvidence
from mqcli.moments.moments import Moments, compute_intersection
from mqcli.moments.overlaps import find_overlapping_pairs
from mqcli.moments.selection import Selection
from mqcli.training.calibration import NETWORK_PRIOR_WEIGHTS, PRIOR_WEIGHTS


def make_random_moments(seed, count=60):
    rng = np.random.default_rng(seed)
    segments = (rng.integers(40, size=(count, 1)) + rng.integers(1, 9, (count, 1)) * (0, 1)) / 2
    return Moments.from_segments(segments, rng.random(count), rng.integers(3, size=count))


def select_default(evidence):
    return Selection().apply(rescore_moments(evidence, PRIOR_WEIGHTS)).segments.round().tolist()


@pytest.mark.parametrize(("seed", "count"), [(0, 0), (1, 1), (2, 60), (3, 60)])
def test_find_overlapping_pairs_equals_pairwise_matrix(seed, count):
    moments = make_random_moments(seed, count)
    expected = compute_intersection(moments.segments, moments.segments) > 0
    expected &= np.equal.outer(moments.labels, moments.labels) & ~np.eye(count, dtype=bool)
    assert sorted(zip(*find_overlapping_pairs(moments), strict=True)) == list(
        zip(*expected.nonzero(), strict=True)
    )


def test_rescoring_without_sequence_model_keeps_moments_and_order():
    moments = make_random_moments(0).sort_by_score()
    rescored = rescore_moments(Evidence(moments), NETWORK_PRIOR_WEIGHTS)
    np.testing.assert_equal(rescored.segments, moments.segments)


@pytest.mark.parametrize("seed", range(3))
def test_rescored_moments_are_probabilities_within_the_video(seed):
    posteriors = np.random.default_rng(seed).dirichlet(np.full(4, 0.2), 24)[:, :3]
    rescored = rescore_moments(Evidence(make_random_moments(seed), posteriors), PRIOR_WEIGHTS)
    assert ((rescored.scores > 0) & (rescored.scores < 1)).all()
    assert (rescored.starts >= 0).all() and (rescored.ends <= 24).all()
    assert (rescored.ends - rescored.starts >= 0.25).all()


def test_default_list_has_each_moment_once_and_only_with_agreement():
    posteriors = np.zeros((60, 1))
    posteriors[:10] = posteriors[50:] = 1
    network = Moments.from_segments([[0, 10], [2, 7], [25, 35], [50, 60]], [0.8, 0.5, 0.6, 0.4])
    assert select_default(Evidence(network, posteriors)) == [[0, 10], [50, 60]]


@pytest.mark.parametrize(("novelty", "expected"), [(1, [[5, 15]]), (0, [])])
def test_class_name_counts_only_in_footage_unlike_the_training_videos(novelty, expected):
    text = TextEvidence(Moments.from_segments([5, 15], 0.7), np.full(30, novelty), np.array([3.0]))
    assert select_default(Evidence(Moments.from_segments([]), np.zeros((30, 1)), text)) == expected
