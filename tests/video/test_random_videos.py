"""Every decoder gives the frames that FFmpeg displays, or rejects the file."""

import random

import av
import numpy as np
import pytest

from mqcli.errors import FileError
from mqcli.info import describe
from mqcli.video.decoder import DEFAULT_DECODER
from tests.helpers.video_fixtures import FPS, write_video
from tests.video.helpers import FAST_CODEC_OPTIONS, sample_video

CODECS_BY_EXTENSION = {
    "mp4": ["libx264", "libx265", "mpeg4"],
    "mkv": ["libx264", "libx265", "mpeg4", "libvpx"],
    "avi": ["libx264", "mpeg4"],
    "ts": ["libx264", "libx265", "mpeg2video"],
    "flv": ["libx264"],
    "nut": ["libx264", "mpeg4"],
    "vob": ["mpeg2video"],
    "h264": ["libx264"],
    "hevc": ["libx265"],
}
FORMATS = [(name, codec) for name, codecs in CODECS_BY_EXTENSION.items() for codec in codecs]
SEED_COUNT = 2 * len(FORMATS)
BITS = np.arange(8)


def make_indexed_frame(index):
    """Return a frame of eight stripes, which are the bits of `index`."""
    stripes = (index >> BITS & 1).astype(np.uint8) * 255
    return np.broadcast_to(stripes.repeat(8)[:, None], (32, 64, 3))


def read_frame_index(pixels):
    bits = pixels.reshape(len(pixels), len(BITS), -1).mean((0, 2)) > 127
    return int((bits << BITS).sum())


@pytest.fixture(scope="module", params=range(SEED_COUNT))
def random_video(request, tmp_path_factory):
    """The path of a video, and the start time of each frame when FFmpeg decodes all in order."""
    generator = random.Random(request.param)
    extension, codec = FORMATS[request.param % len(FORMATS)]
    b_frame_count, is_open_gop = generator.randrange(4), generator.randrange(2)
    options = FAST_CODEC_OPTIONS.get(codec, {}) | {"g": generator.choice(["7", "12", "250"])}
    parameters = f"bframes={b_frame_count}:b-adapt=0:scenecut=0:open-gop={is_open_gop}"
    options |= {
        "libx264": {"x264-params": parameters},
        "libx265": {"x265-params": f"{parameters}:pools=none:log-level=none"},
        "libvpx": {},
    }.get(codec, {"bf": str(b_frame_count)})
    start_seconds = 0 if extension == "avi" else generator.choice([0, 0.7, 3600])
    frame_count = generator.randrange(40, 70)
    path = write_video(
        tmp_path_factory.mktemp("random") / f"v.{extension}",
        [make_indexed_frame(index) for index in range(frame_count)],
        codec=codec,
        codec_options=options,
        times=start_seconds + np.arange(frame_count) / FPS,
    )
    with av.open(path) as container:
        frames = list(container.decode(video=0))
    indices = [read_frame_index(frame.to_ndarray(format="rgb24")) for frame in frames]
    assert indices == list(range(frame_count))
    # AVI has no PTS, so FFmpeg displays every frame late by the depth of its reorder buffer.
    delay_frames = frames[0].dts if extension == "avi" else 0
    return path, (np.arange(frame_count) + delay_frames) / FPS


def test_decoder_gives_displayed_frames_or_rejects_file(random_video, decoder_name):
    path, starts_seconds = random_video
    try:
        samples, video = sample_video(path, decoder_name, side_px=None)
    except FileError:
        assert decoder_name != DEFAULT_DECODER
        return
    expected = (np.searchsorted(starts_seconds, samples.times_seconds) - 1).clip(min=0)
    assert [read_frame_index(pixels) for pixels in samples.pixels] == expected.tolist()
    assert video.read_seconds == pytest.approx(starts_seconds[-1] + 1 / FPS, abs=0.01)
    assert not video.corruption


def test_describe_gives_duration_and_frame_rate(random_video):
    path, starts_seconds = random_video
    metadata = describe(path)
    assert metadata["duration_seconds"] == pytest.approx(len(starts_seconds) / FPS, abs=0.35)
    assert metadata["frames_per_second"] == FPS
