from itertools import product

import numpy as np
import pytest

from mqcli.detectors.sequence_model import SceneFilter, SequenceModel


def make_model(rng, class_count):
    """Return a random model whose features are the log-likelihoods."""
    size = class_count + 1
    return SequenceModel(
        weights=np.stack([np.eye(size), np.zeros((size, size))]),
        biases=np.zeros(size),
        mean=np.zeros(size),
        transitions=rng.dirichlet(np.ones(size), size),
        duration_steps=rng.uniform(3, 9, size),
        gap_probability=np.array(rng.random()),
        scene_steps=np.array(10),
        max_scene_weight=np.array(0),
        exclusivity=np.ones(class_count),
    )


def enumerate_posteriors(model, log_likelihoods):
    """Sum over every path of states, each (phase, class)."""
    size = len(model.biases)
    states = list(product(range(3), range(size)))
    matrix = np.zeros((3, size, 3, size))
    for phase, label in states:
        rate = 2 / model.duration_steps[label] if phase < 2 else 1 / model.duration_steps[-1]
        advance = rate * (1, model.gap_probability, 0)[phase]
        matrix[phase, label, phase, label] += 1 - rate
        matrix[phase, label, (phase + 1) % 3, label] += advance
        matrix[phase, label, 0] += (rate - advance) * model.transitions[label]
    totals = np.zeros((len(log_likelihoods), size))
    for path in product(states, repeat=len(log_likelihoods)):
        (phase, first), (_, last) = path[0], path[-1]
        weight = (model.transitions[-1, first], 0, first == size - 1)[phase]
        weight *= 1 if last == size - 1 else model.transitions[last, -1] + 0.02
        weight *= np.prod([matrix[*path[i], *path[i + 1]] for i in range(len(path) - 1)])
        indices = range(len(path)), [label if phase < 2 else -1 for phase, label in path]
        totals[indices] += weight * np.exp(log_likelihoods[indices].sum())
    return (totals / totals.sum(1, keepdims=True))[:, :-1]


@pytest.mark.parametrize(("seed", "step_count"), [(0, 1), (1, 3), (2, 4)])
def test_posteriors_equal_sum_over_all_paths(seed, step_count):
    rng = np.random.default_rng(seed)
    model, log_likelihoods = make_model(rng, 2), rng.normal(size=(step_count, 3))
    expected = enumerate_posteriors(model, log_likelihoods)
    np.testing.assert_allclose(model.compute_posteriors(log_likelihoods), expected, atol=1e-5)


def test_posteriors_follow_extreme_evidence_over_many_steps():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=500).repeat(6)
    posteriors = make_model(rng, 3).compute_posteriors(1e4 * np.eye(4)[labels])
    np.testing.assert_allclose(posteriors, np.eye(4)[labels, :3], atol=1e-3)


def test_scene_filter_removes_each_scene_of_a_long_video_but_little_of_a_short_one():
    scene_filter = SceneFilter(window_steps=100, max_weight=1, moment_steps=2)
    scenes = np.repeat([[5.0], [-3.0]], 300, axis=0)
    assert abs(scene_filter.remove_scene(scenes)[[0, 150, 450, -1]]).max() < 0.2
    assert scene_filter.remove_scene(scenes[:2]).min() > 3
