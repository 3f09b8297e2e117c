import pytest

from mqcli import save
from mqcli.results import Moment, Result
from mqcli.utils.times import format_timestamp
from tests.outputs.formatting import format_results, make_result


def test_table_shows_text_literally_and_untruncated():
    action = "[red]x[/red] :smile: " + "z" * 300
    table = format_results(
        "table", make_result("[bold]a\x1b[2J.mp4", (action, 1, 2), (action, 3, 4))
    )
    assert "[bold]a\\x1b[2J.mp4" in table
    assert "[red]x[/red] :smile:" in table
    assert table.count("z") == 300


@pytest.mark.parametrize(
    ("seconds", "expected"), [(0, "0:00.0"), (59.96, "1:00.0"), (3723.44, "1:02:03.4")]
)
def test_format_timestamp_rounds_to_tenths(seconds, expected):
    assert format_timestamp(seconds) == expected


@pytest.mark.parametrize("terminal_width", [20, 40, 60, 80, 200])
def test_table_never_wraps_numbers(tmp_path, monkeypatch, terminal_width):
    monkeypatch.setenv("COLUMNS", str(terminal_width))
    moment = Moment("footage/" * 9, "cut vegetables " * 5, 1, 3723.4, 3800, 0.98)
    for results in ([moment], Result(moment.input, {moment.action: [moment]})):
        save(results, tmp_path / "table.txt")
        table = (tmp_path / "table.txt").read_text()
        assert all(number in table for number in ("1:02:03.4", "1:03:20.0", "0.98"))
        has_timeline = any(glyph in table for glyph in "▐▌█")
        assert has_timeline == (terminal_width >= 80)
