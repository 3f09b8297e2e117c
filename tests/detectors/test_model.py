"""The contract of every detector architecture."""

from dataclasses import replace
from typing import get_args, get_type_hints

import numpy as np
import pytest
import torch

from mqcli.detectors.config import ModelSpec
from mqcli.detectors.model import HEADS, PYRAMIDS, Detector
from mqcli.detectors.presets import MODELS
from mqcli.moments.moments import Moments
from mqcli.training.losses import STAGES
from mqcli.training.losses.common import Targets
from mqcli.training.options import parse_training_options
from tests.detectors.factories import (
    ARCHITECTURES,
    INPUT_DIM,
    OPTIONAL_PARTS,
    VARIANTS,
    WINDOW_STEPS,
    compute_proposals,
    make_random_features,
    make_small_detector,
    parametrize_architectures,
)


def compute_total_loss(detector, prediction, segments):
    """Return the sum of all stages' losses, with `segments` as each window's ground truth."""
    moments = [Moments.from_segments(segments)] * len(prediction.step_mask)
    targets = Targets.from_moments(moments, detector.device)
    stages = STAGES[detector.spec.head]
    return sum(sum(stage.compute_losses(prediction, targets).values()) for stage in stages)


def test_registries_match_presets_and_spec():
    assert set(PYRAMIDS) == {preset.get("pyramid", "remot") for preset in MODELS.values()}
    assert set(HEADS) == set(get_args(get_type_hints(ModelSpec)["head"]))


@pytest.mark.parametrize(
    ("model", "published_count", "unused_count"),
    [
        ("vanilla", 8_051_687, 0),
        ("xgpn", 8_708_327, 0),
        ("vit-plus", pytest.approx(17_400_000, abs=50_000), 0),
        ("remot-small", 22_704_103, 196_864),
        ("remot-large", 86_826_727, 786_944),
        ("actionformer", 32_945_271, 0),
    ],
)
def test_parameter_count_matches_publication(model, published_count, unused_count):
    spec = parse_training_options(model, "thesis", {}).spec
    with torch.device("meta"):
        detector = Detector(replace(spec, input_dim=2304, classes=("",) * 110))
    assert sum(tensor.numel() for tensor in detector.parameters()) + unused_count == published_count


@parametrize_architectures
@pytest.mark.parametrize("spec_fields", [{}, OPTIONAL_PARTS], ids=["plain", "optional parts"])
def test_proposals_are_invariant_to_padding(model, overrides, spec_fields):
    detector = make_small_detector(model, overrides, **spec_fields)
    rng = np.random.default_rng([ARCHITECTURES.index((model, overrides)), len(spec_fields)])
    lengths = [1, 2, 33, *rng.integers(3, WINDOW_STEPS, 3), WINDOW_STEPS]
    windows = [make_random_features(length, seed) for seed, length in enumerate(lengths)]
    for window, batched in zip(windows, compute_proposals(detector, windows), strict=True):
        [unbatched] = compute_proposals(detector, [window])
        torch.testing.assert_close(batched, unbatched, atol=1e-4, rtol=0)


@parametrize_architectures
def test_loss_and_gradients_are_invariant_to_padding(model, overrides):
    detector = make_small_detector(model, overrides)
    features, parameters = (
        torch.tensor(make_random_features(21)[None]).float(),
        [*detector.parameters()],
    )

    def compute_loss_and_gradients(inputs, segments):
        prediction = detector(inputs, torch.arange(inputs.shape[1])[None] < 21)
        loss = compute_total_loss(detector, prediction, segments)
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        return loss, torch.cat([gradient.flatten() for gradient in gradients])

    padded = torch.cat([features, 9 * features], 1)
    for segments in ([4, 20], []):
        actual, expected = (compute_loss_and_gradients(x, segments) for x in (padded, features))
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


@parametrize_architectures
def test_every_parameter_receives_a_gradient(model, overrides):
    detector = make_small_detector(model, overrides)
    prediction = detector.predict([make_random_features(WINDOW_STEPS)])
    compute_total_loss(detector, prediction, [[4, 7], [10, 20], [20, 38], [5, 65]]).backward()
    assert [name for name, tensor in detector.named_parameters() if tensor.grad is None] == []


@pytest.mark.parametrize(("model", "overrides"), VARIANTS, ids=str)
def test_variant_changes_proposals(model, overrides):
    windows = [make_random_features(30)]
    [default] = compute_proposals(make_small_detector(model, {}), windows)
    [variant] = compute_proposals(make_small_detector(model, overrides), windows)
    assert not torch.equal(default, variant)


@pytest.mark.parametrize("use_softmax", [False, True])
@torch.no_grad()
def test_zero_shot_classes_compete_only_with_softmax(use_softmax):
    detector = make_small_detector(
        "remot-plus", {}, use_zero_shot_classifier=True, use_zero_shot_softmax=use_softmax
    )
    windows = [np.ones((20, INPUT_DIM))]
    before = detector.predict(windows).class_logits[..., 0]
    detector.head.zero_shot_classifier.weight[1] += 1
    after = detector.predict(windows).class_logits[..., 0]
    assert (after < before - 1).all() if use_softmax else torch.equal(after, before)


@parametrize_architectures
def test_bfloat16_has_finite_gradients_and_approximates_float32(model, overrides):
    """A CPU without bfloat16 instructions emulates them, with the same results."""
    detector = make_small_detector(model, overrides)
    windows = [make_random_features(40), make_random_features(23)]
    expected = compute_proposals(detector, windows)[1]
    detector.dtype = torch.bfloat16
    compute_total_loss(detector, detector.predict(windows), [3, 12]).backward()
    gradients = (tensor.grad for tensor in detector.parameters() if tensor.grad is not None)
    assert all(gradient.isfinite().all() for gradient in gradients)
    actual = compute_proposals(detector.prepare_for_inference(), windows)[1]
    assert 0 < (actual - expected).abs().mean() < 0.01
