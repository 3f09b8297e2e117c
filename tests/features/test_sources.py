import hashlib
import os

import numpy as np
import pytest

from mqcli.features.config import FeatureConfig
from mqcli.features.features import Features
from mqcli.features.native_format import save_features
from mqcli.features.sources import find_sources
from mqcli.utils.serialization import SafetensorsFormat


def list_source_names(directory, *, prefer_videos):
    return [source.path.name for source in find_sources(directory, prefer_videos=prefer_videos)]


def test_find_sources_skips_stale_features(tmp_path):
    (video_path := tmp_path / "a.mp4").write_text("first")
    features = Features(np.zeros((25, 4)), FeatureConfig.from_step(1), 25.0)
    save_features(features, tmp_path / "a.safetensors", hashlib.sha256(b"first").hexdigest())
    os.utime(tmp_path / "a.safetensors", (0, 0))
    assert list_source_names(tmp_path, prefer_videos=False) == ["a.safetensors"]
    video_path.write_text("second")
    assert list_source_names(tmp_path, prefer_videos=False) == ["a.mp4"]


@pytest.mark.parametrize(
    ("prefer_videos", "expected"),
    [(True, ["a.mp4", "c.mp4"]), (False, ["a.npy", "b.npy", "c.mp4"])],
)
def test_find_sources_yields_one_file_per_video(tmp_path, prefer_videos, expected):
    for name in ("a.mp4", "a.npy", "b.npy", "b_fps.npy", "c.mp4"):
        (tmp_path / name).write_text("x")
    SafetensorsFormat("weights", version=1).write(tmp_path / "model.safetensors", {}, {})
    assert list_source_names(tmp_path, prefer_videos=prefer_videos) == expected


def test_find_sources_includes_camera_formats_and_counts_unknown_files(tmp_path, caplog):
    expected = ["a.mp4", "b.h264", "c.MOD", "d.dav"]
    for name in (*expected, "c.MOI", "notes.txt", "e.braw", "f"):
        (tmp_path / name).write_text("x")
    assert list_source_names(tmp_path, prefer_videos=True) == expected
    [message] = caplog.messages
    assert "2 (e.braw, f)" in message


def test_find_sources_merges_streams_only_if_both_are_inputs(tmp_path):
    paths = [tmp_path / name for name in ("a_rgb.npy", "a_flow.npy", "b_rgb.npy")]
    for path in paths:
        path.write_text("x")
    for inputs in (tmp_path, paths):
        actual = [
            (source.name, source.paths) for source in find_sources(inputs, prefer_videos=False)
        ]
        assert actual == [(str(tmp_path / "a"), paths[:2]), (str(paths[2]), paths[2:])]
    assert list_source_names(paths[0], prefer_videos=False) == ["a_rgb.npy"]
