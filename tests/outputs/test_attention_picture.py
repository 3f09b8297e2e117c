"""The attention figure, and the attention map and thumbnails that it plots."""

import numpy as np
import pytest
from PIL import Image, ImageColor

from mqcli.errors import MqError
from mqcli.outputs.attention_picture import draw_attention
from mqcli.query import Searcher
from mqcli.results import AttentionMap, LayerAttention, Moment
from mqcli.video.pyav import PyAvDecoder
from tests.helpers.synthetic_data import CLASSES, make_embeddings
from tests.helpers.video_fixtures import FPS, write_video

ATTENTION_COLOR, MOMENT_COLOR = "#1f5fa8", "#f2b134"


def match_color(pixels, color):
    """Return a (height, width) mask of the pixels within a video codec's error of `color`."""
    return np.abs(pixels - ImageColor.getrgb(color)).max(axis=2) < 12


def get_column_range(mask):
    return np.flatnonzero(mask.any(axis=0))[[0, -1]]


def test_draw_attention_aligns_weights_moment_and_thumbnails(tmp_path):
    # A 10 s video that turns from red to green at 4 s, with a moment from 2 to 5 s.
    colors = [(255, 0, 0)] * 4 * FPS + [(0, 255, 0)] * 6 * FPS
    video = write_video(tmp_path / "v.mp4", [np.full((48, 64, 3), rgb, np.uint8) for rgb in colors])
    peaked_weights = np.zeros(10)
    peaked_weights[6:8] = 0.25, 0.75
    layers = [
        LayerAttention("uniform", 0, 1.0, np.full(10, 0.1), 0.3),
        LayerAttention("peaked", 0, 1.0, peaked_weights, 0.0),
    ]
    attention = AttentionMap(Moment("v.mp4", "run", 1, 2, 5, 0.5), np.arange(11.0), layers, video)
    draw_attention(attention, tmp_path / "a.png")

    with Image.open(tmp_path / "a.png") as image:
        pixels = np.asarray(image.convert("RGB"), int)
    attention_mask = match_color(pixels, ATTENTION_COLOR)
    row_indices = np.flatnonzero(attention_mask.any(axis=1))
    uniform_rows, peaked_rows = np.split(row_indices, np.flatnonzero(np.diff(row_indices) > 1) + 1)
    left, right = get_column_range(attention_mask[uniform_rows])  # the whole time axis

    def get_time_range(mask):
        return pytest.approx(10 * (get_column_range(mask) - left) / (right - left), abs=0.05)

    assert get_time_range(attention_mask[peaked_rows]) == [6, 8]
    bar_columns = [round(left + seconds / 10 * (right - left)) for seconds in (6.5, 7.5)]
    low_bar_px, high_bar_px = attention_mask[peaked_rows][:, bar_columns].sum(axis=0)
    assert low_bar_px / high_bar_px == pytest.approx(1 / 3, abs=0.05)
    assert get_time_range(match_color(pixels, MOMENT_COLOR)) == [2, 5]
    assert get_time_range(match_color(pixels, "#ff0000")) == [0, 4]
    assert get_time_range(match_color(pixels, "#00ff00")) == [4, 10]


def test_attention_is_limited_to_blocks_that_overlap_moment(trained_directory, tmp_path):
    np.save(features := tmp_path / "v.npy", make_embeddings(30, [(1, 13, 19)]))
    searcher = Searcher(trained_directory / "w.safetensors")
    attention = searcher.attention(features, CLASSES[1])
    assert attention.moment == next(searcher.query(features, CLASSES[1])).moments[0]
    step_ranges = [np.flatnonzero(layer.shares)[[0, -1]].tolist() for layer in attention.layers]
    assert step_ranges == [[24, 39], [16, 47], [0, 59]]  # blocks of 8, 16 and 32 steps
    first_layer = attention.layers[0]
    assert first_layer.share_inside == pytest.approx(first_layer.shares[26:38].sum(), abs=0.1)


@pytest.mark.parametrize(
    ("name", "rank", "cause"),
    [
        ("features", 1, "features: .*videos"),
        ("features/a.npy", 999, "--rank.*999"),
        ("missing.npy", 1, "missing.npy"),
    ],
)
def test_attention_rejects_ambiguous_or_missing_moment(trained_directory, name, rank, cause):
    with pytest.raises(MqError, match=cause):
        Searcher(trained_directory / "w.safetensors").attention(trained_directory / name, rank=rank)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_thumbnails_are_frames_displayed_at_requested_times(tmp_path, suffix):
    frames = [np.full((48, 64, 3), 20 * (index // FPS), np.uint8) for index in range(12 * FPS)]
    with PyAvDecoder(write_video(tmp_path / f"v{suffix}", frames)) as decoder:
        thumbnails = list(dict(decoder.iter_frames_at([0.5, 0.51, 3.5, 11.5, 99], 32)).values())
    assert [round(thumbnail.mean() / 20) for thumbnail in thumbnails] == [0, 0, 3, 11, 11]
    assert thumbnails[0].shape == (24, 32, 3)
