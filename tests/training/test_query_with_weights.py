"""`mq query`, `mq evaluate` and `mq info` with weights that `train` wrote."""

import json
import os
import shutil

import numpy as np
import pytest

from mqcli.evaluation.scores import evaluate
from mqcli.query import Searcher
from tests.helpers.synthetic_data import CLASSES, VIDEOS, make_ego4d_annotations, make_embeddings
from tests.helpers.video_fixtures import CLIPS_DIRECTORY


@pytest.fixture
def weights(trained_directory):
    return trained_directory / "w.safetensors"


@pytest.fixture
def features(trained_directory):
    return trained_directory / "features"


@pytest.fixture
def run_query(invoke_mq, weights):
    return lambda *arguments: invoke_mq("query", *arguments, "--weights", weights)


def assert_moments_close(result, expected):
    """`expected` has (class index, start, end) for each moment."""
    actual = [(CLASSES.index(moment.action), moment.start, moment.end) for moment in result.moments]
    assert sorted(actual) == [pytest.approx(moment, abs=0.99) for moment in sorted(expected)]


def test_query_without_action_detects_every_class(weights, features):
    [result] = Searcher(weights).query(features / "e.npy")
    assert_moments_close(result, VIDEOS["e"][2])


def test_query_searches_file_longer_than_window(weights, tmp_path):
    expected = [(index % 2, 17 * index + 3, 17 * index + 11) for index in range(12)]
    np.save(tmp_path / "long.npy", make_embeddings(210, expected))
    assert_moments_close(next(Searcher(weights).query(tmp_path)), expected)


def test_query_result_is_independent_of_batch_and_other_actions(weights, features):
    searcher = Searcher(weights)
    [single_result] = searcher.query(features / "b.npy", "cut meat", dense=True, top=5)
    _, batch_result, *_ = searcher.query(features, dense=True, top=5)
    np.testing.assert_allclose(
        [moment[2:] for moment in single_result.moments],
        [moment[2:] for moment in batch_result.actions[CLASSES[1]]],
        atol=0.011,
    )


def test_query_maps_text_to_class_and_reports_it(run_query, features):
    process = run_query(features / "a.npy", "-a", "chopping vegetables")
    [message] = process.stderr.splitlines()
    assert "chopping vegetables" in message
    assert CLASSES[1] in message
    assert [json.loads(line)["action"] for line in process.stdout.splitlines()] == [CLASSES[1]]


@pytest.mark.parametrize(
    ("arguments", "expected_texts"),
    [
        (["-a", "ride a horse"], ["ride a horse", CLASSES[0]]),
        (["--step-seconds", "7"], ["7", "0.5"]),
    ],
)
def test_query_rejects_unknown_class_or_other_step(run_query, features, arguments, expected_texts):
    process = run_query(*arguments, features / "a.npy")
    assert (process.returncode, process.stdout) == (2, "")
    assert all(text in process.stderr for text in expected_texts), process.stderr


def test_query_rejects_video_for_weights_of_external_features(run_query, features):
    process = run_query(CLIPS_DIRECTORY / "bikes.mp4", features / "b.npy")
    assert "bikes.mp4" in process.stderr
    assert "features" in process.stderr
    assert (process.returncode, len(process.stdout.splitlines())) == (1, 1)


def test_query_does_not_overwrite_user_file(run_query, features, tmp_path):
    (tmp_path / "a.csv").write_text("my labels")
    assert run_query(features, "--format", "csv", "-o", tmp_path).returncode == 1
    assert (tmp_path / "a.csv").read_text() == "my labels"
    assert (tmp_path / "b.csv").exists()


def test_query_on_external_features_requires_weights(invoke_mq, features):
    process = invoke_mq("query", features, "-a", "wash dishes")
    assert process.returncode == 2
    assert "--weights" in process.stderr


