"""The runs of steps into which `FrameSampler` groups a decoder's frames."""

from types import SimpleNamespace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mqcli.backbones.sampling import FrameSampler
from mqcli.video.decoder import FrameBatch
from tests.helpers.video_fixtures import read_clip

SAMPLER = FrameSampler(step_seconds=0.5, side_px=208)


def get_run_lengths(pixels):
    frames = FrameBatch(pixels[:, :208, :208], (np.arange(len(pixels)) + 0.5) / 2)
    [(_, run_lengths)] = SAMPLER.sample_batches(SimpleNamespace(iter_batches=lambda *_: [frames]))
    return run_lengths


@settings(max_examples=30)
@given(st.integers(1, SAMPLER.batch_steps), st.data())
def test_runs_cover_batch_and_never_span_shot_boundary(step_count, data):
    boundary = data.draw(st.integers(0, step_count))
    first_shot = read_clip("bigbuckbunny")[:boundary]
    second_shot = read_clip("carphone_pristine")[boundary:step_count]
    run_lengths = get_run_lengths(np.stack(first_shot + second_shot))
    assert run_lengths.sum() == step_count
    assert len(run_lengths) <= SAMPLER.max_frames_per_batch
    assert boundary in [0, *run_lengths.cumsum()]


def test_static_scene_is_one_run_until_small_object_appears():
    noise = np.random.default_rng(0).normal(0, 4, (SAMPLER.batch_steps, 216, 384, 3))
    pixels = (read_clip("bikes")[0] + noise).clip(0, 255).astype(np.uint8)
    pixels[::2, :8, :16] ^= 255  # a clock overlay
    assert get_run_lengths(pixels).tolist() == [32]
    pixels[20, 96:112, 96:112] ^= 128
    assert get_run_lengths(pixels).tolist() == [20, 1, 11]
    assert get_run_lengths(pixels // 25).tolist() == [20, 1, 11]  # in low light
