"""`mq train` and `train`, from the inputs to the weights file."""

import json
import shutil

import numpy as np
import pytest

from mqcli.detectors.config import WEIGHTS_FORMAT, read_spec
from mqcli.errors import MqError
from mqcli.evaluation.scores import evaluate
from mqcli.query import Searcher
from tests.helpers.synthetic_data import CLASSES, VIDEOS, make_ego4d_annotations, make_embeddings
from tests.helpers.video_fixtures import CLIPS_DIRECTORY


def test_command_fits_default_model_to_four_videos(invoke_mq, dataset_directory, tmp_path):
    features, annotations = dataset_directory / "features", dataset_directory / "moments.csv"
    weights, predictions = tmp_path / "w.safetensors", tmp_path / "predictions.jsonl"
    options = "--step-seconds", "1/2", "--epochs", 2
    process = invoke_mq("train", features, "--annotations", annotations, "-o", weights, *options)
    assert (process.returncode, process.stdout) == (0, "")
    assert "epoch 2 of 2: loss" in process.stderr
    assert "validation mAP" in process.stderr
    assert all(line.startswith("mq: ") for line in process.stderr.splitlines())
    assert list(tmp_path.glob("w*")) == [weights]

    invoke_mq("query", features, "--weights", weights, "--dense", "-o", predictions)
    assert evaluate(predictions, annotations).average_map > 90


def test_train_on_video_stores_backbone_for_search(
    train_tiny, three_scene_video, write_annotations
):
    annotations = write_annotations(
        "video,action,start,end", "scenes.mp4,rabbit,10,15.3", "scenes,car,15.3,19.3"
    )
    _, weights = train_tiny(
        inputs=three_scene_video, annotations=annotations, step_seconds=None, epochs=3
    )
    spec = read_spec(weights)
    assert spec.feature_config.backbone == "siglip2"
    assert (spec.use_temporal_differences, spec.decoding) == (True, "joined")
    searcher = Searcher(weights)
    [result] = searcher.query(three_scene_video, "rabbit", top=1)
    assert (result.moments[0].start, result.moments[0].end) == pytest.approx((10, 15.3), abs=1)
    assert not next(searcher.query(CLIPS_DIRECTORY / "bikes.mp4", "rabbit")).moments


@pytest.mark.parametrize(
    ("names", "expected"),
    [("cyclists,rabbit,man in a car", True), ("rabbit,man in a car,cyclists", False)],
)
def test_train_uses_text_classifier_only_if_names_match_video(
    train_tiny, three_scene_video, write_annotations, names, expected
):
    times = ["0,10", "10,15.3", "15.3,19.3"]
    lines = [f"scenes,{name},{time}" for name, time in zip(names.split(","), times, strict=True)]
    annotations = write_annotations(*lines, *lines)
    _, weights = train_tiny(inputs=three_scene_video, annotations=annotations, step_seconds=None)
    spec = read_spec(weights)
    assert spec.use_zero_shot_classifier == spec.use_zero_shot_softmax == expected


def test_train_is_determined_by_seed_not_by_memory_limit(train_tiny, monkeypatch):
    expected = train_tiny("in_memory")[1].read_bytes()
    assert train_tiny("other_seed", seed=1)[1].read_bytes() != expected
    monkeypatch.setattr("mqcli.training.dataset.MAX_IN_MEMORY_BYTES", 0)
    assert train_tiny("from_disk")[1].read_bytes() == expected


def test_train_records_settings_in_origin_header(train_tiny):
    result, weights = train_tiny(schedule="thesis", model="remot-plus", seed=3)
    assert WEIGHTS_FORMAT.read(weights)[1]["origin"] == {
        "model": "remot-plus",
        "schedule": "thesis",
        "seed": 3,
        "learning_rate": 1e-4,
        "weight_decay": 1e-4,
        "averaging": 0,
        "splicing": 0,
        "stretch": 1,
        "noise": 0,
        "self_stitching": False,
        "epoch": 1,
        "validation_map": result.validation_map,
    }


def test_train_slices_ego4d_clips_from_parent_video(train_tiny, tmp_path):
    np.save(tmp_path / "whole.npy", make_embeddings(200, [(0, 105, 112)]))
    splits = {"train": {"x": (100, 130, [(0, 5, 12)])}, "val": {"y": (90, 120, [(0, 15, 22)])}}
    for split, clips in splits.items():
        (tmp_path / f"{split}.json").write_text(json.dumps(make_ego4d_annotations(clips, split)))
    annotations = [tmp_path / f"{split}.json" for split in splits]
    result, weights = train_tiny(inputs=tmp_path, annotations=annotations, epochs=3)
    assert (result.classes, result.validation_map) == (CLASSES[:1], 100)
    assert read_spec(weights).clip_steps == 61


def test_train_detects_simultaneous_actions(train_tiny, dataset_directory, write_annotations):
    lines = [
        f"{video},{prefix}{label},{start},{end}"
        for video, (_, _, moments) in VIDEOS.items()
        for label, start, end in moments
        for prefix in "xy"
    ]
    _, weights = train_tiny(annotations=write_annotations(*lines), epochs=3)
    [result] = Searcher(weights).query(dataset_directory / "features/b.npy", dense=True, top=1)
    first, second = result.moments[:2]
    assert {first.action, second.action} == {"x1", "y1"}
    assert second.score > first.score / 3


def test_train_reports_missing_video_and_continues(train_tiny, dataset_directory):
    inputs = [dataset_directory / f"features/{name}.npy" for name in VIDEOS if name != "b"]
    result, weights = train_tiny(inputs=inputs)
    [error] = result.errors
    assert str(error).startswith("b: ")
    assert read_spec(weights).classes == tuple(sorted(CLASSES))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step_seconds": None}, "give --step-seconds"),
        ({"step_seconds": 0.1}, "run past their video's end"),
        ({"step_seconds": None, "backbone": "slowfast"}, r"\b12\b.*--backbone slowfast"),
        ({"subset": "test"}, "with --subset: train, val"),
        ({"model": "huge"}, "huge"),
        ({"seed": -1}, "--seed .* got -1"),
        ({"epochs": 0}, "--epochs .* got 0"),
        ({"inputs": CLIPS_DIRECTORY}, "no annotated moment"),
    ],
)
def test_train_rejects_invalid_options(train_tiny, tmp_path, options, message):
    with pytest.raises(MqError, match=message):
        train_tiny(**options)
    assert not list(tmp_path.glob("w.*"))


def test_train_does_not_overwrite_other_file_type(train_tiny, dataset_directory, tmp_path):
    original = dataset_directory / "features/a.npy"
    output = shutil.copy(original, tmp_path / "w.safetensors")
    with pytest.raises(MqError, match=r"w\.safetensors"):
        train_tiny()
    assert output.read_bytes() == original.read_bytes()
