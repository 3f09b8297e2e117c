import json
import os

import pytest


def test_evaluate_prints_json_without_importing_torch(run_mq, write_inputs, records):
    predictions, annotations = write_inputs(records)
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    options = "--annotations", annotations, "--tiou", "0.5,0.6"
    process = run_mq("evaluate", predictions, *options, env=environment)
    report = json.loads(process.stdout)
    assert report["map"] == pytest.approx({"0.5": 125 / 3, "0.6": 25})
    assert report["average_map"] == pytest.approx(100 / 3)
    assert report["recall"]["2x"] == pytest.approx({"0.3": 200 / 3, "0.5": 100 / 3, "0.7": 100 / 3})
    assert report["per_class"]["jump"]["average_map"] == 0
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "numpy" in imported_modules
    assert "torch" not in imported_modules


def test_evaluate_table_includes_every_metric_and_class(run_mq, write_inputs, records):
    predictions, annotations = write_inputs(records)
    options = "--annotations", annotations, "--format", "table", "--per-class"
    output = run_mq("evaluate", predictions, *options).stdout
    for expected in ("41.67", "Recall@5x", "AUC", "jump F1", "jump @1x"):
        assert expected in output


def test_evaluate_warns_of_moment_beyond_duration(run_mq, write_inputs):
    record = {"input": "v.mp4", "action": "a", "start": 1, "end": 11, "score": 0.9}
    moments = [{"label": "a", "segment": segment} for segment in ([1, 11], [5, 60])]
    ground_truth = {"v": {"duration": 10, "annotations": moments}}
    predictions, annotations = write_inputs([record], ground_truth)
    process = run_mq("evaluate", predictions, "--annotations", annotations)
    assert "v at 60 s of 10 s" in process.stderr
    assert "at 11 s" not in process.stderr
    assert json.loads(process.stdout)["average_map"] == 50


def test_evaluate_reads_stdin_and_names_unannotated_labels(invoke_mq, write_inputs):
    _, annotations = write_inputs([])
    text = "input,action,rank,start,end,score\r\nb.mp4,jump,1,5,6,0.9\r\nb.mp4,jumps,1,5,6,0.9\r\n"
    process = invoke_mq("evaluate", "-", "--annotations", annotations, stdin=text)
    assert json.loads(process.stdout)["average_map"] == 50
    assert 'no annotation: "jumps"' in process.stderr


def test_evaluate_output_is_independent_of_hash_seed(run_mq, write_inputs, records):
    predictions = [records[0] | {"input": f"v{end}", "end": end / 10} for end in range(50, 100)]
    annotations = [{"label": "run", "segment": [0, 10]}]
    ground_truth = {record["input"]: {"annotations": annotations} for record in predictions}
    path, annotations_path = write_inputs(predictions, ground_truth)
    arguments = "evaluate", path, "--annotations", annotations_path
    first, second = (
        run_mq(*arguments, env=os.environ | {"PYTHONHASHSEED": seed}).stdout for seed in "12"
    )
    assert json.loads(first) == json.loads(second)
