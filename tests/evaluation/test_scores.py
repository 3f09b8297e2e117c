import pytest

from mqcli.errors import FileError
from mqcli.evaluation.scores import evaluate
from mqcli.results import Moment, Ranking, Result


def make_results(segments, scores, label="run"):
    pairs = zip(segments, scores, strict=True)
    return {"a": [{"label": label, "segment": segment, "score": score} for segment, score in pairs]}


def test_evaluate_computes_map_of_subset(write_inputs, records):
    evaluation = evaluate(*write_inputs(records), subset="TEST", tious=[0.5, 0.6])
    assert evaluation.map == pytest.approx({0.5: 250 / 3, 0.6: 50})


def test_evaluate_scores_zero_without_predictions(write_inputs):
    evaluation = evaluate(*write_inputs([]))
    assert (evaluation.average_map, evaluation.unanswered) == (0, ["a", "b"])


def test_recall_conventions_differ_in_order_and_threshold(write_inputs):
    # The last prediction has the top score, and matches one of two targets at tIoU 0.5 exactly.
    results = make_results([[50, 60], [70, 80], [20, 25]], [0.1, 0.2, 0.9])
    paths = write_inputs({"results": results})
    official = evaluate(*paths).recall
    assert (official[1][0.3], official[2][0.3], official[2][0.5]) == (0, pytest.approx(100 / 3), 0)
    # The mean of 50 for one class and 0 for the other.
    assert evaluate(*paths, convention="actionformer").recall[1][0.5] == 25


def test_only_actionformer_convention_removes_duplicate_targets(write_inputs, records):
    annotations = [{"label": "run", "segment": [0, end]} for end in (10, 10.0005)]
    paths = write_inputs(records[:1], {"a": {"annotations": annotations}})
    assert evaluate(*paths).average_map == 50
    assert evaluate(*paths, convention="actionformer").average_map == 100


def test_ego4d_recall_uses_retrieve_results(write_inputs):
    submission = {"detect_results": {"a": []}, "retrieve_results": make_results([[0, 10]], [0.9])}
    evaluation = evaluate(*write_inputs(submission), subset="test")
    assert (evaluation.average_map, evaluation.recall[1][0.7]) == (0, 50)


def test_average_recall_increases_with_proposal_count(write_inputs):
    # The 21st proposal is exact; the 151st has tIoU 0.72, which passes 5 of the 11 thresholds.
    segments = [[start, start + 1] for start in range(100, 300)]
    segments[20], segments[150] = [0, 10], [20, 27.2]
    results = make_results(segments, range(0, -200, -1), label="other")
    average_recall, auc = evaluate(*write_inputs({"results": results}), subset="test").proposals
    actual = [average_recall[count] for count in (10, 50, 200)]
    assert actual == pytest.approx([0, 50, 50 + 250 / 11])
    assert auc == pytest.approx(50 * 0.795)


def test_evaluate_rejects_predictions_without_annotated_video(write_inputs, records):
    with pytest.raises(FileError, match=r'video IDs is annotated: it has "c\.mp4"'):
        evaluate(*write_inputs([records[0] | {"input": "c.mp4"}]))


def test_evaluate_rejects_ground_truth_without_moments(write_inputs, records):
    with pytest.raises(FileError, match="no annotated moments"):
        evaluate(*write_inputs(records, {"a": {"annotations": []}}))


def make_ground_truth(**names_by_subset):
    annotations = [{"label": "run", "segment": [0, 10]}]
    return {
        name: {"subset": subset, "annotations": annotations}
        for subset, names in names_by_subset.items()
        for name in names
    }


def test_evaluate_distinguishes_namesakes(write_inputs, records):
    predictions = [records[0] | {"input": "daily/01.mp4"}, records[2] | {"input": "falls/01.mp4"}]
    assert (
        evaluate(*write_inputs(predictions, make_ground_truth(val=["falls/01"]))).average_map == 0
    )
    paths = write_inputs(predictions[:1], make_ground_truth(train=["daily/01"], val=["falls/01"]))
    assert evaluate(*paths).average_map == 50
    with pytest.raises(FileError, match="none of its video IDs"):
        evaluate(*paths, subset="val")


@pytest.mark.parametrize("keys", [["results"], ["detect_results", "retrieve_results"]])
def test_unannotated_video_is_false_positive_only_in_submission(write_inputs, records, keys):
    ground_truth = make_ground_truth(val=["a"])
    results = make_results([[0, 10]], [0.5]) | {"z": make_results([[0, 10]], [0.9])["a"]}
    evaluation = evaluate(*write_inputs(dict.fromkeys(keys, results), ground_truth))
    assert (evaluation.average_map, evaluation.detection[0.5]) == (50, (1, 0, 1))
    predictions = [records[0] | {"input": "z.mp4"}, records[1]]
    assert evaluate(*write_inputs(predictions, ground_truth)).average_map == 100


def test_evaluate_accepts_python_results(write_inputs, records):
    path, annotations = write_inputs(records)
    moments = [Moment(rank=1, **record) for record in records]
    result = Result(moments[0].input, {"Run": moments})
    for predictions in (moments, result, iter([result]), Ranking.from_results([result], 3)):
        assert evaluate(predictions, annotations) == evaluate(path, annotations)
