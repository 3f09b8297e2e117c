"""What extraction and search require of every entry of BACKBONES."""

import numpy as np
import pytest

from mqcli.backbones.registry import BACKBONES
from mqcli.utils.arrays import normalize_l2
from mqcli.video.pyav import PyAvDecoder
from tests.helpers.video_fixtures import FPS, read_clip, write_video

pytestmark = pytest.mark.real_backbone

DURATION_BATCHES = 4.4  # the last batch is partial
TEXT_BACKBONES = [name for name, backbone in BACKBONES.items() if backbone.open_vocabulary]


@pytest.fixture(scope="module", params=BACKBONES)
def backbone(request):
    return BACKBONES[request.param]


@pytest.fixture(scope="module")
def frames(backbone):
    count = round(DURATION_BATCHES * backbone.sampler.batch_seconds * FPS)
    clip = read_clip("bikes")
    return [clip[7 * index % len(clip)][::4, ::4] for index in range(count)]


@pytest.fixture(scope="module")
def video_path(frames, tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("contract") / "video.mp4", frames)


@pytest.fixture(scope="module")
def batches(backbone, video_path):
    return sample_batches(backbone, video_path, first_batch=0)


def sample_batches(backbone, path, first_batch):
    with PyAvDecoder(path) as video:
        return list(backbone.sampler.sample_batches(video, first_batch))


def test_sampler_yields_uniform_rgb_clips_with_one_step_count_each(batches):
    clip_shape = batches[0].pixels.shape[1:]
    assert (len(clip_shape), clip_shape[-1]) == (4, 3)
    for pixels, step_counts in batches:
        assert (pixels.dtype, step_counts.dtype) == (np.uint8, np.int64)
        assert (pixels.shape[1:], step_counts.shape) == (clip_shape, (len(pixels),))
        assert step_counts.min() >= 1


def test_sampler_step_counts_cover_the_video(backbone, batches, frames):
    sampler, step_seconds = backbone.sampler, backbone.feature_config.step_seconds
    *full_counts, last_count = step_counts = [batch.step_counts.sum() for batch in batches]
    assert set(full_counts) == {sampler.batch_steps}
    assert 1 <= last_count <= sampler.batch_steps
    assert sampler.batch_seconds == pytest.approx(sampler.batch_steps * step_seconds)
    assert sum(step_counts) == pytest.approx(len(frames) / FPS / step_seconds, abs=1)


def test_sampler_from_later_batch_yields_the_tail(backbone, video_path, batches):
    tail = sample_batches(backbone, video_path, first_batch=2)
    assert len(tail) == len(batches) - 2 > 1
    for actual, expected in zip(tail, batches[2:], strict=True):
        np.testing.assert_array_equal(actual.pixels, expected.pixels)
        np.testing.assert_array_equal(actual.step_counts, expected.step_counts)


def test_encode_clips_returns_feature_dim_independently_of_batch(
    backbone, batches, load_video_encoder
):
    encoder = load_video_encoder(backbone)
    clips = np.stack([batches[0].pixels[0], batches[-1].pixels[-1] // 2])
    batched = encoder.encode_clips(clips).astype(float)
    separate = np.vstack([encoder.encode_clips(clip[None]) for clip in clips]).astype(float)
    assert batched.shape == separate.shape == (2, backbone.feature_dim)
    # A batch can change the order of summation, but not nearly as much as another clip would.
    errors = np.linalg.norm(batched - separate, axis=1)
    assert errors.max() < 0.05 * np.linalg.norm(separate[0] - separate[1])


@pytest.mark.parametrize("name", TEXT_BACKBONES)
def test_encode_texts_shares_embedding_space_with_clips(
    name, load_video_encoder, load_text_encoder
):
    backbone = BACKBONES[name]
    text_embeddings = load_text_encoder(backbone).encode_texts(["a red image", "a blue image"])
    assert text_embeddings.shape == (2, backbone.feature_dim)
    side_px = backbone.open_vocabulary.side_px
    clips = np.zeros((2, 1, side_px, side_px, 3), np.uint8)
    clips[0, ..., 0] = clips[1, ..., 2] = 255
    clip_embeddings = load_video_encoder(backbone).encode_clips(clips)
    assert (clip_embeddings @ normalize_l2(text_embeddings).T).argmax(1).tolist() == [0, 1]
