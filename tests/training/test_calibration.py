from dataclasses import replace

import numpy as np
import pytest

from mqcli import Searcher
from mqcli.detectors.config import read_spec
from mqcli.detectors.rescoring import Evidence, rescore_moments
from mqcli.moments.moments import Moments
from mqcli.training.calibration import (
    NETWORK_PRIOR_WEIGHTS,
    PRIOR_WEIGHTS,
    CalibrationCase,
    fit_rescoring_weights,
)
from mqcli.training.validation import split_for_calibration
from tests.helpers.synthetic_data import CLASSES, TINY_SETTINGS, VIDEOS, make_embeddings
from tests.training.test_checkpoint import interrupt_second_epoch


def make_case(seed, count):
    """Return disjoint moments whose scores are a tenth of their probability of being true."""
    rng = np.random.default_rng(seed)
    probabilities = rng.uniform(0.02, 0.6, count)
    moments = Moments.from_segments(4 * np.arange(count)[:, None] + (0, 2), probabilities / 10)
    return CalibrationCase(Evidence(moments), moments[rng.random(count) < probabilities])


def test_calibrated_scores_predict_the_number_of_true_moments():
    cases = [make_case(seed, 200) for seed in range(10)]
    weights = fit_rescoring_weights(cases, NETWORK_PRIOR_WEIGHTS)
    evidence, ground_truth, _ = make_case(10, 2000)
    assert rescore_moments(evidence, weights).scores.sum() == pytest.approx(len(ground_truth), 0.1)


def test_few_or_unreviewed_moments_leave_the_prior():
    few = fit_rescoring_weights([make_case(0, 2)], NETWORK_PRIOR_WEIGHTS)
    np.testing.assert_allclose(few, NETWORK_PRIOR_WEIGHTS, atol=0.5)
    unreviewed = make_case(0, 200)._replace(label_mask=np.zeros((800, 1), bool))
    assert fit_rescoring_weights([unreviewed], NETWORK_PRIOR_WEIGHTS) == NETWORK_PRIOR_WEIGHTS


def test_split_keeps_the_last_video_of_a_class(load_dataset):
    dataset, _ = load_dataset()
    _, only_second_class, _, only_first_class = dataset.training
    videos = [only_first_class, only_first_class, only_second_class, only_first_class]
    subset, held_out = split_for_calibration(replace(dataset, training=videos))
    assert [video.annotation.name for video in held_out] == ["d"]
    assert [video.annotation.name for video in subset.training] == [*"ddb"]


def test_run_without_validation_calibrates_and_resumes(train_tiny, write_annotations):
    lines = [f"{name},{i},{start},{end}" for name in VIDEOS for i, start, end in VIDEOS[name][2]]
    options = {"annotations": write_annotations("video,action,start,end", *lines), "epochs": 2}
    _, expected = train_tiny("uninterrupted", **options)
    assert read_spec(expected).rescoring != PRIOR_WEIGHTS
    with pytest.raises(KeyboardInterrupt):
        train_tiny(progress=interrupt_second_epoch, **options)
    assert train_tiny(**options)[1].read_bytes() == expected.read_bytes()


def test_default_list_on_training_videos_equals_their_annotations(trained_directory):
    searcher = Searcher(trained_directory / "w.safetensors")
    for name, (_, _, expected) in VIDEOS.items():
        [result] = searcher.query(trained_directory / "features" / f"{name}.npy")
        actual = sorted((CLASSES.index(m.action), m.start, m.end) for m in result.moments)
        assert actual == [pytest.approx(moment, abs=1) for moment in sorted(expected)]


def test_default_list_has_actions_that_lie_inside_another(train_tiny, write_annotations, tmp_path):
    expected, lines = [(0, 2, 45), (1, 10, 16), (2, 28, 34)], []
    for seed in range(4):
        moments = [(label, start + seed, end + seed) for label, start, end in expected]
        np.save(tmp_path / f"v{seed}.npy", make_embeddings(50, moments, seed))
        lines += [f"v{seed},c{label},{start},{end}" for label, start, end in moments]
    _, weights = train_tiny(
        inputs=tmp_path,
        annotations=write_annotations(*lines),
        epochs=None,
        settings=TINY_SETTINGS | {"levels": 5, "learning_rate": 3e-3},
    )
    [result] = Searcher(weights).query(tmp_path / "v0.npy")
    actual = sorted((int(moment.action[1]), moment.start, moment.end) for moment in result.moments)
    assert actual == [pytest.approx(moment, abs=2) for moment in expected]
