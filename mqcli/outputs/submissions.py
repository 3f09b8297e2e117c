"""The activitynet and ego4d formats, which the official evaluation scripts read."""

import shutil
import tempfile
from collections.abc import Iterable
from typing import TextIO

import orjson

from mqcli.annotations.video_names import get_video_id
from mqcli.errors import UsageError
from mqcli.results import Result


def write_activitynet(results: Iterable[Result], file: TextIO) -> None:
    """Write an ActivityNet submission. Raises UsageError if two inputs have one video id."""
    file.write('{"version": "1.0", "external_data": {}, "results": ')
    _write_predictions_by_video(results, file)
    file.write("}\n")


def write_ego4d(results: Iterable[Result], file: TextIO) -> None:
    """Write an Ego4D submission. Raises UsageError if two inputs have one video id.

    Detection and retrieval get the same predictions, since neither uses the ground truth.
    """
    with tempfile.TemporaryFile("w+", encoding="utf-8") as spool:
        _write_predictions_by_video(results, spool)
        file.write('{"version": "1.0", "challenge": "ego4d_moment_queries"')
        for key in ("detect_results", "retrieve_results"):
            file.write(f', "{key}": ')
            spool.seek(0)
            shutil.copyfileobj(spool, file)
        file.write("}\n")


def _write_predictions_by_video(results: Iterable[Result], file: TextIO) -> None:
    """Stream a JSON object from video id to predictions. A repeated input is written once."""
    inputs_by_id: dict[str, str] = {}
    file.write("{")
    for result in results:
        if not result.was_searched:
            continue
        video_id = get_video_id(result.input)
        if video_id in inputs_by_id:
            if inputs_by_id[video_id] != result.input:
                input_names = f"{inputs_by_id[video_id]} and {result.input}"
                raise UsageError(f'{input_names} would both have the video id "{video_id}"')
            continue
        predictions = [
            {"label": moment.action, "score": moment.score, "segment": [moment.start, moment.end]}
            for moment in sorted(result.moments, key=lambda moment: -moment.score)
        ]
        member = orjson.dumps({video_id: predictions}).decode()[1:-1]
        file.write(f"{',' if inputs_by_id else ''}\n{member}")
        inputs_by_id[video_id] = result.input
    file.write("\n}")
