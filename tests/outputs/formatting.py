"""Results for the tests of the output formats."""

import io

from mqcli.features.sources import Source
from mqcli.outputs.formats import FORMATS
from mqcli.results import Moment, Result

MARKUP_TEXT = "<script><i>a</i> --> {\\an8} &lt; b\n\n9"


def make_result(input_name, *segments):
    """Return a result with a moment for each (action, start, end) in `segments`."""
    actions = {}
    for action, start, end in segments:
        moments = actions.setdefault(action, [])
        moments.append(Moment(str(input_name), action, len(moments) + 1, start, end, 0.5))
    return Result(str(input_name), actions, video=Source.from_path(input_name).video)


def format_results(format_name, *results):
    """Return the text of `results`, followed by a failed input, which every format must skip."""
    FORMATS[format_name].write([*results, Result("failed", {})], file := io.StringIO(newline=""))
    return file.getvalue()
