"""The same scenes, encoded as different cameras and recorders do, decode to the same frames."""

from fractions import Fraction
from functools import partial

import av
import numpy as np
import pytest

from mqcli.query import Searcher
from tests.helpers.video_fixtures import FPS, write_video
from tests.video.helpers import (
    RABBIT_QUERY,
    RABBIT_SECONDS,
    encode_frames,
    make_scene_frames,
    sample_video,
)

PQ, HLG, BT2020, FULL_RANGE = 16, 18, 9, 2  # FFmpeg's enum values
HIGH_QUALITY = {"crf": "10"}


def write_hdr(path, frames, color_trc):
    """Encode `frames` according to BT.2100, with reference white at 203 nits."""
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = 203 * (np.float32(frames) / 255) ** 2.4 @ np.float32(to_bt2020).T
    if color_trc == PQ:
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = (nits / 1000) ** (1 / 1.2)
        upper_segment = 0.17883277 * np.log((12 * scene).clip(min=1) - 0.28466892) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper_segment)
    tags = {"color_trc": color_trc, "colorspace": BT2020, "color_primaries": BT2020}
    pixels = (65535 * signal).astype(np.uint16)
    encode_frames(path, pixels, pix_fmt="yuv420p10le", options=HIGH_QUALITY, **tags)


def write_interlaced(path, frames):
    interlaced = np.stack(frames)
    interlaced[:-1, 1::2] = interlaced[1:, 1::2]
    encode_frames(path, interlaced, options={"flags": "+ildct+ilme"})


def write_anamorphic(path, frames):
    encode_frames(path, [frame[:, ::2] for frame in frames], sample_aspect_ratio=Fraction(2))


def write_resolution_change(path, frames):
    parts = frames[:50], [frame.repeat(2, 0).repeat(2, 1) for frame in frames[50:]]
    path.write_bytes(b"".join([encode_frames(path, part).read_bytes() for part in parts]))


def write_edit_list(path, frames):
    """Prepend 25 frames with negative timestamps, which the MP4 muxer hides by an edit list."""
    write_video(path, frames[-25:] + frames, times=np.arange(-25, len(frames)) / FPS)


WRITERS = {
    "plain.mp4": encode_frames,
    "interlaced.mts": write_interlaced,
    "anamorphic.mp4": write_anamorphic,
    "full-range.webm": partial(
        encode_frames, codec="libvpx-vp9", options={"b": "1M"}, color_range=FULL_RANGE
    ),
    "pq.mkv": partial(write_hdr, color_trc=PQ),
    "hlg.mov": partial(write_hdr, color_trc=HLG),
    "cover-art.mp4": partial(encode_frames, cover_disposition=av.stream.Disposition.attached_pic),
    "unmarked-cover-art.mkv": partial(encode_frames, cover_disposition=0),
    "resolution-change.ts": write_resolution_change,
    "edit-list.mp4": write_edit_list,
}


@pytest.fixture(scope="module")
def expected_pixels(tmp_path_factory):
    path = tmp_path_factory.mktemp("reference") / "v.mp4"
    encode_frames(path, make_scene_frames(), options=HIGH_QUALITY)
    return sample_video(path, side_px=16)[0].pixels.astype(int)


@pytest.mark.parametrize("name", WRITERS)
def test_encoding_variant_gives_same_pixels_and_moment(expected_pixels, tmp_path, name):
    WRITERS[name](path := tmp_path / name, make_scene_frames())
    samples, _ = sample_video(path, side_px=16)
    assert np.median(np.abs(samples.pixels - expected_pixels).mean((1, 2, 3))) < 4
    [result] = Searcher(device="cpu").query(path, RABBIT_QUERY)
    assert not result.error
    [moment] = result.moments
    assert (moment.start, moment.end) == pytest.approx(RABBIT_SECONDS, abs=1)
