"""The contract of `VideoDecoder`, for every entry of `DECODERS`."""

import select
import socket
from threading import Event
from typing import get_protocol_members

import numpy as np
import pytest

from mqcli.errors import FileError
from mqcli.video.decoder import DECODERS, VideoDecoder
from tests.helpers.video_fixtures import CLIPS_DIRECTORY, FPS, read_clip, write_video
from tests.video.helpers import get_gray_indices, make_gray_frames, sample_video

# `write_video` options by file name.
FORMAT_OPTIONS = {
    "plain.mp4": {},
    "mpeg4.avi": {"codec": "mpeg4"},
    "no-duration.webm": {"codec": "libvpx-vp9", "container_options": {"live": "1"}},
    "start-offset.ts": {"times": 3600 + np.arange(30) / FPS},
    "start-offset.mkv": {"times": 60 + np.arange(30) / FPS},
    "http:%d.mp4": {},
    "av1.mp4": {"codec": "libsvtav1"},
    "raw.h264": {},
    "raw.hevc": {"codec": "libx265"},
    "camcorder.MOD": {"codec": "mpeg2video", "format": "vob"},
    "ycgco.mkv": {"colorspace": 8},
    "ictcp.mkv": {"colorspace": 14},
}
TRUNCATED_OPTIONS = {
    "truncated.mkv": {},
    "truncated-start-offset.mkv": {"times": 60 + np.arange(100) / FPS},
    "truncated.avi": {"codec": "mpeg4"},
    "truncated.mp4": {"container_options": {"movflags": "faststart"}},
}
# The files that each decoder must reject, with the reason. It must decode all others correctly.
EXPECTED_REJECTIONS = {
    "pyav": {},
    "decord": {
        "no-duration.webm": "no duration",
        "start-offset.ts": "mpegts",
        "av1.mp4": "av1",
        **dict.fromkeys(["raw.h264", "raw.hevc", "camcorder.MOD"], "the format is"),
        **{f"mirrored-{degrees}.mov": "first frame differs" for degrees in (0, 90, 180, 270)},
        **dict.fromkeys(TRUNCATED_OPTIONS, "cut off|corrupt"),
    },
}
HLS_PLAYLIST = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
CONCAT_PLAYLIST = "ffconcat version 1.0\nfile {}\n"


@pytest.fixture(scope="module")
def gray_video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("gray") / "v.mp4", make_gray_frames(30))


def check_expected_rejection(path, decoder_name):
    """If EXPECTED_REJECTIONS lists `path`, assert that it is rejected and return True."""
    if reason := EXPECTED_REJECTIONS[decoder_name].get(path.name):
        with pytest.raises(FileError, match=f"\\(.*({reason}).*; use --decoder pyav"):
            sample_video(path, decoder_name)
    return bool(reason)


def test_decoder_has_protocol_members_and_initial_state(gray_video, decoder_name):
    with DECODERS[decoder_name](gray_video) as video:
        assert get_protocol_members(VideoDecoder) <= set(dir(video))
        assert (video.path, video.declared_seconds, video.read_seconds) == (gray_video, 3, 0)
        assert not video.corruption
        assert not video.cancel_event.is_set()


@pytest.mark.parametrize("name", FORMAT_OPTIONS)
def test_iter_batches_samples_step_midpoints(tmp_path, decoder_name, name):
    path = write_video(tmp_path / name, make_gray_frames(30), **FORMAT_OPTIONS[name])
    if check_expected_rejection(path, decoder_name):
        return
    samples, video = sample_video(path, decoder_name)
    assert get_gray_indices(samples) == [2, 7, 12, 17, 22, 27]
    assert samples.times_seconds.tolist() == [0.25, 0.75, 1.25, 1.75, 2.25, 2.75]
    assert video.read_seconds == pytest.approx(3, abs=0.01)
    assert not video.corruption


@pytest.mark.parametrize(("side_px", "expected_side_px"), [(32, 32), (None, 64)])
def test_iter_batches_shapes_and_dtypes(gray_video, decoder_name, side_px, expected_side_px):
    with DECODERS[decoder_name](gray_video) as video:
        batches = list(video.iter_batches(0.5, side_px, 4))
    for batch, frame_count in zip(batches, [4, 2], strict=True):
        assert batch.pixels.shape == (frame_count, expected_side_px, expected_side_px, 3)
        assert batch.times_seconds.shape == (frame_count,)
        assert (batch.pixels.dtype, batch.times_seconds.dtype) == (np.uint8, np.float64)


def test_iter_batches_starts_at_first_step(gray_video, decoder_name):
    with DECODERS[decoder_name](gray_video) as video:
        [samples] = video.iter_batches(0.5, 32, 8, first_step=4)
    assert get_gray_indices(samples) == [22, 27]
    assert samples.times_seconds.tolist() == [2.25, 2.75]


