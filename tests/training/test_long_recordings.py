"""Pooling, scene removal and the order of actions, from the inputs to the default list."""

from dataclasses import replace

import numpy as np
import pytest

from mqcli import Searcher
from mqcli.detectors.config import read_spec
from mqcli.features.features import Timeline
from mqcli.features.pooling import pool_steps
from mqcli.moments.moments import Moments
from mqcli.train import train
from mqcli.training.adaptation import adapt_options
from mqcli.training.options import parse_training_options
from mqcli.training.transitions import estimate_transitions
from tests.helpers.synthetic_data import TINY_SETTINGS

# "first stir" and "second stir" have the same features. Only their order tells them apart.
STEPS = {"chop": 0, "first stir": 1, "pour": 2, "second stir": 1, "serve": 3}


def write_recording(path, seed, names=tuple(STEPS)):
    """Write `names` in a scene that outweighs them, and return their (name, start, end)."""
    rng = np.random.default_rng(seed)
    edges = np.cumsum(rng.integers(45, 70, 2 * len(names) + 1)).tolist()
    embeddings = rng.normal(0, 1, (edges[-1], 8)) + rng.normal(0, 2, 8)
    moments = list(zip(names, edges[:-1:2], edges[1::2], strict=True))
    for name, start, end in moments:
        embeddings[start:end, 2 * STEPS[name] : 2 * STEPS[name] + 2] += 2
    np.save(path, embeddings.astype(np.float32))
    return moments


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    directory = tmp_path_factory.mktemp("long")
    lines = [
        f"v{seed},{name},{start},{end}"
        for seed in range(8)
        for name, start, end in write_recording(directory / f"v{seed}.npy", seed)
    ]
    (annotations := directory / "moments.csv").write_text("\n".join(lines))
    path = directory / "w.safetensors"
    train(directory, annotations, path, settings=TINY_SETTINGS, step_seconds=1, device="cpu")
    return path


def list_moments(weights, path):
    [result] = Searcher(weights).query(path)
    return sorted(((m.action, m.start, m.end) for m in result.moments), key=lambda m: m[1])


def assert_moments_close(actual, expected):
    assert [name for name, *_ in actual] == [name for name, *_ in expected]
    np.testing.assert_allclose([m[1:] for m in actual], [m[1:] for m in expected], atol=20)


def test_order_tells_apart_equal_actions_in_a_new_scene(weights, tmp_path):
    assert read_spec(weights).pooling_steps > 4
    expected = write_recording(tmp_path / "v.npy", 100)
    assert_moments_close(list_moments(weights, tmp_path / "v.npy"), expected)


def test_clear_actions_are_found_in_another_order_and_when_repeated(weights, tmp_path):
    expected = write_recording(tmp_path / "v.npy", 101, ["serve", "pour", "chop", "pour", "serve"])
    assert_moments_close(list_moments(weights, tmp_path / "v.npy"), expected)


def test_scene_without_an_action_gives_no_moment(weights, tmp_path):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "v.npy", rng.normal(0, 1, (2000, 8)) + rng.normal(0, 2, 8))
    assert list_moments(weights, tmp_path / "v.npy") == []


@pytest.mark.parametrize(("step_count", "group_size"), [(1, 4), (8, 4), (11, 3), (5, 1)])
def test_pooled_steps_are_centred_on_their_timeline(step_count, group_size):
    timeline = Timeline(step_count, 0.5, 3.5, 3.5 + step_count / 2, first_step=7)
    centres = timeline.get_edges_seconds()[:-1, None] + 0.25
    edges = timeline.pool(group_size).get_edges_seconds()
    np.testing.assert_allclose(pool_steps(centres, group_size)[:, 0], (edges[1:] + edges[:-1]) / 2)


def test_transitions_favour_an_order_only_if_it_recurs():
    rng, segments = np.random.default_rng(0), np.arange(12)[:, None] + (0, 1)
    fixed = estimate_transitions([Moments.from_segments(segments, 1, range(12))] * 6, 12)
    shuffled = [Moments.from_segments(segments, 1, rng.permutation(12)) for _ in range(6)]
    assert fixed[:11, 1:12].diagonal().min() > 0.5
    assert fixed.min() > 0
    assert estimate_transitions(shuffled, 12).max() < 0.2
    np.testing.assert_allclose(fixed.sum(1), 1)


@pytest.mark.parametrize(("shortest_steps", "expected"), [(140, 16), (3, 4)])
def test_pooling_keeps_the_shortest_class(load_dataset, shortest_steps, expected):
    dataset, _ = load_dataset()
    moments = Moments.from_segments([[0, shortest_steps], *[[0, 140]] * 11], 1, range(12))
    video = replace(dataset.training[0], step_count=2000, ground_truth=moments)
    dataset = replace(dataset, training=[video], classes=tuple("abcdefghijkl"))
    options = adapt_options(parse_training_options(None, "default", {}), dataset, 480)
    assert options.spec.pooling_steps == expected
