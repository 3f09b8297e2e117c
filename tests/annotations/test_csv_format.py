import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqcli.annotations.csv_format import parse_csv_annotations
from mqcli.annotations.ground_truth import read_annotations
from mqcli.errors import FileError

HEADER = "video,action,start,end\n"
DIALECTS = {
    "commas": HEADER + 'a,"cut, chop",1.5,62.5\na,Run,70,3725\nb,,,\n',
    "repeated-header": HEADER + 'a,"cut, chop",1.5,62.5\n' + HEADER + "a,Run,70,3725\nb,,,\n",
    "title-and-decimal-commas": (
        "\ufeffMy labels\r\n\r\nVideo;Action;Start (s);End (s)\r\n"
        "clips/A.MP4;cut, chop;1,5;62,5\r\n;;;\r\n"
        "clips\\a.mp4; Run ;70;3725\r\nb;;;"
    ),
    "reordered-columns": (
        "sep=;\nend;label;note;start_time;file\n"
        "1:02.5;cut, chop;x;0:01.5;a\n1:02:05;Run;;1:10;a\n;;;;b"
    ),
    "tabs-without-header": "a\tcut, chop\t00:00:01,500\t00:01:02,500\na\tRun\t70s\t3725 s\nb\n",
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_read_annotations_detects_csv_dialect(tmp_path, dialect):
    (path := tmp_path / "moments.csv").write_bytes(DIALECTS[dialect].encode())
    actual = [[moment[1:4] for moment in video.moments] for video in read_annotations(path)]
    assert actual == [[("cut, chop", 1.5, 62.5), ("Run", 70, 3725)], []]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "a,run,9,3", "line 2: the segment ends at 3 s, before"),
        (HEADER + "\na,run,1,soon", 'line 3: "soon"'),
        (HEADER + "a,run,1,5,2,5", "line 2: has more cells"),
        (HEADER + "a,run,1,1:75", 'line 2: "1:75"'),
        (HEADER + "a,,1,2", "line 2: the label must be a non-empty string"),
        (HEADER + ",run,1,2", 'line 2: the column "video" is empty'),
        ("video;action;start;end\na;run;1;1,250", "1250 or 1.250"),
        ("video,label,class,start,end\n", 'line 1: several columns could be "action"'),
        ("who,what,when\n", "no row has the headings"),
    ],
)
def test_parse_csv_annotations_reports_line_and_cause(text, message):
    with pytest.raises(FileError, match=re.escape(message)):
        parse_csv_annotations("moments.csv", text)


@given(st.integers(0, 30), st.integers(0, 59), st.integers(0, 59_999), st.sampled_from(".,"))
def test_parse_csv_annotations_converts_timestamps(hours, minutes, milliseconds, decimal_separator):
    timestamp = f"{hours}:{minutes:02}:{milliseconds / 1000:06.3f}".replace(".", decimal_separator)
    [video] = parse_csv_annotations("moments.csv", f"a;run;0;{timestamp}")
    expected_seconds = hours * 3600 + minutes * 60 + milliseconds / 1000
    assert video.moments[0].end_seconds == pytest.approx(expected_seconds)
