"""The real backbone and the bundled weights on real videos. All tests share one searcher."""

import numpy as np
import pytest
from PIL import Image

from mqcli import save
from mqcli.backbones.registry import SIGLIP2
from mqcli.extraction.cache import FeatureCache
from mqcli.features.features import Features
from tests.helpers.video_fixtures import CLIPS_DIRECTORY, FPS, read_clip, write_video
from tests.search.segments import approx_segment, get_segments

pytestmark = pytest.mark.real_backbone

RABBIT_TEXT = "a cartoon rabbit stretches"
MAN_TEXT = "a man in a bow tie talks inside a car"
ABSENT_TEXT = "cut vegetables"
RABBIT_VIDEO = CLIPS_DIRECTORY / "bigbuckbunny.mp4"
RABBIT_SEGMENT, MAN_SEGMENT = approx_segment(10, 15.3), approx_segment(15.3, 19.3)
CROSSINGS = [(4, 8), (14, 17), (24, 29)]


@pytest.fixture
def searcher(shared_searcher):
    return shared_searcher


@pytest.fixture(scope="module")
def single_shot_video(tmp_path_factory):
    """A rabbit, in a ninth of the frame, crosses a static street at each of CROSSINGS."""
    background, subject = read_clip("bikes")[90], read_clip("bigbuckbunny")
    frames = np.stack([background] * 34 * FPS)
    for start, end in CROSSINGS:
        crossing = frames[start * FPS : end * FPS]
        for index, frame in enumerate(crossing):
            left = index * (384 - 84) // len(crossing)
            frame[100:208, left : left + 84] = subject[index][::2, 40:208:2]
    return write_video(tmp_path_factory.mktemp("single_shot") / "street.mp4", frames)


def assert_finds_crossings(results):
    assert sorted(get_segments(results)) == [approx_segment(*times, 1) for times in CROSSINGS]


def test_query_locates_present_actions_and_not_absent_one(searcher, three_scene_video):
    [result] = searcher.query(three_scene_video, [RABBIT_TEXT, MAN_TEXT, ABSENT_TEXT])
    rabbit_segments, man_segments, absent_segments = (
        [(moment.start, moment.end) for moment in moments] for moments in result.actions.values()
    )
    assert rabbit_segments == [RABBIT_SEGMENT]
    assert man_segments[0] == MAN_SEGMENT
    assert absent_segments == []


@pytest.mark.parametrize(("start", "end"), [(90, 140), (125, 133), (60, 400), (200, 500)])
def test_query_returns_moment_across_windows_once(searcher, shared_cache, tmp_path, start, end):
    """Real embeddings are looped for 500 s, as extracting that many would take minutes."""
    config = SIGLIP2.feature_config
    feature_cache = FeatureCache(shared_cache, config)
    videos = [RABBIT_VIDEO, CLIPS_DIRECTORY / "carphone_pristine.mp4"]
    list(searcher.query(videos, RABBIT_TEXT))
    rabbit, background = (
        feature_cache.get_features(shared_cache.get_content_digest(video)).embeddings
        for video in videos
    )

    def loop_embeddings(embeddings, seconds):
        return np.pad(embeddings, ((0, 2 * seconds - len(embeddings)), (0, 0)), "reflect")

    embeddings = loop_embeddings(background, 500)
    embeddings[2 * start : 2 * end] = loop_embeddings(rabbit, end - start)
    (video := tmp_path / "long.mp4").write_text(f"a stub with cached features: {start}-{end}")
    digest = shared_cache.get_content_digest(video)
    feature_cache.put_features(digest, Features(embeddings, config, 500.0))
    expected = approx_segment(start, end, 1 + (end - start) / 100)
    assert get_segments(searcher.query(video, RABBIT_TEXT)) == [expected]


