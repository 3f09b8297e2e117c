"""`import_checkpoint`, on checkpoints in the formats of other codebases."""

import json

import numpy as np
import pytest
import torch

from mqcli.detectors.weights import load_detector
from mqcli.errors import FileError, UsageError
from mqcli.importing import import_checkpoint
from mqcli.info import describe
from mqcli.query import Searcher
from tests.helpers.checkpoints import (
    HIDDEN_DIM,
    LEVEL_COUNT,
    make_actionformer_state_dict,
    make_baseline_state_dict,
    make_remot_state_dict,
    make_sinusoidal_features,
)


@pytest.fixture
def weights_path(tmp_path):
    return tmp_path / "w.safetensors"


@pytest.fixture
def import_state_dict(tmp_path, weights_path):
    """Saves a state dict as a checkpoint, and imports that to `weights_path`."""

    def run_import(state_dict, class_list=None, **options):
        path = tmp_path / "best.pth.tar"
        torch.save({"epoch": 30, "state_dict": state_dict, "optimizer": {"state": {}}}, path)
        if class_list:
            options["classes"] = tmp_path / "classes.txt"
            options["classes"].write_text(class_list)
        return import_checkpoint(path, weights_path, **options)

    return run_import


def test_import_defaults_to_ego4d_classes_and_features(import_state_dict, weights_path, tmp_path):
    import_state_dict(make_remot_state_dict(2304, 110))
    metadata = describe(weights_path)
    assert metadata["recipe"]["backbone"] == "slowfast"
    assert metadata["network"]["levels"] == LEVEL_COUNT
    assert metadata["classes"][1] == '"cut_/_chop_/_slice_a_vegetable,_fruit,_or_meat"'
    torch.save(torch.randn(30, 2304, generator=torch.manual_seed(0)), tmp_path / "v.pt")
    [result] = Searcher(weights_path).query(tmp_path / "v.pt", dense=True)
    assert 100 < len(result.moments) <= 200
    assert max(moment.end for moment in result.moments) == pytest.approx(29 * 16 / 30, abs=0.01)


def test_import_uses_class_list_and_step_seconds(import_state_dict):
    class_list = "Background\nsit\n\nstand\n"
    spec = import_state_dict(make_remot_state_dict(8, 2), class_list, step_seconds=1)
    assert spec.classes == ("sit", "stand")
    assert (spec.feature_config.backbone, spec.feature_config.step_seconds) == ("", 1)


@torch.no_grad()
def test_imported_remot_zero_pads_to_928_steps(import_state_dict, weights_path):
    import_state_dict(make_remot_state_dict(8, 2), "a\nb")
    detector, features = load_detector(weights_path), np.ones((40, 8))
    expected = detector.predict([np.pad(features, ((0, 888), (0, 0)))]).class_logits
    torch.testing.assert_close(detector.predict([features]).class_logits, expected)


@torch.no_grad()
def test_imported_remot_folds_repeated_start_sample_into_kernel(import_state_dict, weights_path):
    import_state_dict(state_dict := make_remot_state_dict(8, 2), "a\nb")
    before, at, after = torch.randn(3, HIDDEN_DIM, generator=torch.manual_seed(0))
    source_kernel = state_dict["module.bd_adjust.start_conv.0.weight"]
    kernel = load_detector(weights_path).head.adjust.start.conv.weight
    expected = (source_kernel * torch.stack([before, before, after], 1)).sum((1, 2))
    torch.testing.assert_close((kernel * torch.stack([before, at, after], 1)).sum((1, 2)), expected)


@pytest.mark.parametrize(
    ("state_dict", "message"),
    [
        (make_remot_state_dict(8, 2), "it has 2 classes, but the class list has 110"),
        ({"module.xGPN.conv0.weight": torch.zeros(1)}, "unsupported checkpoint format"),
        (
            make_remot_state_dict(8, 110) | {"module.trans.pos_encoding": torch.zeros(1)},
            "do not match.*trans.pos_encoding",
        ),
        (make_remot_state_dict(8, 110) | {"hook": print}, r"best\.pth\.tar: .*\bcode\b"),
    ],
    ids=["class count", "unknown format", "unexpected tensor", "pickled function"],
)
def test_import_rejects_invalid_checkpoint(import_state_dict, weights_path, state_dict, message):
    with pytest.raises(FileError, match=message):
        import_state_dict(state_dict)
    assert not weights_path.exists()


def test_import_rejects_setting_that_shapes_determine(import_state_dict):
    with pytest.raises(UsageError, match='no setting "levels"'):
        import_state_dict(make_actionformer_state_dict([8], 110), settings={"levels": 2})


@pytest.mark.parametrize(
    ("state_dict", "step_count", "top_k", "expected_sums"),
    [
        (make_actionformer_state_dict([8], 2), 45, 118, (14.72, 577.21)),
        (make_actionformer_state_dict([5, 3], 2), 1024, 1300, (130.369, 133454.17)),
        (make_baseline_state_dict(8, 2, has_graph=True), 300, 50, (8.159, 2361.82)),
        (make_baseline_state_dict(8, 2, has_graph=False), 300, 50, (7.432, 2085.48)),
    ],
    ids=["actionformer", "actionformer with two feature types", "xgpn", "vanilla"],
)
def test_imported_detector_matches_reference_implementation(
    import_state_dict, weights_path, tmp_path, state_dict, step_count, top_k, expected_sums
):
    """`expected_sums` are over the `top_k` moments that the source codebase gave for this input."""
    import_state_dict(state_dict, "a\nb", step_seconds=1)
    np.save(tmp_path / "v.npy", make_sinusoidal_features(step_count, 8))
    [result] = Searcher(weights_path).query(tmp_path / "v.npy", dense=True)
    moments = sorted(result.moments, key=lambda moment: -moment.score)[:top_k]
    score_sum = sum(moment.score for moment in moments)
    weighted_time_sum = sum(moment.score * (moment.start + moment.end) for moment in moments)
    assert (score_sum, weighted_time_sum) == pytest.approx(expected_sums, rel=2e-4)


def test_import_command_uses_ema_weights_and_settings(run_mq, weights_path, tmp_path):
    ema_state = make_actionformer_state_dict([2304], 110)
    zero_state = {key: 0 * tensor for key, tensor in ema_state.items()}
    torch.save({"state_dict": zero_state, "state_dict_ema": ema_state}, tmp_path / "c.pth.tar")
    process = run_mq(
        "import", tmp_path / "c.pth.tar", "-o", weights_path, "--set", "block_steps=19"
    )
    assert process.returncode == 0
    assert "heads=4, block_steps=19" in process.stderr
    assert load_detector(weights_path).head.scales.all()
    metadata = json.loads(run_mq("info", weights_path).stdout)
    assert (metadata["network"]["block_steps"], metadata["recipe"]["backbone"]) == (19, "slowfast")