@pytest.mark.parametrize(
    ("output_format", "result_keys"),
    [("ego4d", ["detect_results", "retrieve_results"]), ("activitynet", ["results"])],
)
def test_submission_lists_every_ego4d_clip_and_scores_100(
    invoke_mq, run_query, tmp_path, output_format, result_keys
):
    np.save(tmp_path / "whole.npy", make_embeddings(200, [(1, 105, 112), (0, 150, 158)]))
    clips = {"x": (100, 130, [(1, 5, 12)]), "y": (140, 170, [(0, 10, 18)]), "z": (140, 170, [])}
    annotations, submission = tmp_path / "val.json", tmp_path / "submission.json"
    annotations.write_text(json.dumps(make_ego4d_annotations(clips)))
    options = "--dense", "--format", output_format, "-o", submission
    run_query(tmp_path, "--annotations", annotations, *options)
    for key in result_keys:
        predictions = json.loads(submission.read_text())[key]
        assert list(predictions) == ["x", "y", "z"]  # z has no moment, so it is not scored
        assert predictions["x"][0]["label"] == CLASSES[1]
        assert predictions["x"][0]["segment"] == pytest.approx([5, 12], abs=1)
    scores = json.loads(invoke_mq("evaluate", submission, "--annotations", annotations).stdout)
    assert (scores["average_map"], scores["recall"]["1x"]["0.5"]) == (100, 100)


def test_query_reports_features_that_end_within_clip(run_query, tmp_path):
    np.save(tmp_path / "whole.npy", make_embeddings(120, [(1, 105, 112)]))
    annotations = tmp_path / "val.json"
    annotations.write_text(json.dumps(make_ego4d_annotations({"x": (100, 160, [])})))
    process = run_query(tmp_path, "--annotations", annotations)
    assert all(text in process.stderr for text in ("whole.npy", "120.0 s", "100 s", "160 s"))
    assert (process.returncode, len(process.stdout.splitlines())) == (1, 1)


def test_query_rewrites_only_missing_or_stale_results(
    run_query, trained_directory, features, tmp_path
):
    input_directory, output_directory = tmp_path / "features", tmp_path / "results"
    annotations = trained_directory / "moments.csv"
    shutil.copytree(features, input_directory / "nested")

    def list_written_results(*options):
        for path in output_directory.rglob("*.jsonl"):
            os.utime(path, (0, 0))
        assert run_query(input_directory, "-o", output_directory, *options).returncode == 0
        paths = (output_directory / "nested").iterdir()
        return sorted(path.stem for path in paths if path.stat().st_mtime)

    assert list_written_results() == list(VIDEOS)
    assert json.loads((output_directory / "nested/b.jsonl").read_text())["action"] == CLASSES[1]
    assert evaluate(output_directory, annotations).average_map == 100
    (output_directory / "nested/a.jsonl").unlink()
    assert evaluate(output_directory, annotations).unanswered == ["a"]
    np.save(input_directory / "nested/c.npy", make_embeddings(9, []))
    assert list_written_results() == ["a", "c"]
    assert list_written_results("--dense") == list(VIDEOS)


def test_query_rejects_second_input_with_same_result_path(run_query, features, tmp_path):
    duplicate = shutil.copy(features / "b.npy", tmp_path / "a.npy")
    process = run_query(features / "a.npy", duplicate, "-o", f"{tmp_path}/results/")
    assert process.returncode == 1
    assert "rename" in process.stderr
    assert len((tmp_path / "results/a.jsonl").read_text().splitlines()) == 2


def test_info_describes_weights_features_and_video(invoke_mq, weights, features):
    def get_info(path):
        return json.loads(invoke_mq("info", path).stdout)

    assert get_info(weights)["classes"] == sorted(CLASSES)
    assert get_info(weights)["recipe"]["step_seconds"] == 0.5
    assert CLASSES[1] in invoke_mq("info", weights, "--format", "table").stdout
    assert get_info(features / "a.npy")["shape"] == [60, 12]
    video = get_info(CLIPS_DIRECTORY / "bikes.mp4")
    assert (video["kind"], video["width"], video["duration_seconds"]) == ("video", 640, 10)