def test_query_with_image_exemplar_finds_its_scene(searcher, three_scene_video, tmp_path):
    Image.fromarray(read_clip("carphone_distorted")[10]).save(image_path := tmp_path / "Man.JPG")
    [result] = searcher.query(three_scene_video, like=image_path)
    assert list(result.actions) == ["like Man.JPG"]
    assert get_segments([result]) == [MAN_SEGMENT]
    Image.fromarray(read_clip("bigbuckbunny")[20]).save(image_path)
    assert get_segments(searcher.query(three_scene_video, like=image_path)) == [RABBIT_SEGMENT]


@pytest.mark.parametrize("times", ["", "@0:01-0:03", "@2", "@3-"])
def test_query_with_video_exemplar_finds_what_text_alone_misses(searcher, three_scene_video, times):
    assert get_segments(searcher.query(three_scene_video, "take seven")) == []
    results = searcher.query(three_scene_video, "take seven", like=f"{RABBIT_VIDEO}{times}")
    assert get_segments(results) == [RABBIT_SEGMENT]


def test_query_with_exemplar_ignores_static_background(searcher, tmp_path):
    background = read_clip("bikes")[90]
    action_frames = np.stack([background] * 40)
    action_frames[:, 108:, 256:] = np.stack(read_clip("bigbuckbunny")[:40])[:, ::2, 64:320:2]
    idle_frames = [background] * 80
    frames = [*idle_frames, *action_frames] * 2 + idle_frames
    video = write_video(tmp_path / "v.mp4", frames)
    segments = get_segments(searcher.query(video, like=f"{video}@8.5-11.5"))
    assert sorted(segments) == [approx_segment(8, 12), approx_segment(20, 24)]


def test_negative_query_lowers_only_scores_of_its_matches(searcher, three_scene_video):
    def get_score(seconds, text, unlike=()):
        [result] = searcher.query(three_scene_video, text, unlike=unlike, dense=True)
        return max(moment.score for moment in result.moments if moment.start < seconds < moment.end)

    assert get_score(17, "a man in a car") > 0.5 > get_score(17, "a man in a car", MAN_TEXT)
    expected = pytest.approx(get_score(12, RABBIT_TEXT), abs=0.03)
    assert get_score(12, RABBIT_TEXT, MAN_TEXT) == expected


@pytest.mark.parametrize("action", ["rabbit", "a rabbit enters", "When does a rabbit enter?"])
def test_query_finds_each_crossing_in_any_wording(searcher, single_shot_video, action):
    assert_finds_crossings(searcher.query(single_shot_video, action))


def test_dense_list_has_no_duplicate_segments(searcher, single_shot_video):
    segments = get_segments(searcher.query(single_shot_video, "rabbit", dense=True))
    assert len(set(segments)) == len(segments) > len(CROSSINGS)


def test_query_with_one_crossing_as_exemplar_finds_all(searcher, single_shot_video):
    assert_finds_crossings(searcher.query(single_shot_video, like=f"{single_shot_video}@14-17"))


@pytest.mark.parametrize("action", ["airplane", "a person plays the piano"])
def test_query_for_absent_action_finds_nothing(searcher, single_shot_video, action):
    assert get_segments(searcher.query(single_shot_video, action)) == []


def test_query_with_negation_excludes_the_crossings(searcher, single_shot_video):
    segments = get_segments(searcher.query(single_shot_video, "a bicycle without a cartoon rabbit"))
    centers = np.mean(CROSSINGS, axis=1)
    assert segments
    assert not [center for center in centers for start, end in segments if start < center < end]


def test_table_of_empty_result_names_best_omitted_moment(searcher, single_shot_video, tmp_path):
    [result] = searcher.query(single_shot_video, ["airplane", "rabbit"], min_score=1)
    [best] = next(searcher.query(single_shot_video, "rabbit", top=1)).moments
    save(result, tmp_path / "table.txt")
    [line] = (tmp_path / "table.txt").read_text().splitlines()
    assert line.startswith(f"{single_shot_video}: ")
    assert f'"rabbit" at 0:{best.start:04.1f}' in line
    assert line.endswith(f"{best.score:.2f}")
