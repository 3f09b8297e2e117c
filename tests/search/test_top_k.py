"""`Searcher.rank` and --top-overall: one ranking over many videos."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mqcli import Ranking
from mqcli.backbones.registry import SIGLIP2
from mqcli.features.features import Features
from mqcli.features.native_format import save_features
from mqcli.moments.selection import Selection
from mqcli.search import top_k
from mqcli.search.background import BackgroundPrompts
from mqcli.search.calibration import Calibration
from mqcli.search.index import Index
from mqcli.search.proposals import ProposalModel, VideoSearch, list_window_jobs, search_windows
from mqcli.utils.arrays import normalize_l2
from mqcli.utils.cache import DiskCache
from mqcli.utils.times import format_timestamp
from tests.helpers.tiny_backbone import TinyVideoEncoder
from tests.helpers.video_fixtures import CLIPS_DIRECTORY, read_clip

RABBIT_TEXT, BICYCLE_TEXT = "a cartoon rabbit", "a parked bicycle"


def encode_clip(name):
    frames = np.stack(read_clip(name)[::5])
    return TinyVideoEncoder().encode_clips(frames[:, None])


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Feature files in which every segment has another similarity; some span several windows."""
    directory, rng = tmp_path_factory.mktemp("corpus"), np.random.default_rng(0)
    *targets, background = map(encode_clip, ["bigbuckbunny", "bikes", "carphone_pristine"])
    for index, step_count in enumerate([1500, 900, 900, 500, 200, 30, 1]):
        segments = []
        while sum(map(len, segments)) < step_count:
            for clip, weight in [(background, 1), (targets[rng.integers(2)], rng.beta(2, 1))]:
                length = int(rng.choice([6, 20, 60, 250], p=[0.3, 0.3, 0.25, 0.15]))
                looped = np.pad(clip, ((0, length), (0, 0)), "reflect")[:length]
                segments.append(weight * looped + (1 - weight) * background[0])
        embeddings = normalize_l2(np.concatenate(segments)[:step_count]).astype(np.float16)
        features = Features(embeddings, SIGLIP2.feature_config, step_count / 2)
        save_features(features, directory / f"{index}.safetensors", "")
    shutil.copy(directory / "1.safetensors", directory / "copy.safetensors")
    return directory


@pytest.fixture(scope="module")
def model():
    return ProposalModel()


@settings(max_examples=12)
@given(
    actions=st.sampled_from([[RABBIT_TEXT], [BICYCLE_TEXT], [RABBIT_TEXT, BICYCLE_TEXT]]),
    count=st.integers(1, 15),
    top=st.sampled_from([None, 1, 3]),
    min_score=st.sampled_from([None, 0.1, 0.8]),
    dense=st.booleans(),
)
def test_rank_equals_exhaustive_search(
    shared_searcher, corpus, actions, count, top, min_score, dense
):
    options = {"top": top, "min_score": min_score, "dense": dense}
    results = shared_searcher.query(corpus, actions, **options)
    expected = Ranking.from_results(results, count).moments
    assert expected or min_score == 0.8
    assert shared_searcher.rank(corpus, actions, count, **options).moments == expected
    assert [moment.rank for moment in expected] == list(range(1, len(expected) + 1))
    assert sorted(expected, key=lambda moment: -moment.score) == expected


