from pathlib import Path

import pytest

from mqcli.errors import UsageError
from mqcli.search.actions import Exemplar, parse_actions
from mqcli.utils.times import FULL_RANGE, TimeRange
from tests.helpers.video_fixtures import CLIPS_DIRECTORY

VIDEO = CLIPS_DIRECTORY / "bigbuckbunny.mp4"


@pytest.mark.parametrize(
    ("spec", "filename", "time_range"),
    [
        ("a.mp4@1:10-1:25", "a.mp4", TimeRange(70, 85)),
        ("me@home.mp4@1:00:02,5 \u2013 1:00:04", "me@home.mp4", TimeRange(3602.5, 3604)),
        ("me@home.mp4", "me@home.mp4", FULL_RANGE),
        ("logo@2x.png", "logo@2x.png", FULL_RANGE),
    ],
)
def test_exemplar_parse_splits_filename_and_time_range(spec, filename, time_range):
    assert Exemplar.parse(spec) == (Path(filename), time_range)


@pytest.mark.parametrize("times", ["4-2", "soon", ""])
def test_exemplar_parse_rejects_invalid_time_range(times):
    with pytest.raises(UsageError, match=f"--like .*{VIDEO.name}@{times}"):
        Exemplar.parse(f"{VIDEO}@{times}")


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([], {"like": " "}, "--like takes an image"),
        ([], {"like": "a.jpg@1-2"}, "an image takes no time range"),
        (["a", "b"], {"like": VIDEO}, "at most one --action, got 2"),
        ([], {"unlike": "a dog"}, "give --action or --like too"),
        ("A dog.", {"unlike": "a dog"}, "both --action and --not"),
    ],
)
def test_parse_actions_rejects_invalid_request(texts, options, message):
    with pytest.raises(UsageError, match=message):
        parse_actions(texts, **options)
