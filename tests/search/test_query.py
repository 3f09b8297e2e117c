"""`Searcher.query`: its cache, time ranges and errors."""

import shutil

import numpy as np
import pytest

from mqcli import Searcher
from mqcli.errors import CorruptVideoError, UsageError
from mqcli.utils.cache import DiskCache
from tests.helpers.video_fixtures import CLIPS_DIRECTORY, read_clip, write_video
from tests.search.segments import approx_segment, get_segments

RABBIT_TEXT, MAN_TEXT = "a cartoon rabbit stretches", "a man talks inside a car"
MAN_VIDEO = CLIPS_DIRECTORY / "carphone_pristine.mp4"


def test_query_result_is_independent_of_other_actions(searcher, three_scene_video):
    [alone] = searcher.query(three_scene_video, RABBIT_TEXT, dense=True, top=3)
    DiskCache().clear()
    actions = [MAN_TEXT, RABBIT_TEXT, "cut vegetables"]
    [combined] = Searcher(device="cpu").query(three_scene_video, actions, dense=True, top=3)
    assert alone.moments
    assert combined.actions[RABBIT_TEXT] == alone.moments


@pytest.mark.usefixtures("advanced_clock")
def test_query_caches_by_content_not_by_name(searcher, tmp_path):
    video = shutil.copy(MAN_VIDEO, tmp_path / "a.mp4")
    assert get_segments(searcher.query(video, MAN_TEXT))
    assert get_segments(searcher.query(shutil.copy(video, tmp_path / "b.mp4"), MAN_TEXT))
    assert len(DiskCache().list_entries("features")) == 1
    assert DiskCache().list_entries("digests")
    shutil.copy(CLIPS_DIRECTORY / "bigbuckbunny.mp4", video)
    assert not get_segments(searcher.query(video, MAN_TEXT))


def test_query_keeps_times_around_static_frames(searcher, tmp_path):
    street = read_clip("bikes")
    frames = [street[0]] * 60 + read_clip("bigbuckbunny")[:40] + [street[-1]] * 60
    video = write_video(tmp_path / "v.mkv", [frame[::4, ::4] for frame in frames], codec="ffv1")
    assert get_segments(searcher.query(video, RABBIT_TEXT)) == [approx_segment(6, 10)]


def test_query_result_survives_corrupt_or_unwritable_cache(searcher, cache_directory, caplog):
    expected = list(searcher.query(MAN_VIDEO, MAN_TEXT))
    assert get_segments(expected)
    for path in cache_directory.rglob("*.safetensors"):
        path.write_bytes(path.read_bytes()[:-9])
    assert list(searcher.query(MAN_VIDEO, MAN_TEXT)) == expected
    shutil.rmtree(cache_directory)
    cache_directory.write_text("a file, not a directory")
    assert list(searcher.query(MAN_VIDEO, MAN_TEXT)) == expected
    assert caplog.text.count("working without the cache") == 1


def test_query_searches_and_reports_truncated_video_without_caching(searcher, tmp_path):
    video = write_video(tmp_path / "v.mkv", read_clip("bigbuckbunny") + read_clip("bikes"))
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    [result] = searcher.query(video, RABBIT_TEXT)
    assert get_segments([result]) == [approx_segment(0, 5.3)]
    assert isinstance(result.error, CorruptVideoError)
    assert not DiskCache().list_entries("features", "answers")


@pytest.mark.parametrize("suffix", [".mp4", ".ts"])
def test_query_extracts_only_time_range_with_same_result(searcher, tmp_path, suffix):
    static_frames = [read_clip("bikes")[0]] * 330
    frames = np.stack(static_frames + read_clip("bigbuckbunny") + static_frames)[:, ::4, ::4]
    video = write_video(tmp_path / f"v{suffix}", frames)
    options = {"start": "0:34.2", "end": 44, "dense": True}
    [from_range] = searcher.query(video, RABBIT_TEXT, **options)
    segments = get_segments([from_range])
    assert segments[0] == (34.2, pytest.approx(38.3, abs=0.6))
    assert all(34.2 <= start < end <= 44 for start, end in segments)
    assert not DiskCache().list_entries("features")

    DiskCache().clear()
    assert get_segments(searcher.query(video, RABBIT_TEXT)) == [approx_segment(33, 38.3)]
    assert list(searcher.query(video, RABBIT_TEXT, **options)) == [from_range]
    [out_of_range] = searcher.query(video, RABBIT_TEXT, start=500)
    assert "it ends at 1:11.3, before 8:20.0" in str(out_of_range.error)


@pytest.mark.parametrize("options", [{"start": "1:75"}, {"start": -1}, {"end": 0}])
def test_query_rejects_invalid_time_range(searcher, options):
    with pytest.raises(UsageError, match="--from and --to"):
        searcher.query(MAN_VIDEO, MAN_TEXT, **options)
