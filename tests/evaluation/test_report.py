import pytest

from mqcli.evaluation.report import print_tables, serialize_evaluation
from mqcli.evaluation.scores import evaluate


@pytest.fixture
def evaluation(write_inputs, records):
    unannotated_class = records[0] | {"action": "swim"}
    unannotated_video = records[0] | {"input": "other.mp4"}
    paths = write_inputs([*records, unannotated_class, unannotated_video])
    return evaluate(*paths, tious=[0.5, 0.6])


def test_to_json_counts_hits_misses_and_false_alarms(evaluation):
    report = serialize_evaluation(evaluation)
    expected_counts = {"hits": 2, "misses": 1, "false_alarms": 2}
    expected_ratios = {"precision": 50, "recall": 200 / 3, "f1": 400 / 7}
    assert report["detection"]["0.5"] == pytest.approx(expected_counts | expected_ratios)
    assert report["detection"]["0.6"]["hits"] == 1
    assert report["per_class"]["run"]["detection"]["0.5"]["f1"] == 80


def test_print_tables_puts_title_above_each_table(evaluation, capsys):
    print_tables(evaluation, per_class=False)
    output = capsys.readouterr().out
    lines = output.splitlines()
    titles = [lines[index - 1].strip() for index, line in enumerate(lines) if line.startswith("╭")]
    assert titles == [
        "Detections",
        "Mean average precision",
        "Recall@kx",
        "Proposal recall (AR@AN)",
    ]
    assert "│ False alarms │     2 │     3 │" in lines
    assert "jump" not in output
