"""Arguments and options that several commands share."""

import os
import sys
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import partial
from io import BufferedIOBase
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, BadParameter, Option

from mqcli.backbones.base import DEFAULT_QUALITY, QUALITIES
from mqcli.backbones.registry import BACKBONE_CHOICES
from mqcli.errors import UsageError
from mqcli.utils.filesystem import wrap_os_errors
from mqcli.utils.text import get_choice
from mqcli.video.decoder import DECODERS

_MAX_PATH_BYTES = 2**16
_Y4M_SIGNATURE = b"YUV4MPEG2 "  # the one video container that may have no null byte


def make_choice_option(
    description: str,
    choices: Iterable[str],
    *flags: str,
    default_text: str = "",
    panel: str | None = None,
) -> Any:
    """Return an option whose help and shell completion list `choices`. It validates nothing.

    `default_text` replaces the default value in the help, and `panel` is the help section.
    """
    names = list(choices)
    return Option(
        *flags,
        description=f"{description}: {', '.join(names)}.",
        metavar="NAME",
        show_default=default_text or True,
        autocompletion=lambda: names,
        rich_help_panel=panel,
    )


def is_json_selected(format_name: str | None) -> bool:
    """Return whether a `ReportFormat` value selects JSON. Raises UsageError if it is unknown."""
    default_name = "table" if sys.stdout.isatty() else "json"
    return get_choice("format", format_name or default_name, {"table": False, "json": True})


def expand_stdin_inputs(inputs: list[str]) -> Iterator[str]:
    """Yield `inputs`, with "-" replaced by the non-blank lines of standard input, lazily.

    Raises:
        UsageError: Standard input is binary data, such as a video.
        FileError: It is unreadable.
    """
    for name in inputs:
        if name == "-":
            lines = (line for line in _read_stdin_lines() if line.strip())
            yield from (os.fsdecode(line.rstrip(b"\r\n")) for line in lines)
        else:
            yield name


def _read_stdin_lines() -> Iterator[bytes]:
    """Check each chunk whole, because binary data can have a newline before its first null byte."""
    last_line = b""
    with wrap_os_errors(Path("standard input")):
        while chunk := cast(BufferedIOBase, sys.stdin.buffer).read1():
            if (
                b"\0" in chunk
                or chunk.startswith(_Y4M_SIGNATURE)
                or len(last_line) > _MAX_PATH_BYTES
            ):
                cause = "is binary data; expected one path per line (a video must be a file)"
                raise UsageError(f"standard input: {cause}")
            *lines, last_line = (last_line + chunk).split(b"\n")
            yield from lines
    yield last_line


def _parse_seconds(text: str) -> float:
    try:
        return float(Fraction(text)) if "/" in text else float(text)
    except (ValueError, ZeroDivisionError, OverflowError) as error:
        message = f'expected a number such as 0.5 or a fraction such as 16/30, got "{text}"'
        raise BadParameter(message) from error


InputNames = Annotated[
    list[str],
    Argument(
        metavar="INPUT...",
        description="Videos, feature files or directories; - reads paths from standard input.",
    ),
]
Annotations = Annotated[
    list[Path],
    Option(metavar="FILE", description="Ground truth or verdicts; see docs/files.md. Repeatable."),
]
Weights = Annotated[
    Path | None, Option(metavar="FILE", description="Detector weights from mq train or mq import.")
]
WeightsOutput = Annotated[
    Path, Option("--output", "-o", metavar="FILE", description="The .safetensors file to write.")
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUE",
        description="Override a setting, such as heads=4; see docs/models.md. Repeatable.",
    ),
]
Quiet = Annotated[
    bool, Option("--quiet", "-q", description="Print only results, warnings and errors.")
]
make_force_option = partial(
    Option,
    "--force",
    description="Replace an output that mq did not write, or that is edited or read-only.",
)
Force = Annotated[bool, make_force_option()]
ReportFormat = Annotated[
    str | None,
    make_choice_option(
        "Output format", ["table", "json"], "--format", default_text="table; json in a pipe"
    ),
]

_RUNTIME_PANEL = "Features and runtime"
_make_runtime_option = partial(Option, rich_help_panel=_RUNTIME_PANEL)
_make_runtime_choice = partial(make_choice_option, panel=_RUNTIME_PANEL)
Device = Annotated[
    str, _make_runtime_choice("Compute device", ["auto", "cpu", "cuda", "cuda:N", "mps"])
]
BackboneName = Annotated[str | None, _make_runtime_choice("Feature extractor", BACKBONE_CHOICES)]
BackboneWeights = Annotated[
    Path | None,
    _make_runtime_option(
        metavar="FILE", description="A local SlowFast checkpoint; skips the download."
    ),
]
Quality = Annotated[
    str | None,
    _make_runtime_choice(
        "How densely a video is sampled",
        QUALITIES,
        default_text=f"{DEFAULT_QUALITY}; with --weights, that of their training",
    ),
]
Decoder = Annotated[str, _make_runtime_choice("Video decoder", DECODERS)]
StepSeconds = Annotated[
    float | None,
    _make_runtime_option(
        parser=_parse_seconds,
        metavar="SECONDS",
        description="Time step of external feature files, such as 0.5 or 16/30.",
    ),
]
Ray = Annotated[
    str | None,
    _make_runtime_option(
        metavar="ADDRESS",
        description='Distribute the inputs with Ray: "local" or a cluster address.',
    ),
]
