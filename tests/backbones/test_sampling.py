import math

import numpy as np
import pytest

from mqcli.backbones.registry import SLOWFAST
from mqcli.video.pyav import PyAvDecoder
from tests.helpers.video_fixtures import write_video

LEVELS_PER_FRAME = 7  # the grey level of a frame encodes its index


@pytest.mark.parametrize("frame_count", [1, 11, 16, 17, 32])
def test_sliding_clip_sampler_resamples_to_ego4d_clips(tmp_path, frame_count):
    frames = [np.full((32, 48, 3), LEVELS_PER_FRAME * n, np.uint8) for n in range(frame_count)]
    with PyAvDecoder(write_video(tmp_path / "v.mp4", frames)) as video:
        clips = [clip for [clip], _ in SLOWFAST.sampler.sample_batches(video)]
    resampled_count = 3 * frame_count  # from 10 to 30 frames per second
    assert len(clips) == max(math.ceil((resampled_count - 32) / 16), 0) + 1
    for step, clip in enumerate(clips):
        start = max(min(16 * step, resampled_count - 32), 0)
        expected = [min(start + offset, resampled_count - 1) // 3 for offset in range(32)]
        assert np.rint(clip.mean((1, 2, 3)) / LEVELS_PER_FRAME).tolist() == expected