def test_iter_batches_repeats_frame_through_timestamp_gap(tmp_path, decoder_name):
    times = [0, 0.1, 0.6, 2.0, 2.7, 2.9]
    path = write_video(tmp_path / "v.mkv", make_gray_frames(6), times=times)
    samples, _ = sample_video(path, decoder_name)
    assert get_gray_indices(samples) == [1, 2, 2, 2, 3, 4]
    assert samples.times_seconds.tolist() == [0.25, 0.75, 1.25, 1.75, 2.25, 2.75]


def test_iter_batches_samples_single_frame_video_at_time_zero(tmp_path, decoder_name):
    path = write_video(tmp_path / "v.mp4", make_gray_frames(4)[3:])
    samples, video = sample_video(path, decoder_name)
    assert (get_gray_indices(samples), samples.times_seconds.tolist()) == ([3], [0])
    assert video.read_seconds == pytest.approx(0.1)


def test_iter_batches_matches_pyav_on_real_video(decoder_name):
    samples, video = sample_video(CLIPS_DIRECTORY / "bikes.mp4", decoder_name)
    expected, _ = sample_video(CLIPS_DIRECTORY / "bikes.mp4", "pyav")
    assert video.read_seconds == pytest.approx(10)
    assert samples.times_seconds.tolist() == (np.arange(20) / 2 + 0.25).tolist()
    assert np.abs(samples.pixels - expected.pixels.astype(int)).mean((1, 2, 3)).max() < 5


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_iter_batches_applies_display_matrix(tmp_path, decoder_name, degrees, mirrored):
    displayed = np.zeros((32, 64, 3), np.uint8)
    displayed[:16, :16] = 255
    stored = np.rot90(displayed[:, ::-1] if mirrored else displayed, -degrees // 90)
    path = tmp_path / f"{'mirrored' if mirrored else 'rotated'}-{degrees}.mov"
    write_video(path, [stored] * 5, rotation=degrees, mirrored=mirrored)
    if check_expected_rejection(path, decoder_name):
        return
    samples, _ = sample_video(path, decoder_name)
    assert np.abs(samples.pixels[0] - displayed[:, ::2].astype(int)).mean() < 4


@pytest.mark.parametrize("name", TRUNCATED_OPTIONS)
def test_truncation_is_reported(tmp_path, decoder_name, name):
    frames = [frame[::2, ::2] for frame in read_clip("bikes")]
    path = write_video(tmp_path / name, frames, **TRUNCATED_OPTIONS[name])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    if check_expected_rejection(path, decoder_name):
        return
    _, video = sample_video(path, decoder_name)
    assert 2 < video.read_seconds < 8
    assert "cut off" in str(video.corruption)


def test_audio_longer_than_video_is_not_truncation(tmp_path, decoder_name):
    path = write_video(tmp_path / "v.mkv", make_gray_frames(10), audio_seconds=6)
    _, video = sample_video(path, decoder_name)
    assert video.declared_seconds > video.read_seconds + 4
    assert not video.corruption


def test_worker_decoder_reads_until_cancelled(gray_video, decoder_name):
    cancel_event = Event()
    with DECODERS[decoder_name](gray_video) as video:
        with video.open_worker_decoder(cancel_event) as worker:
            assert get_gray_indices(next(worker.iter_batches(0.5, 32, 2, 2))) == [12, 17]
        cancel_event.set()
        with video.open_worker_decoder(cancel_event) as worker, pytest.raises(FileError):
            next(worker.iter_batches(0.5, 32, 2))
        assert get_gray_indices(next(video.iter_batches(0.5, 32, 2))) == [2, 7]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.mp4", CONCAT_PLAYLIST.format("other.ts")),
        ("list.m3u8", HLS_PLAYLIST.format("other.ts")),
        ("notes.txt", "FFmpeg would demux this as a scrolling terminal.\n" * 100),
    ],
    ids=["concat", "hls", "text"],
)
def test_open_rejects_playlists_and_text(tmp_path, monkeypatch, decoder_name, name, text):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "other.ts", make_gray_frames(10))
    (tmp_path / name).write_text(text)
    with pytest.raises(FileError, match="not a video"):
        DECODERS[decoder_name](tmp_path / name)


@pytest.mark.parametrize(
    ("name", "template"),
    [("list.mp4", CONCAT_PLAYLIST), ("list.m3u8", HLS_PLAYLIST)],
    ids=["concat", "hls"],
)
def test_open_does_not_connect_to_playlist_url(tmp_path, decoder_name, name, template):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/v.ts"
        (tmp_path / name).write_text(template.format(url))
        with pytest.raises(FileError, match="not a video"):
            DECODERS[decoder_name](tmp_path / name)
        assert not select.select([server], [], [], 0)[0]


def test_open_rejects_oversized_frames(tmp_path, decoder_name):
    (path := tmp_path / "v.y4m").write_bytes(b"YUV4MPEG2 W12000 H12000 F1:1 C420\nFRAME\n")
    with pytest.raises(FileError, match="12000 x 12000; the limit"):
        DECODERS[decoder_name](path)
