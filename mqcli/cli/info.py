"""`mq info`."""

from pathlib import Path
from typing import Annotated

import orjson
from typer import Argument

from mqcli.cli import options
from mqcli.utils.text import escape_control_characters

_KEY_COLUMN_WIDTH = 19


def run_info(
    path: Annotated[
        Path, Argument(metavar="FILE", description="A video, a feature file or a weights file.")
    ],
    format_name: options.ReportFormat = None,
) -> None:
    """Print the metadata of a video, feature file or weights file.

    Example: mq info model.safetensors
    """
    from mqcli.info import describe

    use_json, metadata = options.is_json_selected(format_name), describe(path)
    if use_json:
        print(orjson.dumps(metadata, option=orjson.OPT_INDENT_2).decode())
        return
    for key, value in metadata.items():
        lines = value if key == "classes" else _format_lines(value)
        for index, line in enumerate(lines):
            label = key.replace("_", " ") if index == 0 else ""
            print(f"{label:<{_KEY_COLUMN_WIDTH}}{escape_control_characters(line)}")


def _format_lines(value: object) -> list[str]:
    """Return one line for a scalar, and one for each non-empty item of a dictionary."""
    match value:
        case dict():
            return [
                f"{key.replace('_', ' ')}: {_format_lines(item)[0]}"
                for key, item in value.items()
                if item not in (None, "")
            ]
        case None:
            return ["not recorded"]
        case float():
            return [f"{value:.6g}"]
    return [str(value)]
