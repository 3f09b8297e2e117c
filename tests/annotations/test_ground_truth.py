import json

import pytest

from mqcli.annotations.ground_truth import read_annotations
from mqcli.errors import FileError
from tests.helpers.synthetic_data import CLASSES, make_ego4d_annotations

HEADER = "video,action,start,end,split\n"


def test_read_annotations_keeps_primary_ego4d_moments(tmp_path):
    document = make_ego4d_annotations({"clip": (100, 130, [(1, 2, 7)])})
    (path := tmp_path / "moments_val.json").write_text(json.dumps(document))
    [clip] = read_annotations(path, "validation")
    assert clip.moments == [("clip", CLASSES[1], 2, 7, 1)]
    assert clip.parent_video == document["videos"][0]["video_uid"]
    assert (clip.span_seconds, clip.duration_seconds) == ((100, 130), 30)


def test_read_annotations_merges_rows_by_directory_and_id(tmp_path):
    rows = ["x/a.mp4,run,1,2,", "y/a.mp4,run,1,2,", "./X/a,run,3,4,30"]
    (path := tmp_path / "moments.csv").write_text(
        "\n".join(["video,action,start,end,video duration", *rows])
    )
    actual = [
        (video.name, len(video.moments), video.duration_seconds) for video in read_annotations(path)
    ]
    assert actual == [("x/a.mp4", 2, 30), ("y/a.mp4", 1, None)]


@pytest.mark.parametrize(
    ("text", "subset", "message"),
    [
        (HEADER + "a,run,1,2,train\na,run,3,4,val", None, 'two subsets, "train" and "val"'),
        (HEADER + "a,run,1,2,Training", "test", 'subset "test"; its subsets: train'),
        ('{"database": {}}', None, "no annotated moments"),
        (
            '{"database": {"a": {"annotations": [{"label": "run", "segment": "12"}]}}}',
            None,
            'video "a": a segment must be',
        ),
    ],
)
def test_read_annotations_rejects_invalid_file(tmp_path, text, subset, message):
    (path := tmp_path / "annotations").write_text(text)
    with pytest.raises(FileError, match=message):
        read_annotations(path, subset)
