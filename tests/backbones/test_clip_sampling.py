"""`FrameSampler` with clips of several frames."""

from dataclasses import replace

import numpy as np
import pytest

from mqcli.backbones.sampling import FrameSampler
from mqcli.video.pyav import PyAvDecoder
from tests.helpers.video_fixtures import write_video

IMAGE_SAMPLER = FrameSampler(step_seconds=0.5, side_px=16, max_frames_per_batch=8)
CLIP_SAMPLER = replace(IMAGE_SAMPLER, clip_frames=8, frames_per_step=3)


def sample_video(path, sampler, first_batch=0):
    with PyAvDecoder(path) as video:
        return list(sampler.adapt_to_video(path).sample_batches(video, first_batch))


def write_fade(path, frame_count, width_px=32):
    """Each frame is one level brighter than the previous one."""
    return write_video(path, [np.full((32, width_px, 3), n, np.uint8) for n in range(frame_count)])


@pytest.mark.parametrize("width_px", [32, 128])
def test_clips_cover_their_runs_in_order(tmp_path, width_px):
    path = write_fade(tmp_path / "fade.mp4", 240, width_px)
    batches = sample_video(path, CLIP_SAMPLER)
    for clips, images in zip(batches, sample_video(path, IMAGE_SAMPLER), strict=True):
        assert np.array_equal(clips.step_counts, images.step_counts)
        levels = clips.pixels.mean((2, 3, 4))  # (clips, frames)
        assert (np.diff(levels) >= 0).all()
        assert (levels[:, -1] - levels[:, 0] >= 9).all()
        assert levels.mean(1) == pytest.approx(images.pixels.mean((1, 2, 3, 4)), abs=6)
    [resumed] = sample_video(path, CLIP_SAMPLER, first_batch=1)
    assert np.array_equal(resumed.pixels, batches[1].pixels)


@pytest.mark.parametrize("frame_count", [1, 3, 162])
def test_short_batch_has_one_full_clip(tmp_path, frame_count):
    batch = sample_video(write_fade(tmp_path / "fade.mp4", frame_count), CLIP_SAMPLER)[-1]
    assert batch.pixels.shape == (1, 8, 16, 16, 3)
    assert batch.step_counts.tolist() == [1]
