import random

import av
import numpy as np
import pytest

from mqcli.video.corruption import CorruptionReport
from tests.helpers.video_fixtures import FPS, write_video
from tests.video.helpers import FAST_CODEC_OPTIONS, encode_frames, make_scene_frames, sample_video


def test_report_text_merges_close_ranges_and_lists_three():
    report = CorruptionReport()
    assert (bool(report), str(report)) == (False, "")
    for start, end in [(1, 2), (2.5, 3), (5, 6), (8, 9), (11, 12), (14, 15)]:
        report.open_range(start)
        report.close_range(end)
    report.truncation = "cut off after 16.0 s of 30.0 s"
    assert str(report) == (
        "damaged from 1.0 s to 3.0 s, from 5.0 s to 6.0 s, from 8.0 s to 9.0 s, "
        "and in 2 more places; cut off after 16.0 s of 30.0 s"
    )


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("v.mp4", "libx264"),
        ("v.mkv", "libx264"),
        ("v.ts", "libx264"),
        ("v.avi", "mpeg4"),
        ("v.webm", "libvpx"),
        ("v.wmv", "wmv2"),
    ],
)
def test_corrupt_range_is_reported_and_shifts_no_timestamp(tmp_path, name, codec):
    options = {"g": "10"} if codec == "libx264" else {"g": "10", "b": "1M"}
    path = encode_frames(tmp_path / name, make_scene_frames() * 2, codec, options=options)
    expected, _ = sample_video(path, side_px=16)
    content = bytearray(path.read_bytes())
    offset, length = len(content) * 2 // 5, len(content) // 5
    for replacement in (bytes(length), random.Random(0).randbytes(length)):
        content[offset : offset + length] = replacement
        path.write_bytes(content)
        assert_report_matches_changed_samples(path, expected)


def assert_report_matches_changed_samples(path, expected):
    samples, video = sample_video(path, side_px=16)
    is_changed = np.abs(samples.pixels - expected.pixels.astype(int)).mean((1, 2, 3)) > 1
    [(start, end)] = video.corruption.ranges
    assert (start, end) == pytest.approx(samples.times_seconds[is_changed][[0, -1]], abs=1.5)
    assert str(video.corruption) == f"damaged from {start:.1f} s to {end:.1f} s"
    middle_step = int((start + end) / 2 / 0.5)
    assert not samples.pixels[middle_step].any()  # black, not a frozen frame


@pytest.mark.parametrize(
    ("name", "container_options"),
    [
        ("v.mkv", {}),
        ("v.flv", {}),
        ("v.asf", {}),
        ("v.nut", {}),
        ("v.ts", {}),
        ("v.ts", {"muxrate": "2000k"}),
    ],
)
def test_paused_recording_is_not_corrupt(tmp_path, name, container_options):
    path = write_video(
        tmp_path / name,
        make_scene_frames(),
        codec_options=FAST_CODEC_OPTIONS["libx264"],
        times=np.arange(100) / FPS + np.arange(100) // 20 * 3,
        container_options=container_options,
    )
    _, video = sample_video(path)
    assert not video.corruption


def test_appended_mpegts_with_other_pids_is_reported(tmp_path):
    path, other_pids = (
        tmp_path / "v.ts",
        {"mpegts_start_pid": "512", "mpegts_pmt_start_pid": "4352"},
    )
    parts = [
        write_video(path, make_scene_frames(), container_options=options).read_bytes()
        for options in ({}, other_pids)
    ]
    path.write_bytes(b"".join(parts))
    _, video = sample_video(path)
    assert "after 10.0 s, 50% of the file" in str(video.corruption)


@pytest.mark.parametrize("name", ["v.mpg", "v.vob"])
def test_corrupt_range_of_mpeg_ps_covers_missing_frames(tmp_path, name):
    path = tmp_path / name
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg2video", rate=25, options={"bf": "2", "b": "300k"})
        frames = make_scene_frames() * 3
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.array(pixels), "rgb24")))
        container.mux(stream.encode())
    assert not sample_video(path)[1].corruption
    content = bytearray(path.read_bytes())
    third = len(content) // 3
    content[third : 2 * third] = bytes(third)
    path.write_bytes(content)
    [(start, end)] = sample_video(path)[1].corruption.ranges
    assert (start, end) == pytest.approx((4, 8), abs=1.5)


def test_empty_packet_repeats_frame_and_is_not_corrupt(tmp_path):
    source = write_video(tmp_path / "source.nut", make_scene_frames(), codec="mpeg4")
    with av.open(source) as reader, av.open(tmp_path / "v.nut", "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for index, packet in enumerate(packet for packet in reader.demux() if packet.size):
            if index == 31:
                empty_packet = av.Packet(b"")
                empty_packet.pts, empty_packet.dts = packet.pts, packet.dts
                empty_packet.time_base, packet = packet.time_base, empty_packet
            packet.stream = stream
            writer.mux(packet)
    samples, video = sample_video(tmp_path / "v.nut")
    assert (len(samples.pixels), str(video.corruption)) == (20, "")
