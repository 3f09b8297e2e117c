"""Every preset trains, detects in videos of any length, and shows its attention."""

import numpy as np
import pytest
import torch

from mqcli.detectors.presets import MODELS
from mqcli.detectors.weights import load_detector
from mqcli.errors import UsageError
from mqcli.moments.moments import compute_tiou
from mqcli.query import Searcher
from mqcli.train import train
from mqcli.training.bundled.detector import train_detector
from mqcli.training.bundled.simulation import simulate_scenes
from mqcli.utils.progress import ignore_progress
from tests.detectors.factories import make_random_features, make_small_settings
from tests.helpers.synthetic_data import (
    CLASSES,
    STEP_SECONDS,
    VIDEOS,
    make_embeddings,
    write_dataset,
)

FAST_SETTINGS = {"width": 16, "mlp_width": 32, "learning_rate": 8e-3}
LONG_VIDEO_MOMENTS = [(0, 100, 107), (1, 501, 508)]


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    directory = write_dataset(tmp_path_factory.mktemp("presets"))
    np.save(directory / "long.npy", make_embeddings(700, LONG_VIDEO_MOMENTS))
    return directory


@pytest.fixture(
    scope="module",
    params=[
        *((model, {}) for model in MODELS if model != "remot-large"),
        ("xgpn", {"self_stitching": True}),
    ],
    ids=str,
)
def weights_path(request, dataset_directory, tmp_path_factory):
    model, overrides = request.param
    path = tmp_path_factory.mktemp("weights") / "w.safetensors"
    settings, epochs = make_small_settings(model, overrides), 16
    if MODELS[model].get("head") != "queries":  # that head converges slowly, in three stages
        settings |= {name: FAST_SETTINGS[name] for name in FAST_SETTINGS.keys() & settings.keys()}
        epochs = 4
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.mkldnn, "enabled", False)  # slower on tensors this small
        train(
            dataset_directory / "features",
            dataset_directory / "moments.csv",
            path,
            model=model,
            settings=settings,
            step_seconds=STEP_SECONDS,
            epochs=epochs,
        )
    return path


def assert_detects_moments(searcher, path, moments):
    [result] = searcher.query(path, CLASSES, min_score=0)
    for label, name in enumerate(CLASSES):
        expected = np.reshape([moment[1:] for moment in moments if moment[0] == label], (-1, 2))
        top_moments = result.actions[name][: len(expected)]
        actual = np.reshape([(moment.start, moment.end) for moment in top_moments], (-1, 2))
        assert (compute_tiou(expected, actual).max(1, initial=0) > 0.5).all(), (path.name, result)


def test_trained_preset_detects_annotated_moments(weights_path, dataset_directory):
    searcher = Searcher(weights_path)
    for name, (_, _, moments) in VIDEOS.items():
        assert_detects_moments(searcher, dataset_directory / "features" / f"{name}.npy", moments)
    assert_detects_moments(searcher, dataset_directory / "long.npy", LONG_VIDEO_MOMENTS)


def test_trained_preset_accepts_short_videos(weights_path, tmp_path):
    searcher = Searcher(weights_path)
    for step_count in (1, 2, 3, 33):
        np.save(path := tmp_path / f"{step_count}.npy", make_random_features(step_count))
        [result] = searcher.query(path, dense=True)
        assert result.error is None
        duration_seconds = step_count * STEP_SECONDS
        assert all(0 <= moment.start < moment.end <= duration_seconds for moment in result.moments)


def test_trained_preset_attention_sums_to_one(weights_path, dataset_directory):
    searcher, path = Searcher(weights_path), dataset_directory / "long.npy"
    if load_detector(weights_path).spec.pyramid == "vanilla":
        with pytest.raises(UsageError, match="no attention"):
            searcher.attention(path)
        return
    attention = searcher.attention(path, CLASSES[1])
    assert attention.edges_seconds[0] < 501 < 508 < attention.edges_seconds[-1]
    assert attention.layers
    for layer in attention.layers:
        assert layer.shares.sum() == pytest.approx(1, abs=1e-4)


def test_bundled_detector_training_is_deterministic_for_a_seed():
    first, repeated, reseeded = (
        train_detector([(simulate_scenes, 1)], seed, 2, ignore_progress).state_dict()
        for seed in (0, 0, 1)
    )
    torch.testing.assert_close(first, repeated, atol=0, rtol=0)
    assert not torch.equal(first["pyramid.embedding.weight"], reseeded["pyramid.embedding.weight"])
