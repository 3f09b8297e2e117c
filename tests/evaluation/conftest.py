import json

import pytest

GROUND_TRUTH = {
    "a": {
        "subset": "test",
        "annotations": [
            {"label": "run", "segment": [0, 10]},
            {"label": "run", "segment": ["20", "30"]},
        ],
    },
    "b": {"subset": "val", "annotations": [{"label": "jump", "segment": [5, 6]}]},
}


@pytest.fixture
def records():
    """A hit, its duplicate, then a hit at tIoU 0.5: AP is (1 + 2/3) / 2 up to 0.5, then 1/2."""
    return [
        {"input": "videos/a.mp4", "action": "Run", "start": start, "end": end, "score": score}
        for start, end, score in [(0, 10, 0.9), (1, 10, 0.8), (20, 25, 0.7)]
    ]


@pytest.fixture
def write_inputs(tmp_path):
    """Write predictions and ground truth as JSON, and return their paths."""

    def write_files(predictions, ground_truth=GROUND_TRUTH):
        predictions_path = tmp_path / "predictions.json"
        annotations_path = tmp_path / "annotations.json"
        predictions_path.write_text(json.dumps(predictions))
        annotations_path.write_text(json.dumps({"database": ground_truth}))
        return predictions_path, annotations_path

    return write_files
