from bisect import bisect_right

import numpy as np
import pytest

from mqcli.video.pyav import PyAvDecoder
from tests.helpers.video_fixtures import read_clip, write_video


@pytest.mark.parametrize(
    ("name", "codec"),
    [("v.mp4", "libx264"), ("v.mkv", "libx264"), ("v.mov", "mpeg4"), ("v.nut", "rawvideo")],
)
def test_frame_skipping_changes_no_sample(tmp_path, name, codec):
    frames = [frame[::2, ::2] for frame in read_clip("bigbuckbunny")]
    times = np.random.default_rng(0).choice([0.1, 0.1, 0.1, 0.2, 0.9], len(frames)).cumsum()
    path = write_video(tmp_path / name, frames, codec=codec, times=times)
    with PyAvDecoder(path) as reference:
        all_frames = list(reference.iter_frames_from(0))
    converter = reference.converter
    all_pixels = [converter.convert_to_rgb(frame.load_frame(), 32) for frame in all_frames]
    ends_seconds = [frame.end_seconds for frame in all_frames]

    for step_seconds in (0.5, 0.2, 1 / 30):
        with PyAvDecoder(path) as video:
            [samples] = video.iter_batches(step_seconds, 32, 10_000)
        assert video.read_seconds == reference.read_seconds
        expected = [all_pixels[bisect_right(ends_seconds, time)] for time in samples.times_seconds]
        np.testing.assert_array_equal(samples.pixels, expected, f"step_seconds={step_seconds}")