@pytest.mark.parametrize("seed", range(12))
def test_search_top_k_follows_fading_moment_to_its_end(model, seed):
    """Fragments are merged one by one, down to a similarity far below that of the moment."""
    rng, step_count = np.random.default_rng(seed), 2400
    fade_steps = [1300, 1300 + rng.integers(100, 400)]
    similarity = np.interp(np.arange(step_count), fade_steps, [3.4, 1.7])
    peaks = rng.integers(10, 40, 200).cumsum()
    peaks = peaks[peaks < step_count]
    similarity[peaks] = np.where(peaks < 1300, 5.5, 3.8)
    shots = rng.normal(size=(step_count // 16, 768)) + rng.normal(size=768)
    features = Features(shots.repeat(16, axis=0), SIGLIP2.feature_config, step_count / 2)
    index = Index.from_features(features, BackgroundPrompts.load(SIGLIP2))
    exhaustive, pruned = VideoSearch(index, similarity, 4), VideoSearch(index, similarity, 4)
    weights = Calibration.load(SIGLIP2).score_weights
    search_windows(list_window_jobs([exhaustive]), model, weights)
    [best] = top_k.search_top_k([pruned], [1], Selection(), 1, model, weights).values()
    assert best.segments[0].tolist() == exhaustive.get_moments().segments[0].tolist()


def test_rank_skips_windows_below_upper_bound(searcher, corpus, monkeypatch):
    searched_jobs = []

    def record_jobs(jobs, *arguments):
        searched_jobs.extend(jobs)
        search_windows(jobs, *arguments)

    monkeypatch.setattr(top_k, "search_windows", record_jobs)
    assert len(searcher.rank(corpus, RABBIT_TEXT, 1).moments) == 1
    assert 0 < len(searched_jobs) <= 16  # of 24
    searched_jobs.clear()
    assert not searcher.rank(corpus, "cut vegetables").moments
    assert not searched_jobs


@pytest.mark.usefixtures("advanced_clock")
def test_rank_reuses_cache_after_rename_and_overwrite(searcher, tmp_path):
    (directory := tmp_path / "videos").mkdir()
    shutil.copy(CLIPS_DIRECTORY / "bigbuckbunny.mp4", directory / "a.mp4")
    shutil.copy(CLIPS_DIRECTORY / "carphone_pristine.mp4", directory / "b.mp4")

    def rank_inputs(inputs):
        moments = searcher.rank(inputs, RABBIT_TEXT).moments
        return [Path(moment.input).relative_to(tmp_path).as_posix() for moment in moments]

    def get_entry_inodes():
        entries = DiskCache().list_entries("features")
        return {entry.path: Path(entry.path).stat().st_ino for entry in entries}

    assert rank_inputs(directory) == ["videos/a.mp4"]
    expected_inodes = get_entry_inodes()
    assert len(expected_inodes) == 2
    (directory / "a.mp4").rename(directory / "c.mp4")
    directory = directory.rename(tmp_path / "moved")
    assert rank_inputs(directory) == ["moved/c.mp4"]
    shutil.copy(CLIPS_DIRECTORY / "bigbuckbunny.mp4", directory / "b.mp4")
    assert rank_inputs(directory) == ["moved/b.mp4", "moved/c.mp4"]
    assert rank_inputs([directory, directory / "b.mp4"]) == ["moved/b.mp4", "moved/c.mp4"]
    assert get_entry_inodes() == expected_inodes


def test_top_overall_prints_same_ranking_in_each_format(run_mq, corpus, monkeypatch):
    monkeypatch.chdir(corpus.parent)
    actions = ("-a", RABBIT_TEXT, "-a", BICYCLE_TEXT)
    query = ("query", corpus.name, "missing.mp4", *actions, "--top-overall", 4)
    process = run_mq(*query)
    moments = [json.loads(line) for line in process.stdout.splitlines()]
    assert [moment["rank"] for moment in moments] == [1, 2, 3, 4]
    assert process.returncode == 1
    assert re.fullmatch(r"mq: missing\.mp4: .+\n", process.stderr)

    cached = run_mq(*query, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert cached.stdout == process.stdout
    imported_modules = re.findall(r"\| +(\S+)$", cached.stderr, re.MULTILINE)
    assert "numpy" in imported_modules
    assert "torch" not in imported_modules

    table = run_mq(*query, "--format", "table", env=os.environ | {"COLUMNS": "200"}).stdout
    _header, *rows = (line.split("│")[1:] for line in re.findall("│.*", table))
    assert [[cell.strip() for cell in row[:6]] for row in rows] == [
        [
            str(moment["rank"]),
            moment["input"],
            moment["action"],
            format_timestamp(moment["start"]),
            format_timestamp(moment["end"]),
            f"{moment['score']:.2f}",
        ]
        for moment in moments
    ]

    by_video = json.loads(run_mq(*query, "--format", "activitynet").stdout)["results"]
    segments = [entry["segment"] for entries in by_video.values() for entry in entries]
    assert sorted(segments) == sorted([moment["start"], moment["end"]] for moment in moments)
