import av
import numpy as np
import pytest

from mqcli.video.audio import AudioReader
from mqcli.video.pyav import PyAvDecoder
from tests.helpers.video_fixtures import CLIPS_DIRECTORY

BUNNY_SECONDS = 5.3


def read_audio(path, start_seconds, seconds, sample_rate, layout):
    with PyAvDecoder(path) as video:
        reader = AudioReader(video, start_seconds, sample_rate=sample_rate, layout=layout)
        return reader.read_samples(seconds * sample_rate)


@pytest.mark.parametrize(("sample_rate", "layout"), [(16_000, "mono"), (48_000, "stereo")])
def test_read_samples_resamples_and_pads_end_with_silence(sample_rate, layout):
    frame = read_audio(CLIPS_DIRECTORY / "bigbuckbunny.mp4", 4, 2, sample_rate, layout)
    samples = frame.to_ndarray()
    assert (frame.sample_rate, frame.layout.name) == (sample_rate, layout)
    assert samples.shape == (av.AudioLayout(layout).nb_channels, 2 * sample_rate)
    end_seconds = 4 + np.flatnonzero(samples[0])[-1] / sample_rate
    assert end_seconds == pytest.approx(BUNNY_SECONDS, abs=0.05)


def test_read_samples_without_audio_stream_returns_silence():
    samples = read_audio(CLIPS_DIRECTORY / "bikes.mp4", 0, 1, 8000, "mono").to_ndarray()
    np.testing.assert_array_equal(samples, np.zeros((1, 8000), np.float32), strict=True)
