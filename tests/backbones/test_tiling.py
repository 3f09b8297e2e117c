"""Very wide and very tall video is searched tile by tile."""

import numpy as np
import pytest

from mqcli import Searcher
from mqcli.backbones.tiling import TileLayout, read_tile_layout
from mqcli.extractor import Extractor
from mqcli.features.native_format import load_features
from tests.helpers.video_fixtures import read_clip, write_video


@pytest.mark.parametrize(
    ("width", "height", "rotation", "expected"),
    [
        (96, 40, 0, None),
        (40, 96, 0, None),
        (128, 18, 0, TileLayout(7, is_wide=True)),
        (128, 32, 90, TileLayout(9, is_wide=False)),
        (16, 2000, 0, TileLayout(24, is_wide=False)),
    ],
)
def test_layout_follows_display_size(tmp_path, width, height, rotation, expected):
    frames = [np.zeros((height, width, 3), np.uint8)]
    assert read_tile_layout(write_video(tmp_path / "v.mp4", frames, rotation=rotation)) == expected


@pytest.mark.parametrize(("axis", "subject_index"), [(1, 0), (1, 2), (0, 4)])
def test_subject_in_one_part_of_frame_is_found(tmp_path, axis, subject_index):
    street, rabbit = (read_clip(name)[0][::4, ::4] for name in ("bikes", "bigbuckbunny"))
    frames = [
        np.concatenate(
            [
                rabbit if index == subject_index and 12 <= second < 18 else street
                for index in range(5)
            ],
            axis,
        )
        for second in range(24)
    ]
    video = write_video(tmp_path / "v.mp4", frames, times=range(24))
    [extraction] = Extractor(device="cpu").extract(video, tmp_path)
    assert load_features(extraction.output).embeddings.shape[1] == 768
    searcher = Searcher(device="cpu")
    for source, start in [(video, None), (extraction.output, 4)]:
        [result] = searcher.query(source, "a cartoon rabbit", start=start)
        [moment] = result.moments
        assert (moment.start, moment.end) == pytest.approx((12, 18), abs=0.5)
