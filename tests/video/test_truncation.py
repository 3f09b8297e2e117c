"""Truncated files are reported, and intact ones are not, whatever their headers declare."""

import struct
from types import SimpleNamespace

import av
import numpy as np
import pytest

from mqcli.info import describe
from tests.helpers.video_fixtures import FPS, write_video
from tests.video.helpers import make_gray_frames, sample_video

NOISE_FRAMES = np.random.default_rng(0).integers(256, size=(30, 48, 48, 3), dtype=np.uint8)
# `write_video` options by muxer.
MUXER_OPTIONS = {
    "matroska": {},
    "mp4": {"container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "avi": {"codec": "mpeg4"},
    "flv": {},
    "mpegts": {},
    "vob": {"codec": "mpeg2video"},
    "ogg": {"codec": "libvpx"},
    "asf": {"codec": "wmv2"},
}


@pytest.mark.parametrize("is_piped", [False, True])
@pytest.mark.parametrize("muxer", MUXER_OPTIONS)
def test_only_truncated_file_is_reported(tmp_path, muxer, is_piped):
    with (path := tmp_path / "video").open("wb") as file:
        output = SimpleNamespace(write=file.write) if is_piped else file
        write_video(output, NOISE_FRAMES, format=muxer, **MUXER_OPTIONS[muxer])
    assert not sample_video(path)[1].corruption
    assert describe(path)["duration_seconds"] == pytest.approx(3, abs=0.25)
    if (muxer, is_piped) != ("asf", True):  # it states no size
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5 | 1])
        assert "cut off" in sample_video(path)[1].corruption.truncation


def test_truncated_nut_with_invalid_index_offset_is_decoded(tmp_path):
    path = write_video(tmp_path / "v.nut", NOISE_FRAMES)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2] + b"\x01" * 12)
    assert sample_video(path)[1].read_seconds > 0.5


def test_overstated_duration_is_not_truncation(tmp_path):
    path = write_video(tmp_path / "v.mkv", make_gray_frames(30))
    path.write_bytes(path.read_bytes().replace(struct.pack(">d", 3000), struct.pack(">d", 60_000)))
    _, video = sample_video(path)
    assert (video.declared_seconds, bool(video.corruption)) == (60, False)


def test_unreadable_last_cluster_is_reported(tmp_path):
    path = write_video(tmp_path / "v.mkv", NOISE_FRAMES, codec="libvpx", codec_options={"g": "99"})
    with av.open(path) as container:
        offsets = [packet.pos for packet in container.demux() if packet.size]
    content = bytearray(path.read_bytes())
    start, end = offsets[5] - 3, offsets[-1]  # a block's ID and size precede `pos`
    content[start:end] = bytes(end - start)
    path.write_bytes(content)
    assert sample_video(path)[1].corruption


def test_duration_estimated_from_bit_rate_is_ignored(tmp_path):
    with av.open(path := tmp_path / "v.mkv", "w", options={"live": "1"}) as container:
        stream = container.add_stream("mpeg4", FPS, width=48, height=48)
        audio = container.add_stream("pcm_u8", 8000, layout="mono")
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 80), np.uint8), "u8", "mono")
        samples.sample_rate, samples.pts = 8000, 0
        container.mux(audio.encode(samples))
        for pixels in NOISE_FRAMES:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
    with av.open(path) as container:
        assert container.duration_estimation_method == "bitrate"
    _, video = sample_video(path)
    assert (video.declared_seconds, bool(video.corruption)) == (None, False)


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.avi"])
def test_trailing_data_is_not_truncation(tmp_path, name):
    path = write_video(tmp_path / name, make_gray_frames(10))
    path.write_bytes(path.read_bytes() + b"A camera's trailer. " * 10)
    assert not sample_video(path)[1].corruption
