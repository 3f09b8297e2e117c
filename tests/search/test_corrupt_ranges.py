"""No moment lies in a corrupt range, where a decoder substitutes black frames."""

import math
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from mqcli import Ranking, Searcher
from mqcli.backbones.registry import SIGLIP2
from mqcli.detectors import inference
from mqcli.detectors.config import ModelSpec
from mqcli.errors import CorruptVideoError
from mqcli.features.features import Features
from mqcli.features.native_format import load_features, save_features
from mqcli.moments.moments import Moments
from mqcli.search import factory
from mqcli.search.closed_set import ClosedSetSearch
from mqcli.utils.file_snapshot import FileChangedError
from mqcli.utils.serialization import SafetensorsFormat
from tests.helpers.tiny_backbone import TinyVideoEncoder
from tests.helpers.video_fixtures import read_clip, write_video

BLACK_TEXT, RABBIT_TEXT = "a black screen", "a cartoon rabbit"


def make_features(seconds, rabbit_ranges, corrupt_ranges):
    rabbit, street = read_clip("bigbuckbunny")[0], read_clip("bikes")[0]
    vectors = TinyVideoEncoder().encode_clips(np.stack([street, rabbit, 0 * street])[:, None])
    times, indices = np.arange(0.25, seconds, 0.5), np.zeros(2 * seconds, int)
    for index, ranges in enumerate([rabbit_ranges, corrupt_ranges], 1):
        for start, end in ranges:
            indices[(start < times) & (times < end)] = index
    features = Features(vectors[indices], SIGLIP2.feature_config, seconds)
    return replace(features, corruption="damaged", corrupt_ranges=tuple(corrupt_ranges))


def assert_no_overlap(moments, ranges):
    assert not [m for m in moments for start, end in ranges if m.start < end and start < m.end]


def test_video_and_its_feature_file_have_no_moment_in_corrupt_range(searcher, tmp_path, invoke_mq):
    frames = [frame[::4, ::4] for frame in read_clip("bigbuckbunny")[:50]] * 4
    path = write_video(tmp_path / "v.mp4", frames, codec_options={"g": "10"})
    content = bytearray(path.read_bytes())
    content[len(content) // 4 : len(content) // 2] = bytes(len(content) // 2 - len(content) // 4)
    path.write_bytes(content)
    assert invoke_mq("extract", path, "-o", tmp_path).returncode == 1
    ranges = load_features(path.with_suffix(".safetensors")).corrupt_ranges
    assert sum(end - start for start, end in ranges) > 4

    inputs = [path, path.with_suffix(".safetensors")]
    for result in searcher.query(inputs, [BLACK_TEXT, RABBIT_TEXT], dense=True):
        assert isinstance(result.error, CorruptVideoError)
        assert_no_overlap(result.moments, ranges)
        assert result.actions[BLACK_TEXT][0].score < 0.1 < result.actions[RABBIT_TEXT][0].score
    with pytest.raises(CorruptVideoError):
        searcher.query(path, like=f"{path}@{ranges[0][0] + 1}-{ranges[0][0] + 2}")


@pytest.mark.parametrize("options", [{}, {"dense": True}, {"top": 1}, {"start": 95, "end": 400}])
def test_rank_equals_exhaustive_search_with_corrupt_ranges(shared_searcher, tmp_path, options):
    ranges = [(0, 3), (100.2, 100.4), (130, 131), (131.6, 150), (390, math.inf)]
    features = make_features(420, [(60, 160), (300, 310), (380, 420)], ranges)
    save_features(features, tmp_path / "partial.safetensors", "")
    save_features(make_features(9, [], [(0, math.inf)]), tmp_path / "none.safetensors", "")
    arguments = tmp_path, [BLACK_TEXT, RABBIT_TEXT]
    results = list(shared_searcher.query(*arguments, **options))
    assert not results[0].moments
    assert_no_overlap(results[1].moments, ranges)
    for count in (1, 5):
        expected = Ranking.from_results(results, count).moments
        assert expected
        assert shared_searcher.rank(*arguments, count, **options).moments == expected


@pytest.mark.parametrize(
    ("text", "expected_spans"),
    [
        ("damaged from 2.2 s to 4.2 s; cut off after 20.0 s of 30.0 s", [[0, 4], [9, 40]]),
        ("damaged from 2.2 s to 4.2 s, from 9.2 s on", [[0, 4], [9, 18]]),
        (
            "damaged from 1.2 s to 2.2 s, from 4.2 s to 5.2 s, from 7.2 s to 8.2 s, "
            "and in 2 more places",
            [[0, 2], [5, 8], [11, 14]],
        ),
        ("after 20.0 s, 50% of the file is damaged or is another recording", [[0, 40]]),
    ],
)
def test_version_1_feature_file_gives_ranges_from_its_text(tmp_path, text, expected_spans):
    header = {"recipe": asdict(SIGLIP2.feature_config), "duration_seconds": 20, "damage": text}
    path = tmp_path / "v.safetensors"
    SafetensorsFormat("features", version=1).write(path, {"rows": np.ones((40, 768))}, header)
    features = load_features(path)
    assert features.find_intact_spans().tolist() == expected_spans
    assert ("extract it again" in features.corruption) == ("more places" in text)


def test_clip_shifts_corrupt_ranges():
    features = make_features(20, [], [(6, 8)])
    parts = features.slice_clip(5, 15).split_into_intact_parts()
    assert [(part.start_seconds, part.duration_seconds) for part in parts] == [(0, 1), (3, 10)]


@pytest.fixture
def trained_searcher(monkeypatch):
    """Has one class, whose moment is all of the features that its detector receives."""

    def detect_moments(videos, *_):
        return [Moments.from_segments([v.start_seconds, v.duration_seconds]) for v in videos]

    spec = ModelSpec(768, ("any",), feature_config=SIGLIP2.feature_config)
    monkeypatch.setattr(factory, "read_spec", lambda _: spec)
    monkeypatch.setattr(inference, "detect_moments", detect_moments)
    monkeypatch.setattr(ClosedSetSearch, "_detector", SimpleNamespace(device=torch.device("cpu")))
    return Searcher("weights.safetensors", device="cpu")


def test_trained_detector_receives_only_intact_parts(trained_searcher, tmp_path):
    for name, ranges in {"a": [(3.2, 6.9), (15, math.inf)], "b": [(0, 20)], "c": []}.items():
        save_features(make_features(20, [], ranges), tmp_path / f"{name}.safetensors", "")
    segments = [[m[3:5] for m in result.moments] for result in trained_searcher.query(tmp_path)]
    assert segments == [[(0, 3), (7, 15)], [], [(0, 20)]]


def test_mapped_feature_file_that_changes_during_detection_is_an_error(
    trained_searcher, tmp_path, monkeypatch
):
    def overwrite_file(videos, *_):
        np.save(path, np.zeros((9, 768), np.float32))
        return [Moments.from_segments([0, 1]) for _ in videos]

    np.save(path := tmp_path / "v.npy", np.ones((8, 768), np.float32))
    monkeypatch.setattr(inference, "detect_moments", overwrite_file)
    [result] = trained_searcher.query(path)
    assert isinstance(result.error, FileChangedError)
    assert not result.moments
