from contextlib import closing
from dataclasses import replace
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest

from mqcli.backbones.registry import SLOWFAST
from mqcli.backbones.sampling import FrameSampler
from mqcli.video.parallel_decode import ALL_BATCHES, BatchRange, decode_in_parallel
from mqcli.video.pyav import PyAvDecoder
from tests.helpers.video_fixtures import read_clip, write_video
from tests.video.helpers import FAST_CODEC_OPTIONS

SAMPLER = FrameSampler(step_seconds=0.125, side_px=32, batch_steps=16, batches_per_chunk=2)
TIMEOUT_SECONDS = 20


class WorkerTrackingDecoder(PyAvDecoder):
    has_opened_worker = False

    def open_worker_decoder(self, cancel_event):
        self.has_opened_worker = True
        return super().open_worker_decoder(cancel_event)


@pytest.fixture(autouse=True)
def use_four_workers(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")


def write_long_video(path, codec="libx264", repeat_count=2, **options):
    """Write a sequence of about 150 small frames `repeat_count` times."""
    frames = [frame[::4, ::4] for frame in read_clip("bikes") + read_clip("bigbuckbunny")]
    options.setdefault("codec_options", FAST_CODEC_OPTIONS.get(codec))
    return write_video(path, frames * repeat_count, codec=codec, **options)


def assert_matches_sequential_decode(path, batch_range=ALL_BATCHES, sampler=SAMPLER):
    """Return the closed decoder of the parallel pass."""
    with WorkerTrackingDecoder(path) as video, PyAvDecoder(path, thread_count=1) as reference:
        batches = list(decode_in_parallel(video, sampler, batch_range))
        expected = list(sampler.sample_batches(reference))[batch_range.first :]
    assert len(expected) > 3
    np.testing.assert_equal(batches, expected[: batch_range.length])
    if batch_range.length is None:
        assert video.read_seconds == reference.read_seconds
        assert str(video.corruption) == str(reference.corruption)
    return video


@pytest.mark.parametrize(
    ("name", "codec", "is_parallel"),
    [
        ("v.mp4", "libx264", True),
        ("v.mkv", "libx264", True),
        ("v.mov", "libx265", True),
        ("v.webm", "libvpx", True),
        ("v.mov", "mpeg4", True),
        ("v.ts", "libx264", False),
    ],
)
def test_parallel_decode_matches_sequential(tmp_path, name, codec, is_parallel):
    times = 7 + np.random.default_rng(0).choice([0.1, 0.1, 0.1, 0.2], 1000).cumsum()
    path = write_long_video(tmp_path / name, codec, times=times)
    for batch_range in (ALL_BATCHES, BatchRange(first=3, length=9)):
        assert assert_matches_sequential_decode(path, batch_range).has_opened_worker == is_parallel


@pytest.mark.parametrize("frame_count", [46, 50, 53, 91])
def test_overlapping_clips_match_sequential_when_audio_outlasts_video(tmp_path, frame_count):
    frames = [frame[::4, ::4] for frame in read_clip("bikes")[:frame_count]]
    path = write_video(tmp_path / "v.mp4", frames, audio_seconds=15)
    sampler = replace(SLOWFAST.sampler, side_px=16)
    assert assert_matches_sequential_decode(path, sampler=sampler).has_opened_worker


@pytest.mark.parametrize(("is_truncated", "expected_text"), [(True, "cut off"), (False, "damaged")])
@pytest.mark.parametrize(("name", "options"), [("v.mp4", {"movflags": "faststart"}), ("v.mkv", {})])
def test_corruption_matches_sequential(tmp_path, name, options, is_truncated, expected_text):
    path = write_long_video(
        tmp_path / name, repeat_count=4, codec_options={}, container_options=options
    )
    content = bytearray(path.read_bytes())
    offset = len(content) * 2 // 3
    content[offset : None if is_truncated else offset + 3000] = bytes(3000)
    path.write_bytes(content)
    assert expected_text in str(assert_matches_sequential_decode(path).corruption)


def test_closing_generator_cancels_workers(tmp_path):
    worker_blocked, wait_results = Event(), []

    def block_after_first_chunk(video, first_batch):
        if first_batch == 0:
            yield from SAMPLER.sample_batches(video)
        else:
            worker_blocked.set()
            wait_results.append(video.cancel_event.wait(TIMEOUT_SECONDS))

    sampler = SimpleNamespace(
        batch_seconds=SAMPLER.batch_seconds,
        batches_per_chunk=SAMPLER.batches_per_chunk,
        sample_batches=block_after_first_chunk,
    )
    with (
        PyAvDecoder(write_long_video(tmp_path / "v.mp4")) as video,
        closing(decode_in_parallel(video, sampler)) as batches,
    ):
        next(batches)
        assert worker_blocked.wait(TIMEOUT_SECONDS)
    assert set(wait_results) == {True}
