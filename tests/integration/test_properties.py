"""Invariants of search results, on features that concatenate three scenes at random."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mqcli import Extractor, Searcher, save
from mqcli.annotations.predictions import read_predictions
from mqcli.features.features import Features
from mqcli.features.native_format import load_features, save_features
from tests.helpers.synthetic_data import FEATURE_DIM
from tests.helpers.video_fixtures import CLIPS_DIRECTORY, FPS, read_clip, write_video

RABBIT, CAR, STREET = SCENES = "bigbuckbunny", "carphone_pristine", "bikes"
RABBIT_ACTION = "a cartoon rabbit"
ACTIONS = [RABBIT_ACTION, "a man in a car", '-a bicycle, "parked"']
STEP_SECONDS = 0.5
TIME_RESOLUTION_SECONDS = 0.01  # of output records

# Each item is a scene and its length in steps.
scene_sequences = st.lists(
    st.tuples(st.sampled_from(SCENES), st.integers(1, 150)), min_size=1, max_size=4
)


@pytest.fixture(scope="module")
def disabled_cache(tmp_path_factory):
    """Make every query compute its result."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MQ_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("MQ_CACHE_LIMIT_GB", "0")
        yield


@pytest.fixture(scope="module")
def searcher(disabled_cache):
    return Searcher(device="cpu")


@pytest.fixture(scope="module")
def trained_searcher(disabled_cache, trained_directory):
    return Searcher(trained_directory / "w.safetensors", device="cpu")


@pytest.fixture(scope="module")
def write_scenes(disabled_cache, tmp_path_factory):
    """Write a scene sequence as a feature file, and return its path."""
    directory = tmp_path_factory.mktemp("scenes")
    extractions = Extractor().extract(
        [CLIPS_DIRECTORY / f"{scene}.mp4" for scene in SCENES], directory
    )
    features_by_scene = {
        scene: load_features(extraction.output)
        for scene, extraction in zip(SCENES, extractions, strict=True)
    }

    def resize_scene(scene, step_count):
        embeddings = features_by_scene[scene].embeddings
        return np.pad(embeddings, ((0, step_count), (0, 0)), "reflect")[:step_count]

    def write_features(name, sequence):
        embeddings = np.vstack([resize_scene(*item) for item in sequence])
        duration_seconds = len(embeddings) * STEP_SECONDS - 0.2  # the last step is partial
        features = Features(embeddings, features_by_scene[RABBIT].config, duration_seconds)
        save_features(features, path := directory / f"{name}.safetensors", "")
        return path

    return write_features


def assert_in_range_and_ranked(result, duration_seconds):
    assert result.moments
    for moments in result.actions.values():
        assert [moment.rank for moment in moments] == list(range(1, len(moments) + 1))
        assert moments == sorted(moments, key=lambda moment: -moment.score)
    for moment in result.moments:
        assert 0 <= moment.start < moment.end <= duration_seconds + TIME_RESOLUTION_SECONDS / 2
        assert 0 <= moment.score <= 1


def assert_moments_close(actual, expected):
    np.testing.assert_allclose(
        [(moment.rank, moment.start, moment.end, moment.score) for moment in actual],
        [(moment.rank, moment.start, moment.end, moment.score) for moment in expected],
        atol=1.1 * TIME_RESOLUTION_SECONDS,
    )


@settings(max_examples=12)
@given(scene_sequences, st.booleans())
def test_moments_are_in_range_and_ranked(searcher, write_scenes, sequence, dense):
    path = write_scenes("video", sequence)
    [result] = searcher.query(path, ACTIONS, dense=dense, min_score=0)
    assert_in_range_and_ranked(result, load_features(path).duration_seconds)


@settings(max_examples=6)
@given(st.lists(st.integers(1, 300), min_size=2, max_size=4))
def test_trained_result_is_independent_of_batch(trained_searcher, tmp_path_factory, step_counts):
    directory = tmp_path_factory.mktemp("features")
    paths = [directory / f"{index}.npy" for index in range(len(step_counts))]
    for seed, (path, step_count) in enumerate(zip(paths, step_counts, strict=True)):
        np.save(path, np.random.default_rng(seed).normal(size=(step_count, FEATURE_DIM)))
    batched_results = list(trained_searcher.query(paths[::-1], dense=True, top=3))[::-1]
    for path, step_count, batched in zip(paths, step_counts, batched_results, strict=True):
        [single] = trained_searcher.query(path, dense=True, top=3)
        assert_in_range_and_ranked(single, step_count * STEP_SECONDS)
        assert_moments_close(batched.moments, single.moments)


@settings(max_examples=6)
@given(scene_sequences, scene_sequences, st.permutations(ACTIONS))
def test_result_is_independent_of_other_inputs_and_actions(
    searcher, write_scenes, sequence, other_sequence, actions
):
    path, other_path = write_scenes("video", sequence), write_scenes("other", other_sequence)
    [single] = searcher.query(path, RABBIT_ACTION, dense=True, top=3)
    _, batched = searcher.query([other_path, path], actions, dense=True, top=3)
    assert_moments_close(batched.actions[RABBIT_ACTION], single.actions[RABBIT_ACTION])


@settings(max_examples=15)
@given(st.integers(1, 400), st.integers(6, 40))
def test_shifting_features_shifts_moment(searcher, write_scenes, offset_steps, length_steps):
    path = write_scenes("video", [(STREET, offset_steps), (RABBIT, length_steps), (CAR, 30)])
    [moment] = next(searcher.query(path, RABBIT_ACTION)).moments
    expected = offset_steps * STEP_SECONDS, (offset_steps + length_steps) * STEP_SECONDS
    assert (moment.start, moment.end) == pytest.approx(expected, abs=STEP_SECONDS)


@pytest.mark.parametrize("offset_frames", [13, 47, 141])
def test_shifting_video_shifts_moment(searcher, tmp_path, offset_frames):
    frames = (read_clip(STREET) * 2)[:offset_frames] + read_clip(RABBIT)[:40] + read_clip(CAR)[:20]
    path = write_video(tmp_path / "video.mp4", [frame[::4, ::4] for frame in frames])
    [moment] = next(searcher.query(path, RABBIT_ACTION)).moments
    expected = offset_frames / FPS, (offset_frames + 40) / FPS
    assert (moment.start, moment.end) == pytest.approx(expected, abs=STEP_SECONDS)


@pytest.mark.parametrize("format_name", ["jsonl", "json", "csv", "ego4d", "activitynet"])
@settings(max_examples=4)
@given(scene_sequences)
def test_output_format_round_trips(searcher, write_scenes, format_name, sequence):
    path = write_scenes("video", sequence)
    [result] = searcher.query(path, ACTIONS, dense=True)
    save([result], output_path := path.with_name("moments"), format=format_name)
    video = "video" if format_name in ("ego4d", "activitynet") else str(path)
    expected = [
        (video, moment.action, moment.start, moment.end, moment.score) for moment in result.moments
    ]
    assert sorted(read_predictions(output_path).detected) == sorted(expected)
