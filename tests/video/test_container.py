"""The choice of the video stream, its displayed size, and the frame size limit."""

import av
import numpy as np
import pytest

from mqcli.errors import FileError
from mqcli.info import describe
from mqcli.video import container as container_module
from mqcli.video.transforms import FrameConverter
from tests.helpers.video_fixtures import FPS, write_video
from tests.video.helpers import encode_frames, get_gray_indices, make_gray_frames, sample_video


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv"])
@pytest.mark.parametrize(
    ("sides_px", "default_flags", "expected_index"),
    [
        ((64, 32), (False, True), 1),
        ((32, 64), (True, False), 0),
        ((32, 64), (True, True), 1),
        ((32, 32), (True, True), 0),
    ],
)
def test_default_then_largest_stream_is_selected(
    tmp_path, decoder_name, name, sides_px, default_flags, expected_index
):
    with av.open(path := tmp_path / name, "w") as container:
        streams = [container.add_stream("mpeg4", FPS, width=side, height=side) for side in sides_px]
        for stream, is_default in zip(streams, default_flags, strict=True):
            stream.disposition = av.stream.Disposition.default if is_default else 0
        for stream, pixels in zip(streams, make_gray_frames(2), strict=True):
            for _ in range(5):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
            container.mux(stream.encode())
    if decoder_name == "decord":
        with pytest.raises(FileError, match="several video streams"):
            sample_video(path, decoder_name)
    else:
        assert get_gray_indices(sample_video(path, decoder_name)[0]) == [expected_index]


@pytest.mark.parametrize(("rotation", "expected_size"), [(0, (96, 64)), (90, (64, 96))])
def test_describe_gives_display_size(tmp_path, rotation, expected_size):
    options = {"x264-params": "sar=3/2"}
    path = write_video(
        tmp_path / "v.mp4", make_gray_frames(2), codec_options=options, rotation=rotation
    )
    metadata = describe(path)
    assert (metadata["width"], metadata["height"]) == expected_size


@pytest.mark.parametrize("side_px", [8194, 13_000])
def test_oversized_avi_is_rejected(tmp_path, side_px):
    path = encode_frames(tmp_path / "v.avi", make_gray_frames(1), "mjpeg", "yuvj420p")
    content = path.read_bytes()
    for size_bytes, byte_order in [(4, "little"), (2, "big")]:  # in the AVI and JPEG headers
        old_size, new_size = (side.to_bytes(size_bytes, byte_order) * 2 for side in (64, side_px))
        content = content.replace(old_size, new_size)
    path.write_bytes(content)
    with pytest.raises(FileError, match=f"{side_px} x {side_px}; the limit"):
        sample_video(path)


def test_frame_size_limit_applies_after_size_change(tmp_path, monkeypatch):
    path, frames = tmp_path / "v.ts", make_gray_frames(30)
    parts = frames * 3, [frame.repeat(2, 0) for frame in frames]
    path.write_bytes(b"".join([encode_frames(path, part).read_bytes() for part in parts]))
    monkeypatch.setattr(container_module, "MAX_FRAME_SIDE_PX", 64)
    assert describe(path)["height"] == 64
    with pytest.raises(FileError, match="64 x 128; the limit"):
        sample_video(path)


@pytest.mark.parametrize("tag", ["colorspace", "color_primaries", "color_trc"])
def test_every_colour_tag_is_converted(tag):
    for value in [*range(20), 255]:
        frame = av.VideoFrame.from_ndarray(np.full((24, 16), 128, np.uint8), "yuv420p")
        setattr(frame, tag, value)
        pixels = FrameConverter().convert_to_rgb(frame, 8)
        assert np.ptp(pixels) <= 2  # still gray
