import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqcli.results import Moment, Result
from tests.outputs.formatting import format_results, make_result


@given(st.text(), st.text())
def test_json_formats_round_trip_any_text(input_name, action):
    moments = [Moment(input_name, action, rank, 1.5 * rank, 9.25, 0.5) for rank in (1, 2)]
    result, expected = Result(input_name, {action: moments}), list(map(Moment._asdict, moments))
    lines = format_results("jsonl", result).split("\n")[:-1]
    assert list(map(json.loads, lines)) == expected
    assert json.loads(format_results("json", result)) == expected


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@a", "\t=1"])
def test_csv_escapes_formulas(text):
    output = format_results("csv", make_result(text, (text, 1, 2)))
    [row] = csv.DictReader(io.StringIO(output, newline=""))
    assert (row["input"], row["action"]) == (f"'{text}", f"'{text}")
