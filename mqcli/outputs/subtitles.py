"""The srt and vtt formats: one cue per moment, with its action and score."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import TextIO

from mqcli.errors import UsageError
from mqcli.results import Result
from mqcli.utils.text import escape_control_characters

_WORD_JOINER = "\u2060"  # a zero-width character


def write_srt(results: Iterable[Result], file: TextIO) -> None:
    """Write SubRip subtitles. Raises UsageError if more than one input was searched."""
    for cue_number, (timing, text) in enumerate(_iter_cues(results), 1):
        # SubRip has no escapes, so a word joiner breaks up tags, style overrides and "-->".
        escaped_text = re.sub(r"[<{\\&]|-(?=>)", rf"\g<0>{_WORD_JOINER}", text)
        file.write(f"{cue_number}\n{timing.replace('.', ',')}\n{escaped_text}\n\n")


def write_vtt(results: Iterable[Result], file: TextIO) -> None:
    """Write WebVTT subtitles. Raises UsageError if more than one input was searched."""
    cues = [
        f"{timing}\n{html.escape(text, quote=False)}\n\n" for timing, text in _iter_cues(results)
    ]
    file.writelines(["WEBVTT\n\n", *cues])


def _iter_cues(results: Iterable[Result]) -> Iterator[tuple[str, str]]:
    """Yield the timing line and the text of each cue, in order of time."""
    searched_results = (result for result in results if result.was_searched)
    if not (result := next(searched_results, None)):
        return
    if second_result := next(searched_results, None):
        raise UsageError(
            f"subtitles are for one video, got {result.input} and {second_result.input}; "
            "pass a directory to --output, without --top-overall"
        )
    for moment in sorted(result.moments, key=lambda moment: (moment.start, moment.end)):
        timing = f"{_format_cue_time(moment.start)} --> {_format_cue_time(moment.end)}"
        action = escape_control_characters(" ".join(moment.action.split()))
        yield timing, f"{action} ({moment.score:.2f})"


def _format_cue_time(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
