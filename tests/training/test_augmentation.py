import numpy as np

from mqcli.moments.moments import Moments
from mqcli.training.augmentation import apply_self_stitching
from mqcli.training.samples import TrainingSample


def test_self_stitching_concatenates_crop_gap_and_upsampled_crop():
    embeddings = np.repeat(np.float32([[1], [5], [1]]), 10, axis=0)
    sample = TrainingSample(embeddings, Moments.from_segments([10, 20]))
    stitched = apply_self_stitching(sample, 124, np.float32([0]), np.random.default_rng(0))
    assert stitched.embeddings.shape == (124, 1)
    assert np.flatnonzero(stitched.embeddings == 0).tolist() == [30, 31, 32, 33, 34]
    moment_steps = np.flatnonzero(stitched.embeddings > 3)
    expected = [[10, 20], [moment_steps[10], moment_steps[-1] + 1]]
    np.testing.assert_allclose(stitched.ground_truth.segments, expected, atol=0.5)
