"""Small detectors of every preset and variant. A new entry in MODELS is included automatically."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

from mqcli.detectors.config import ModelSpec
from mqcli.detectors.heads.base import Proposals
from mqcli.detectors.model import Detector, list_settings
from mqcli.detectors.presets import MODELS
from mqcli.training.options import parse_training_options

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
INPUT_DIM = 12
WINDOW_STEPS = 70
SMALL_SETTINGS = {
    "width": 32,
    "mlp_width": 64,
    "heads": 2,
    "levels": 4,
    "block_steps": 8,
    "norm_groups": 4,
    "tower_layers": 1,
    "queries": 8,
    "query_layers": 2,
    "learning_rate": 4e-3,
}
# The `ModelSpec` fields that training enables from the data, which `--set` does not cover.
OPTIONAL_PARTS = {
    "use_zero_shot_classifier": True,
    "use_zero_shot_softmax": True,
    "use_temporal_differences": True,
    "use_text_prior": True,
    "centering_steps": 4.0,
}
VARIANTS = [
    *(("remot-small", {"decoder": kind}) for kind in ("one-way", "convolution", "none")),
    *(("remot-small", {"positions": kind}) for kind in ("fixed", "learned")),
    ("remot-small", {"embedding": "linear"}),
    ("remot-small", {"downsampling": "max-pool"}),
    ("remot-small", {"activation": "relu"}),
    ("remot-small", {"block_steps": 5}),
    ("remot-small", {"levels": 2}),
    ("xgpn", {"neighbours": 2}),
    ("rtd-net", {"curves": "input"}),
    ("rtd-net", {"refines_segments": False}),
    ("remot-plus", {"head": "queries"}),
    ("actionformer", {"head": "anchors"}),
    *((model, {"head": "anchor-free"}) for model in ("remot-small", "xgpn", "vit-plus", "rtd-net")),
]
ARCHITECTURES = [*((model, {}) for model in MODELS), *VARIANTS]
parametrize_architectures = pytest.mark.parametrize(("model", "overrides"), ARCHITECTURES, ids=str)


def make_small_settings(model, overrides):
    """Return the entries of SMALL_SETTINGS that `model` accepts, with `overrides`."""
    preset = MODELS[model] | overrides
    pyramid, head = preset.get("pyramid", ModelSpec.pyramid), preset.get("head", ModelSpec.head)
    allowed = {"learning_rate", *list_settings(pyramid, head)}
    return {name: value for name, value in SMALL_SETTINGS.items() if name in allowed} | overrides


@cache  # parsing builds the network once, to validate it
def _make_small_spec(model, **overrides):
    return parse_training_options(model, "default", make_small_settings(model, overrides)).spec


def make_small_detector(model, overrides, **spec_fields):
    """Return a seeded detector for two classes, in evaluation mode."""
    spec = _make_small_spec(model, **overrides)
    sizes = {"input_dim": INPUT_DIM, "classes": ("a", "b"), "clip_steps": WINDOW_STEPS}
    torch.manual_seed(0)
    detector = Detector(replace(spec, **sizes, **spec_fields))
    for tensor in detector.state_dict().values():  # a zero bias or scale could mask a bug
        tensor += 0.05 * torch.randn_like(tensor)
    return detector.eval()


def make_random_features(step_count, seed=0):
    return np.random.default_rng(seed).normal(size=(step_count, INPUT_DIM))


@torch.no_grad()
def compute_proposals(detector, windows):
    """Return each window's segments, scaled to the range of the scores, beside its scores."""
    segments, scores, mask, _ = detector.predict(windows).to_proposals()
    values = torch.cat([segments / 10, scores], dim=2)
    return [values[index, mask[index]] for index in range(len(windows))]


def make_random_proposals():
    """Return proposals for four windows, whose padding is NaN, and the windows' end steps."""
    generator = torch.Generator().manual_seed(0)
    centres, radii = torch.rand(2, 4, 150, 1, generator=generator)
    segments = 70 * centres + 12 * radii**3 * torch.tensor([-1, 1])
    scores = torch.rand(4, 150, 6, generator=generator) ** 4
    mask = torch.arange(150) < torch.tensor([150, 3, 90, 0])[:, None]
    segments[~mask] = scores[~mask] = torch.nan
    return Proposals(segments, scores, mask, [150]), [70, 70, 40, 70]


def assert_same_moments(actual, expected):
    """Compare two lists of `Moments`."""
    for actual_moments, expected_moments in zip(actual, expected, strict=True):
        for name, values in vars(expected_moments).items():
            np.testing.assert_allclose(getattr(actual_moments, name), values, 1e-5, 1e-30)
