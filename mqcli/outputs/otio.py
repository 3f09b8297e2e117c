"""The otio format: an OpenTimelineIO timeline with one clip of the source video per moment."""

import logging
from collections.abc import Iterable
from typing import Any, TextIO

from mqcli.errors import UsageError, require_extra
from mqcli.results import Result


def write_otio(results: Iterable[Result], file: TextIO) -> None:
    """Write a timeline with one video track and one audio track.

    Raises:
        UsageError: opentimelineio is not installed, or a result with moments has no video.
        FileError: A video cannot be opened.
    """
    with require_extra("--format otio", "opentimelineio"):
        from opentimelineio import schema

    video_track, audio_track = schema.Track("V1", kind="Video"), schema.Track("A1", kind="Audio")
    for result in results:
        if not result.moments:
            continue
        clips, has_audio = _create_clips(result)
        for clip in clips:
            video_track.append(clip)
            audio_track.append(clip.clone() if has_audio else schema.Gap(duration=clip.duration()))
    timeline = schema.Timeline("mq", [video_track, audio_track])
    if len(video_track):  # editors read the timeline's frame rate from its start time
        timeline.global_start_time = video_track[0].range_in_parent().start_time
    file.write(timeline.to_json_string() + "\n")


def _create_clips(result: Result) -> tuple[list[Any], bool]:
    """Return a clip for each moment, in order of time, and whether the video has audio."""
    from opentimelineio import opentime, schema

    from mqcli.video.pyav import PyAvDecoder

    if not (path := result.video):
        raise UsageError(f"{result.input}: --format otio references video files; query the video")
    with PyAvDecoder(path) as decoder:
        frame_rate, has_audio = decoder.frames_per_second, bool(decoder.audio_stream)
        first_frame = 0
        try:  # editors address frames by the source timecode
            if decoder.timecode:
                first_frame = opentime.from_timecode(decoder.timecode, frame_rate).to_frames()
        except ValueError:
            logging.getLogger(__name__).warning(
                "%s: timecode omitted, because %g fps is not a standard rate", path, frame_rate
            )

    def make_frame_range(start_seconds: float, end_seconds: float) -> Any:
        start_frame, end_frame = round(start_seconds * frame_rate), round(end_seconds * frame_rate)
        return opentime.TimeRange(
            opentime.RationalTime(first_frame + start_frame, frame_rate),
            opentime.RationalTime(max(end_frame - start_frame, 1), frame_rate),
        )

    last_end_seconds = max(moment.end for moment in result.moments)
    available_range = make_frame_range(0, max(decoder.declared_seconds or 0, last_end_seconds))
    clips = [
        schema.Clip(
            moment.action,
            schema.ExternalReference(path.resolve().as_uri(), available_range),
            make_frame_range(moment.start, moment.end),
            {"mq": {"rank": moment.rank, "score": moment.score}},
        )
        for moment in sorted(result.moments, key=lambda moment: moment.start)
    ]
    return clips, has_audio
