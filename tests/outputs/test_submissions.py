import json

import pytest

from mqcli.errors import UsageError
from tests.outputs.formatting import format_results, make_result


@pytest.mark.parametrize(
    ("format_name", "key"),
    [("activitynet", "results"), ("ego4d", "detect_results"), ("ego4d", "retrieve_results")],
)
def test_submission_lists_each_video_id_once(format_name, key):
    first, second = make_result("x/a.mp4", ("run", 1, 2)), make_result("b.npy", ("sit", 3, 4))
    assert json.loads(format_results(format_name, first, second, first))[key] == {
        "a": [{"label": "run", "score": 0.5, "segment": [1, 2]}],
        "b": [{"label": "sit", "score": 0.5, "segment": [3, 4]}],
    }


def test_submission_rejects_video_id_collision():
    results = [make_result(name, ("run", 1, 2)) for name in ("x/a.mp4", "y/a.mp4")]
    with pytest.raises(UsageError, match='video id "a"'):
        format_results("activitynet", *results)
