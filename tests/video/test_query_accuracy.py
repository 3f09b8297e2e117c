"""SigLIP2 finds a moment in videos of unusual colour, aspect ratio or duration."""

import numpy as np
import pytest

from mqcli.query import Searcher
from tests.helpers.video_fixtures import FPS, read_clip
from tests.video.helpers import RABBIT_QUERY, RABBIT_SECONDS, encode_frames, make_scene_frames

pytestmark = pytest.mark.real_backbone


@pytest.fixture(scope="module")
def find_rabbit(tmp_path_factory):
    """A function that returns the start and end of the only moment in a video."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MQ_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        searcher = Searcher(device="cpu")

    def find_moment(path):
        [result] = searcher.query(path, RABBIT_QUERY)
        assert not result.error
        [moment] = result.moments
        return moment.start, moment.end

    return find_moment


def test_query_finds_moment_in_grayscale_video(find_rabbit, tmp_path):
    path = encode_frames(tmp_path / "v.mkv", make_scene_frames(1), "ffv1", "gray")
    assert find_rabbit(path) == pytest.approx(RABBIT_SECONDS, abs=1)


@pytest.mark.parametrize(("top_px", "left_px"), [(466, 0), (0, 480)], ids=["portrait", "wide"])
def test_query_finds_moment_at_frame_edge(find_rabbit, tmp_path, top_px, left_px):
    padding = (top_px, 0), (left_px, 0), (0, 0)
    frames = [np.pad(frame, padding, constant_values=128) for frame in make_scene_frames(1)]
    path = encode_frames(tmp_path / "v.mp4", frames)
    assert find_rabbit(path) == pytest.approx(RABBIT_SECONDS, abs=1)


@pytest.mark.parametrize("frame_count", [1, 5])
def test_query_finds_moment_in_video_of_at_most_one_step(find_rabbit, tmp_path, frame_count):
    path = encode_frames(tmp_path / "v.mp4", read_clip("bigbuckbunny")[:frame_count])
    assert find_rabbit(path) == pytest.approx((0, frame_count / FPS), abs=0.1)
